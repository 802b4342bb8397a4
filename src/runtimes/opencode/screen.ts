import type { Screen } from '../runtime.ts';
import { getPlainLines, stripBorders } from '../screen.ts';

const INPUT_BOX_BOTTOM = /^\s*╹▀{10}/;
const LEFT_BORDER = /^\s*┃/;
const PLACEHOLDER = /^Ask anything(…|\.\.\.)/;
const LOGO_ROW = '█▀▀█ █▀▀█ █▀▀█ █▀▀▄';
const PERMISSION_CHOICES = ['Allow once', 'Allow always', 'Reject'];
// biome-ignore lint/suspicious/noControlCharactersInRegex: matches the escape sequence for a background color
const SELECTED_CHOICE = /\x1b\[(?:4|10)[\d;]+m (?:\x1b\[[\d;]*m)*(Allow once|Allow always|Reject)/;

export function parseScreen(screenText: string): Screen {
  const lines = getPlainLines(screenText);
  const bottomIndex = lines.findLastIndex((line) => INPUT_BOX_BOTTOM.test(line));
  if (bottomIndex < 0) return parseDialog(lines, screenText);
  // The last line of the input box is the model name, and a sidebar can be to its right. Both are excluded.
  const width = (lines[bottomIndex] ?? '').lastIndexOf('▀');
  const inputLines = lines.slice(findPanelStart(lines, bottomIndex), bottomIndex - 1);
  const inputText = stripBorders(inputLines.map((line) => line.slice(0, width)));
  return { kind: 'input', draft: inputText !== '' && !PLACEHOLDER.test(inputText) };
}

/** Returns whether `screenText` shows the logo screen, where a prompt starts a new conversation. */
export function isHomeScreen(screenText: string): boolean {
  const lines = getPlainLines(screenText);
  return lines.some((line) => INPUT_BOX_BOTTOM.test(line)) && lines.some((line) => line.includes(LOGO_ROW));
}

function parseDialog(lines: string[], screenText: string): Screen {
  const choicesIndex = lines.findLastIndex((line) => /┃ +Allow once +Allow always +Reject|┃.* esc dismiss/.test(line));
  if (choicesIndex < 0) return { kind: 'unknown' };
  const titleIndex = lines.findLastIndex((line) => line.includes('△ Permission required'));
  const isPermission = titleIndex >= 0;
  const asks = stripBorders(
    lines.slice(isPermission ? titleIndex + 1 : findPanelStart(lines, choicesIndex), choicesIndex),
  );
  return { kind: 'dialog', asks, approve: isPermission ? findApproveKeys(screenText) : undefined, deny: ['Escape'] };
}

/** Returns the index of the first of the consecutive bordered lines that precede `endIndex`. */
function findPanelStart(lines: string[], endIndex: number): number {
  return lines.findLastIndex((line, index) => index < endIndex && !LEFT_BORDER.test(line)) + 1;
}

/** Returns the keys that choose "Allow once". A user can have moved the selection to another choice. */
function findApproveKeys(screenText: string): string[] | undefined {
  const row = screenText.split('\n').findLast((line) => PERMISSION_CHOICES.every((choice) => line.includes(choice)));
  const selectedIndex = PERMISSION_CHOICES.indexOf(SELECTED_CHOICE.exec(row ?? '')?.[1] ?? '');
  return selectedIndex < 0 ? undefined : [...Array<string>(selectedIndex).fill('Left'), 'Enter'];
}

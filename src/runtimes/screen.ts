// Helpers for classifying the captured screen of a runtime.
import { stripVTControlCharacters } from 'node:util';
import { capturePane } from '../tmux/panes.ts';
import type { Runtime, Screen } from './runtime.ts';

/** The value of `asks` for a dialog whose question cannot be extracted. */
export const UNKNOWN_QUESTION = 'a dialog is up';

const SHELL_PROMPT = /[$#%]$|^➜/;
/** Matches a single symbol, or the text up to the first prompt terminator. A later terminator can be unsent input. */
const INPUT_PROMPT = /^[^\w\s\p{Lo}([{<](?= |$)|^.{0,40}?(?:[>❯›»]+|[:：](?= |$))/u;

/** Classifies a custom runtime's screen by the cursor's `line`. A shell prompt is `unknown`, so nothing is typed. */
export function parseCursorLine(line: string): Screen {
  const text = line.replace(/^[\s│┃|]+|[\s│┃|]+$/g, '');
  if (SHELL_PROMPT.test(text) && !/[>❯›»]/.test(text)) return { kind: 'unknown' };
  return { kind: 'input', draft: text.replace(INPUT_PROMPT, '').trim() !== '' };
}

/** Returns the lines of `screenText` without styles. Dim or gray text, such as a placeholder, becomes spaces. */
export function getUndimmedLines(screenText: string): string[] {
  let isDim = false;
  let isGray = false;
  // Even indexes hold text, and odd indexes hold the parameters of an SGR sequence.
  // biome-ignore lint/suspicious/noControlCharactersInRegex: matches terminal escape sequences
  const segments = screenText.replace(/\x1b\][^\x07\x1b]*(\x07|\x1b\\)/g, '').split(/\x1b\[([\d;:]*)m/);
  const visibleSegments = segments.map((segment, index) => {
    if (index % 2 === 0) return isDim || isGray ? segment.replace(/[^\n]/g, ' ') : segment;
    // The arguments of a 256-color or RGB code must not be read as attributes.
    const codes = segment.replace(/([345]8);(5;\d+|2;\d+;\d+;\d+)/g, '$1').split(';');
    for (const code of codes.map(Number)) {
      if (code === 0 || code === 2 || code === 22) isDim = code === 2;
      if (code === 0 || (code >= 30 && code <= 39) || (code >= 90 && code <= 97)) isGray = code === 90;
    }
    return '';
  });
  return visibleSegments.join('').split('\n');
}

/** Returns the non-empty lines of `screenText`, without styles and trailing spaces. */
export function getPlainLines(screenText: string): string[] {
  return stripVTControlCharacters(screenText)
    .split('\n')
    .map((line) => line.trimEnd())
    .filter(Boolean);
}

/** Joins `lines` into one line, without box-drawing characters. */
export function stripBorders(lines: readonly string[]): string {
  return lines
    .join(' ')
    .replace(/[\u2500-\u259F\s]+/g, ' ')
    .trim();
}

/** Returns a probe that detects dialogs which fire no hook, such as a question from the model or an exhausted quota. */
export function createDialogProbe(parseScreen: (screenText: string) => Screen): NonNullable<Runtime['probeActivity']> {
  return async ({ agent }) => {
    if (agent.activity !== 'working') return undefined;
    const screen = parseScreen((await capturePane(agent.launch).catch(() => undefined)) ?? '');
    return screen.kind === 'dialog' ? { activity: 'waiting', asks: screen.asks } : undefined;
  };
}

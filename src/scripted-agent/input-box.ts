import { stdio } from '../client/stdio.ts';
import { formatSingleLine } from '../util/text.ts';

const PASTE_START = '\x1b[200~';
const PASTE_END = '\x1b[201~';
const ENABLE_BRACKETED_PASTE = '\x1b[?2004h';
const CTRL_C = '\x03';
const CTRL_U = '\x15';
const BACKSPACE = '\x7f';
export const CLEAR_LINE = '\r\x1b[K';

/** A one-line input box on stdin that accepts bracketed pastes, like those of the real runtimes. */
export class InputBox {
  readonly #handleSubmit: (text: string) => void;
  #text = '';
  /** Input that has not been processed, because it is the start of an incomplete paste. */
  #bufferedInput = '';
  /** The callback that receives the next key. Set only while a dialog is open. */
  #handleDialogKey: ((key: string) => void) | undefined;

  constructor(handleSubmit: (text: string) => void) {
    this.#handleSubmit = handleSubmit;
    process.stdin.setRawMode?.(true);
    stdio.out(ENABLE_BRACKETED_PASTE);
    process.stdin.setEncoding('utf8').on('data', (chunk: string) => this.#handleInput(chunk));
    process.stdin.on('end', () => process.exit(0));
  }

  drawPrompt(): void {
    if (!this.#handleDialogKey) stdio.out(`${CLEAR_LINE}> ${formatSingleLine(this.#text, 100)}`);
  }

  /** Shows `question` as a yes-or-no dialog, and returns the next key that is pressed. */
  showDialog(question: string): Promise<string> {
    return new Promise<string>((resolve) => {
      stdio.out(`${CLEAR_LINE}${formatSingleLine(question, 60)} [y/n]`);
      this.#handleDialogKey = resolve;
    }).finally(() => {
      this.#handleDialogKey = undefined;
      stdio.out('\n');
    });
  }

  #handleInput(chunk: string): void {
    this.#bufferedInput += chunk;
    while (!PASTE_START.startsWith(this.#bufferedInput)) {
      const input = this.#bufferedInput;
      if (input.startsWith(PASTE_START)) {
        const endIndex = input.indexOf(PASTE_END);
        if (endIndex === -1) return;
        this.#text += input.slice(PASTE_START.length, endIndex).replaceAll('\r', '\n');
        this.#bufferedInput = input.slice(endIndex + PASTE_END.length);
      } else {
        this.#handleKey(input.charAt(0));
        this.#bufferedInput = input.slice(1);
      }
    }
    this.drawPrompt();
  }

  #handleKey(key: string): void {
    if (key === CTRL_C) process.exit(130);
    else if (this.#handleDialogKey) this.#handleDialogKey(key);
    else if (key === BACKSPACE) this.#text = this.#text.slice(0, -1);
    else if (key === CTRL_U) this.#text = '';
    else if (key === '\r' || key === '\n') this.#submitText();
    else if (key >= ' ') this.#text += key;
  }

  #submitText(): void {
    this.drawPrompt();
    stdio.out('\n');
    if (this.#text !== '') this.#handleSubmit(this.#text);
    this.#text = '';
  }
}

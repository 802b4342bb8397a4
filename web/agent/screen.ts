import { Terminal } from '@xterm/xterm';
import type { TerminalFrame } from '../../src/protocol/terminal-frames.ts';
import { openSocket } from '../state/feed.ts';

export type Notice = Exclude<TerminalFrame, { type: 'size' }>;

interface Options {
  agent: string;
  hasKeyboard: boolean;
  onNotice(notice: Notice): void;
  onRelease(): void;
}

/** The width of a monospace character as a fraction of the font size, rounded up. */
const CHARACTER_WIDTH_RATIO = 0.605;
const MIN_FONT_SIZE = 9;
const MAX_FONT_SIZE = 14;

allowXtermStyles();

/** Renders the terminal of `agent` in `container`, and returns a function that closes the terminal. */
export function openScreen(container: HTMLElement, { agent, hasKeyboard, onNotice, onRelease }: Options): () => void {
  const { fontFamily, backgroundColor: background, color: foreground } = getComputedStyle(container);
  const terminal = new Terminal({
    fontFamily,
    theme: { background, foreground },
    disableStdin: !hasKeyboard,
    scrollback: 0,
    // Links in an agent's output must not be clickable.
    linkHandler: { activate: () => {} },
  });
  terminal.attachCustomKeyEventHandler((event) => {
    const isReleaseKey = event.ctrlKey && event.key === ']';
    if (isReleaseKey) onRelease();
    // If `hasKeyboard` is false, the browser handles every key, so that Tab still moves the focus.
    return hasKeyboard && !isReleaseKey;
  });
  terminal.open(container);
  if (hasKeyboard) terminal.focus();

  // The agent's tmux window is not resized, so the font is scaled to fit `container`.
  const fitFont = (): void => {
    const size = Math.floor((container.clientWidth / terminal.cols / CHARACTER_WIDTH_RATIO) * 4) / 4;
    terminal.options.fontSize = Math.max(MIN_FONT_SIZE, Math.min(MAX_FONT_SIZE, size));
  };
  const observer = new ResizeObserver(fitFont);
  observer.observe(container);

  const socket = openSocket(`/terminal?${new URLSearchParams({ agent })}${hasKeyboard ? '&keyboard' : ''}`);
  let bufferedKeys: string[] | undefined = [];
  const sendKeys = (keys: string): void =>
    void (bufferedKeys ? bufferedKeys.push(keys) : socket.send(new TextEncoder().encode(keys)));
  terminal.onData(sendKeys);
  socket.binaryType = 'arraybuffer';
  socket.onclose = () => onNotice({ type: 'ended', reason: 'The connection to the terminal has ended.' });
  socket.onmessage = ({ data }) => {
    if (typeof data !== 'string') {
      terminal.write(new Uint8Array(data));
      // tmux reads input only after its first output, so the buffered keys are sent now.
      const keysToSend = bufferedKeys;
      bufferedKeys = undefined;
      return keysToSend?.forEach(sendKeys);
    }
    const frame: TerminalFrame = JSON.parse(data);
    if (frame.type === 'ended') socket.onclose = null;
    if (frame.type !== 'size') return onNotice(frame);
    terminal.resize(frame.cols, frame.rows);
    fitFont();
    // Scroll to the bottom, where the agent's input box is.
    if (hasKeyboard) requestAnimationFrame(() => container.scrollIntoView({ block: 'nearest' }));
  };
  return () => {
    Object.assign(socket, { onmessage: null, onclose: null }).close();
    observer.disconnect();
    terminal.dispose();
  };
}

/**
 * Patches how xterm.js creates style elements and attributes, so that the Content Security Policy does not need
 * 'unsafe-inline'. xterm.js has no nonce option.
 */
function allowXtermStyles(): void {
  const { nonce } = document.querySelector('link[rel=stylesheet]') as HTMLLinkElement;
  const createElement = document.createElement.bind(document);
  document.createElement = (tag: string, options?: ElementCreationOptions): HTMLElement =>
    Object.assign(createElement(tag, options), tag === 'style' ? { nonce } : {});
  HTMLSpanElement.prototype.setAttribute = function (name, value): void {
    if (name === 'style') this.style.cssText = value;
    else Element.prototype.setAttribute.call(this, name, value);
  };
}

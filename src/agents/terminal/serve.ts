// Streams an agent's pane to a websocket, through a tmux client or, as a read-only fallback, by polling `capture-pane`.
import { setTimeout as delay } from 'node:timers/promises';
import type { IPty } from 'node-pty';
import type { WebSocket } from 'ws';
import type { TerminalFrame } from '../../protocol/terminal-frames.ts';
import { type PaneRef, runOnPane } from '../../tmux/panes.ts';
import { readWindowView, type WindowView } from '../../tmux/window.ts';
import { pickBasicVariables } from '../../util/environment.ts';
import { getErrorMessage } from '../../util/errors.ts';
import { formatSingleLine } from '../../util/text.ts';
import type { AgentsContext } from '../context.ts';
import { formatPtyRepairHint, loadPty } from './load-pty.ts';

interface TerminalDependencies extends Pick<AgentsContext, 'store' | 'stopSignal' | 'agentTable' | 'watcherTerminals'> {
  requireAgent(id: string): unknown;
}

interface TerminalConnection {
  client: WebSocket;
  pane: PaneRef;
  /** Aborted when the client disconnects, the agent's launch changes or the supervisor stops. */
  signal: AbortSignal;
  /** The client's keystrokes are forwarded to the pane. */
  hasKeyboard: boolean;
  watcherTerminals: Set<string>;
}

const PING_INTERVAL_MS = 10_000;
const MAX_MISSED_PING_COUNT = 3;
/** A resize always redraws the tmux client, so the size is read only after output, and at most once per interval. */
const SIZE_CHECK_INTERVAL_MS = 250;
const CAPTURE_INTERVAL_MS = 500;
/** Hides the cursor, resets the style and clears the screen. */
const CLEAR_SCREEN_SEQUENCE = '\x1b[?25l\x1b[0m\x1b[H\x1b[2J';

/** Serves the pane of the agent in `query` until either side ends. The caller must have authenticated the operator. */
export async function serveTerminal(
  dependencies: TerminalDependencies,
  client: WebSocket,
  query: URLSearchParams,
): Promise<void> {
  const { store, stopSignal, agentTable, watcherTerminals } = dependencies;
  const id = query.get('agent') ?? '';
  const launch = agentTable.get(id)?.launch;
  const controller = new AbortController();
  const { signal } = controller;
  const abort = (): void => controller.abort();
  using cleanup = new DisposableStack();
  cleanup.defer(() => client.close());
  cleanup.defer(abort);
  cleanup.defer(store.subscribe(() => agentTable.get(id)?.launch?.tag !== launch?.tag && abort()));
  stopSignal.addEventListener('abort', abort, { signal });
  client.on('close', abort);
  // A dropped SSH tunnel leaves the websocket open, and the tmux client would count as an attached user for hours.
  let missedPingCount = 0;
  client.on('pong', () => {
    missedPingCount = 0;
  });
  cleanup.use(
    setInterval(
      () => (missedPingCount++ < MAX_MISSED_PING_COUNT ? client.ping() : client.terminate()),
      PING_INTERVAL_MS,
    ),
  );
  try {
    dependencies.requireAgent(id);
    if (launch?.pane && client.readyState === client.OPEN)
      await streamPane({ client, pane: launch, signal, hasKeyboard: query.has('keyboard'), watcherTerminals });
    sendFrame(client, { type: 'ended', reason: `The terminal of ${id} has closed.` });
  } catch (error) {
    sendFrame(client, { type: 'ended', reason: getErrorMessage(error) });
  }
}

async function streamPane(connection: TerminalConnection): Promise<void> {
  const window = await readWindowView(connection.pane, connection.watcherTerminals);
  if (!window) return;
  if (window.attached && !window.isCurrent)
    return streamPaneCapture(
      connection,
      'A user is attached to another pane of this tmux session, and attaching would switch panes.',
    );
  try {
    await streamTmuxClient(connection, window);
  } catch (error) {
    const cause = formatSingleLine(getErrorMessage(error).split('\n')[0] ?? '', 120);
    await streamPaneCapture(
      connection,
      `Typing needs node-pty, which does not work here (${cause}). ${formatPtyRepairHint()}`,
    );
  }
}

/** Runs a tmux client in a pseudo-terminal for `connection`, and returns when that client exits. */
async function streamTmuxClient(connection: TerminalConnection, window: WindowView): Promise<void> {
  const { client, pane, signal, hasKeyboard, watcherTerminals } = connection;
  const nodePty = await loadPty();
  if (signal.aborted) return;
  const { cols, rows } = window;
  // Targeting the pane would also select it for a user who is attached.
  const target = window.attached ? window.session : pane.pane;
  // With tmux's read-only flag, newer servers reject thrum's own `send-keys`. Input is discarded below instead.
  const args = ['-u', '-T', 'RGB', '-S', pane.socket, 'attach-session', '-E', '-f', 'ignore-size', '-t', target];
  const pty = nodePty.spawn('tmux', args, {
    name: 'xterm-256color',
    cols,
    rows,
    cwd: '/',
    env: pickBasicVariables(process.env),
  });
  const { ptsName } = pty as IPty & { ptsName: string };
  if (hasKeyboard) client.on('message', (keys) => pty.write(String(keys)));
  else watcherTerminals.add(ptsName);
  sendFrame(client, { type: 'size', cols, rows });

  let sizeCheckTimer: NodeJS.Timeout | undefined;
  const checkSize = (): void => {
    sizeCheckTimer = undefined;
    matchWindowSize(connection, pty).catch(() => {});
  };
  pty.onData((text) => {
    sizeCheckTimer ??= setTimeout(checkSize, SIZE_CHECK_INTERVAL_MS);
    pty.pause();
    void sendOutput(client, text).then(() => pty.resume());
  });
  const detachClient = (): void => {
    pty.resume();
    pty.kill();
  };
  signal.addEventListener('abort', detachClient);
  await new Promise((resolve) => pty.onExit(resolve));
  signal.removeEventListener('abort', detachClient);
  clearTimeout(sizeCheckTimer);
  watcherTerminals.delete(ptsName);
}

/** Resizes `pty` to the window. tmux resizes a window to its only client, even if that client has `ignore-size`. */
async function matchWindowSize(
  { client, pane, signal, watcherTerminals }: TerminalConnection,
  pty: IPty,
): Promise<void> {
  const window = await readWindowView(pane, watcherTerminals);
  if (signal.aborted) return;
  // The client no longer shows the agent's pane: the user selected another, or `detach-on-destroy off` moved the client
  // to another session. Its keystrokes must not reach that pane.
  if (!window?.isCurrent) return pty.kill();
  if (window.cols === pty.cols && window.rows === pty.rows) return;
  sendFrame(client, { type: 'size', cols: window.cols, rows: window.rows });
  pty.resize(window.cols, window.rows);
}

/** Sends the pane's content whenever it changes, without a tmux client. `reason` explains why the view is read-only. */
async function streamPaneCapture({ client, pane, signal }: TerminalConnection, reason: string): Promise<void> {
  sendFrame(client, { type: 'read-only', reason });
  for (let previousOutput = ''; !signal.aborted; await delay(CAPTURE_INTERVAL_MS)) {
    const output = await runOnPane(pane, [
      ['display-message', '-p', '-t', pane.pane, '#{pane_width} #{pane_height}'],
      ['capture-pane', '-p', '-e', '-t', pane.pane],
    ]);
    if (output === undefined) return;
    if (output === previousOutput) continue;
    previousOutput = output;
    const [size = '', ...lines] = output.split('\n');
    const [cols = 0, rows = 0] = size.split(' ').map(Number);
    sendFrame(client, { type: 'size', cols, rows });
    await sendOutput(client, CLEAR_SCREEN_SEQUENCE + lines.join('\r\n'));
  }
}

function sendFrame(client: WebSocket, frame: TerminalFrame): void {
  client.send(JSON.stringify(frame));
}

/** Resolves when `text` has been written to the socket, which applies backpressure from a slow client. */
function sendOutput(client: WebSocket, text: string): Promise<void> {
  return new Promise((resolve) => client.send(text, { binary: true }, () => resolve()));
}

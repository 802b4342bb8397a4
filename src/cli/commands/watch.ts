// `thrum feed` and `thrum status --watch`, which follow the event feed until they are interrupted. Neither restarts a
// supervisor that has stopped, because the operator may have stopped it on purpose.
import { setTimeout as delay } from 'node:timers/promises';
import { z } from 'zod';
import { defineOperationWrapper, getStateDirectory, type LocalCall } from '../../client/local-command.ts';
import { queryIfRunning, runForJson } from '../../client/socket-client.ts';
import { durationSchema } from '../../framework/inputs.ts';
import { readAccessFile } from '../../protocol/access.ts';
import type { StoreEvent } from '../../store/types.ts';
import { awaitWithTimeout } from '../../util/async.ts';
import { createUsageError, ThrumError } from '../../util/errors.ts';
import { formatSingleLine } from '../../util/text.ts';

const FEED_RECONNECT_DELAY_MS = 250;
const STATUS_RECONNECT_DELAY_MS = 500;
/** Relative times and context usage change without an event, so the status is also redrawn at this interval. */
const REFRESH_INTERVAL_MS = 5000;
const REDRAW_THROTTLE_MS = 200;
const RESPONSE_TIMEOUT_MS = 3000;
/** Switches to the alternate screen, hides the cursor, and disables wrapping so that each line occupies one row. */
const ENTER_FULL_SCREEN = '\x1b[?1049h\x1b[?25l\x1b[?7l';
const LEAVE_FULL_SCREEN = '\x1b[?7h\x1b[?25h\x1b[?1049l';

export const feedWrapper = defineOperationWrapper({
  name: 'feed',
  input: z.object({ since: z.int().min(0).optional() }),
  output: () => z.never(),
  run: async (call, { since }): Promise<never> => {
    const url = new URL((await runForJson<{ url: string }>(call, ['feed', '--url'])).url);
    let lastSeq = since;
    for (; ; await delay(FEED_RECONNECT_DELAY_MS)) {
      url.port = String(readAccessFile(getStateDirectory(call)).port);
      if (lastSeq !== undefined) url.searchParams.set('since', String(lastSeq));
      await followFeed(url, (event) => {
        lastSeq = event.seq;
        call.io.out(`${call.json ? JSON.stringify(event) : formatEvent(event)}\n`);
      });
    }
  },
  format: () => '',
});

export const statusWrapper = defineOperationWrapper({
  name: 'status',
  input: z.object({ line: z.boolean().optional(), since: durationSchema.optional() }),
  output: () => z.never(),
  run: async (call, { line, since }): Promise<never> => {
    if (line && since !== undefined)
      throw createUsageError('Both --line and --since are set; expected at most one.', 'status');
    const stateDirectory = getStateDirectory(call);
    const statusArgv = call.argv.filter((word) => word !== '--watch');
    const stoppedText = call.json ? '{"running":false}' : 'The supervisor is stopped. `thrum daemon start` starts it.';
    const timeoutText = call.json ? '{"answering":false}' : 'The supervisor is not answering.';
    const showText = createLiveDisplay(call);
    const querySupervisor = async (argv: string[]): Promise<{ isSuccess: boolean; text: string }> => {
      using _timer = setTimeout(showText, RESPONSE_TIMEOUT_MS, timeoutText);
      const response = await queryIfRunning(stateDirectory, call, argv);
      return { isSuccess: response?.exit === 0, text: response ? response.stdout || response.stderr : stoppedText };
    };
    for (; ; await delay(STATUS_RECONNECT_DELAY_MS)) {
      const { isSuccess, text } = await querySupervisor(['feed', '--url']);
      if (isSuccess) await runRedrawLoop(text.trim(), async () => showText((await querySupervisor(statusArgv)).text));
      else showText(text);
    }
  },
  format: () => '',
});

function formatEvent({ seq, at, type, data }: StoreEvent): string {
  return `${seq} ${at} ${type} ${formatSingleLine(JSON.stringify(data), 300)}`;
}

/** Passes each event to `handleEvent`, and resolves when the connection fails or closes. Rejects on an HTTP error. */
async function followFeed(url: URL, handleEvent: (event: StoreEvent) => void): Promise<void> {
  const { WebSocket } = await import('ws');
  return new Promise((resolve, reject) => {
    new WebSocket(url)
      .on('message', (data) => handleEvent(JSON.parse(String(data))))
      .on('unexpected-response', (_request, { statusCode }) => {
        const message = `The feed at ${url.host} rejected the token with HTTP status ${statusCode}.`;
        reject(new ThrumError('unauthorized', message, 'Run `thrum feed` again.'));
      })
      .on('error', () => resolve())
      .on('close', () => resolve());
  });
}

/** Calls `redraw` now and after each burst of events, until the feed at `url` closes. */
async function runRedrawLoop(url: string, redraw: () => Promise<void>): Promise<void> {
  const { WebSocket } = await import('ws');
  const feed = new WebSocket(url).on('error', () => {});
  let nextUpdate = Promise.withResolvers<void>();
  feed.on('message', () => nextUpdate.resolve()).on('close', () => nextUpdate.resolve());
  while (feed.readyState !== WebSocket.CLOSED) {
    nextUpdate = Promise.withResolvers();
    await redraw();
    await delay(REDRAW_THROTTLE_MS);
    await awaitWithTimeout(REFRESH_INTERVAL_MS, nextUpdate.promise);
  }
}

/** Returns a function that displays changed text, by redrawing a terminal or appending to a pipe. */
function createLiveDisplay({ io, json, terminal, env }: LocalCall): (text: string) => void {
  const isFullScreen = terminal.output && !json && env.TERM !== 'dumb';
  let currentText = '';
  const drawText = (): void =>
    io.out(isFullScreen ? formatScreen(currentText, process.stdout.rows || 24) : `${currentText}\n`);
  if (isFullScreen) {
    io.out(ENTER_FULL_SCREEN);
    process.on('exit', () => io.out(LEAVE_FULL_SCREEN));
    for (const signal of ['SIGINT', 'SIGTERM']) process.on(signal, () => process.exit(0));
    process.stdout.on('resize', drawText);
  }
  return (text) => {
    if (text.trimEnd() === currentText) return;
    currentText = text.trimEnd();
    drawText();
  };
}

/** Returns the escape sequences that replace all `rowCount` rows of the screen with `text`, truncated to fit. */
function formatScreen(text: string, rowCount: number): string {
  const lines = text.split('\n');
  const visibleLines =
    lines.length > rowCount ? [...lines.slice(0, rowCount - 1), `… ${lines.length - rowCount + 1} more lines`] : lines;
  const rows = Array.from({ length: rowCount }, (_, index) => `\x1b[2K${visibleLines[index] ?? ''}`);
  return `\x1b[H${rows.join('\r\n')}`;
}

// Access to a running Claude Code session: its inbox socket, its status file and its transcript.
import { connect } from 'node:net';
import { basename, join } from 'node:path';
import { finished } from 'node:stream/promises';
import { ignoreMissingFile } from '../../util/errors.ts';
import { readTextIfExists, replaceFile } from '../../util/files.ts';
import { readTranscriptLines } from '../launch-files.ts';
import type { Activity, ActivityProbe, HookSource, RunningLaunch, TurnEnd } from '../runtime.ts';

/** Claude Code passes these values only to its hooks, so they are saved in the private launch directory. */
interface Session {
  socket?: string | undefined;
  token?: string | undefined;
  statusFile?: string | undefined;
  transcript?: string | undefined;
  /** The size of the context window in tokens. */
  window?: number | undefined;
}

const SESSION_FILE = 'session.json';
const TRANSCRIPT_TAIL_BYTES = 512 * 1024;
const TOKEN_KINDS = ['input', 'cache_creation_input', 'cache_read_input', 'output'];
const ACTIVITY_BY_STATUS: Record<string, Activity> = { idle: 'idle', busy: 'working', waiting: 'waiting' };

/**
 * Saves the session values from a hook's environment and payload. A value that the hook omits keeps its saved value.
 */
export function recordSession(
  { launchDirectory, env = {} }: HookSource,
  { transcript, window }: Pick<Session, 'transcript' | 'window'>,
): void {
  if (!launchDirectory) return;
  const previous = readSession(launchDirectory);
  const socket = env.CLAUDE_CODE_MESSAGING_SOCKET;
  const configDirectory = env.CLAUDE_CONFIG_DIR ?? join(env.HOME ?? '', '.claude');
  const endpoints = socket && {
    socket,
    token: env.CLAUDE_CODE_MESSAGING_TOKEN,
    statusFile: join(configDirectory, 'sessions', `${env.CLAUDE_PID ?? basename(socket, '.sock')}.json`),
  };
  const json = JSON.stringify({
    ...previous,
    ...endpoints,
    transcript: transcript ?? previous.transcript,
    window: window ?? previous.window,
  });
  if (json !== JSON.stringify(previous))
    ignoreMissingFile(() => replaceFile(join(launchDirectory, SESSION_FILE), json));
}

/** Sends `text` to the inbox socket, which starts a turn, preserves a draft, and does not expand `@`, `!` or `/`. */
export async function deliverText({ launchDirectory }: RunningLaunch, text: string): Promise<void> {
  const { socket, token } = readSession(launchDirectory);
  if (!socket)
    throw new Error(
      `Cannot deliver text to the Claude Code launch in ${launchDirectory}: no hook has reported CLAUDE_CODE_MESSAGING_SOCKET.`,
    );
  const frames = [
    { type: 'auth', token },
    { type: 'user', message: { role: 'user', content: text } },
  ];
  const connection = connect(socket).resume();
  await finished(connection.end(frames.map((frame) => `${JSON.stringify(frame)}\n`).join('')), { readable: false });
}

/** Reads the activity from the status file, which also reflects Esc and dialog answers. Those fire no hook. */
export function probeActivity({ launchDirectory }: RunningLaunch): ActivityProbe | undefined {
  const { status, waitingFor } = readJsonObject(readSession(launchDirectory).statusFile ?? '');
  const activity = ACTIVITY_BY_STATUS[String(status)];
  return activity && { activity, asks: typeof waitingFor === 'string' ? waitingFor : undefined };
}

/**
 * Returns the token usage of the last request since compaction. Claude Code writes the usage to the transcript only
 * after the Stop hook has run.
 */
export function readContextUsage({ launchDirectory }: RunningLaunch): TurnEnd['context'] {
  const { transcript, window } = readSession(launchDirectory);
  const lines = ignoreMissingFile(() => readTranscriptLines(transcript, 0, TRANSCRIPT_TAIL_BYTES)) ?? [];
  for (const line of lines.slice(1).reverse()) {
    if (line.includes('"compact_boundary"')) return undefined;
    const entry = line.includes('"usage"') && line.endsWith('}') ? JSON.parse(line) : undefined;
    const usage = entry?.isSidechain ? undefined : entry?.message?.usage;
    const tokens = TOKEN_KINDS.reduce((total, kind) => total + (usage?.[`${kind}_tokens`] ?? 0), 0);
    if (tokens > 0) return { tokens, window };
  }
  return undefined;
}

function readSession(launchDirectory: string): Session {
  return readJsonObject(join(launchDirectory, SESSION_FILE));
}

function readJsonObject(path: string): Record<string, unknown> {
  try {
    return JSON.parse(readTextIfExists(path) ?? '{}');
  } catch {
    // Claude Code does not replace its status file atomically, so a read can see partial content.
    return {};
  }
}

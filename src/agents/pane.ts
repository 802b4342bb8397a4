// Observes and terminates the pane and the processes of a launch. Nothing here writes to the store.
import { filterAliveProcesses, getProcessRef, isAlive } from '../processes/table.ts';
import { listTreeProcesses, type ProcessTree, terminateProcessTree } from '../processes/terminate.ts';
import { getUndimmedLines, parseCursorLine, type Runtime, type Screen } from '../runtimes/index.ts';
import { readPaneView } from '../tmux/input.ts';
import { capturePane, listPanes, type Pane } from '../tmux/panes.ts';
import { createTmuxUnknownError } from '../tmux/run.ts';
import { closePane } from '../tmux/sessions.ts';
import { pollUntil } from '../util/async.ts';
import { LAUNCH_ID_VARIABLE } from '../util/environment.ts';
import { getLastLines, sanitizeText } from '../util/text.ts';
import type { AgentsContext } from './context.ts';
import type { Agent, Launch, LaunchedAgent } from './record.ts';
import { listAgentsWithPanes } from './registry.ts';

export interface LaunchObservation {
  isAlive: boolean;
  pane: Pane | undefined;
  /** The stored launch, with the pane and the processes added if they were never recorded. */
  launch: Launch;
}

export interface PaneState {
  screen: Screen;
  /** The content of the pane, with escape sequences for styles. */
  text: string;
  cursorLine: string;
  attached: boolean;
}

/** The time that a process has to exit after the SIGHUP from a killed session. */
const SIGHUP_TIMEOUT_MS = 1000;
const TAIL_LINE_COUNT = 20;

/**
 * Queries tmux and the process table about `storedLaunch`. Throws `unknown` if a query fails or the results conflict.
 */
export async function observeLaunch(context: AgentsContext, storedLaunch: Launch): Promise<LaunchObservation> {
  requireResponsiveServer(storedLaunch);
  const panes = await listPanes(storedLaunch.socket, context.watcherTerminals);
  const pane = panes.find(({ tag }) => tag === storedLaunch.tag);
  const launch = pane && !storedLaunch.process ? bindLaunchToPane(storedLaunch, pane) : storedLaunch;
  const hasExited = (): boolean => !launch.process || !isAlive(launch.process);
  if (pane) return { isAlive: !hasExited(), pane, launch };
  if (await pollUntil(hasExited, SIGHUP_TIMEOUT_MS)) return { isAlive: false, pane, launch };
  throw createTmuxUnknownError(
    `process ${launch.process?.pid} is running, but its pane was not found on the socket ${launch.socket}`,
    `If the socket file was deleted, \`kill -USR1 ${launch.server?.pid}\` makes tmux create it again.`,
  );
}

export function bindLaunchToPane(launch: Launch, pane: Pane): Launch {
  return { ...launch, pane: pane.id, process: getProcessRef(pane.pid), server: getProcessRef(pane.serverPid) };
}

/** Returns whether the tmux server of the launch is suspended, for example by SIGSTOP. */
export function isServerStopped({ server }: Launch): boolean {
  return server !== null && filterAliveProcesses([server])[0]?.stopped === true;
}

/** Throws `unknown` if the server is suspended. A command would time out, and then still run after SIGCONT. */
export function requireResponsiveServer(launch: Launch): void {
  if (!isServerStopped(launch)) return;
  throw createTmuxUnknownError(
    `the tmux server is stopped (socket ${launch.socket})`,
    `Resume the server with \`kill -CONT ${launch.server?.pid}\`.`,
  );
}

/**
 * Terminates every process of `launch`, and waits for them to exit. With `keepPane`, another launch can reuse the pane.
 */
export async function terminateLaunch(
  context: AgentsContext,
  launch: Launch,
  { keepPane = false } = {},
): Promise<void> {
  const processTree = getProcessTree(context, launch);
  // The processes are listed first, because closing the pane reparents them.
  const processes = listTreeProcesses(processTree);
  if (!keepPane && launch.pane !== '') await closePane(launch);
  await terminateProcessTree(processTree, processes);
}

/**
 * Returns the process tree of `launch`. Excludes the supervisor, tmux servers and other agents, even if `launch`
 * started them.
 */
export function getProcessTree(context: AgentsContext, launch: Launch): ProcessTree {
  const otherAgents = listAgentsWithPanes(context).filter((agent) => agent.launch.tag !== launch.tag);
  const excludedProcesses = [
    launch.server,
    ...otherAgents.flatMap((agent) => [agent.launch.server, agent.launch.process]),
  ];
  return {
    root: launch.process,
    marker: `${LAUNCH_ID_VARIABLE}=${launch.tag}.`,
    excludedPids: [process.pid, ...excludedProcesses.flatMap((processRef) => processRef?.pid ?? [])],
  };
}

/** Captures the agent's pane and parses it with `runtime`. The screen is `unknown` if the pane cannot be read. */
export async function inspectPane(
  context: AgentsContext,
  { launch }: LaunchedAgent,
  runtime: Runtime,
): Promise<PaneState> {
  const isReadable = launch.pane !== '' && !isServerStopped(launch);
  const view = isReadable ? await readPaneView(launch, context.watcherTerminals).catch(() => undefined) : undefined;
  if (!view) return { screen: { kind: 'unknown' }, text: '', cursorLine: '', attached: false };
  const { text, cursorRow, attached } = view;
  const cursorLine = getUndimmedLines(text)[cursorRow] ?? '';
  return { screen: runtime.parseScreen?.(text) ?? parseCursorLine(cursorLine), text, cursorLine, attached };
}

/** Returns the last lines of the agent's pane for an error message, or an empty string if it cannot be read. */
export async function readPaneTail({ launch }: Agent): Promise<string> {
  if (!launch?.pane) return '';
  const text = await capturePane(launch, { history: TAIL_LINE_COUNT }).catch(() => undefined);
  // tmux's "Pane is dead" line has the exit status of the launcher script, and not that of the runtime.
  return sanitizeText(getLastLines((text ?? '').replace(/^Pane is dead.*$/m, ''), TAIL_LINE_COUNT));
}

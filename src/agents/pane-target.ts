// Selects the tmux server and session for a launch, and creates its pane there.
import type { Call } from '../framework/call.ts';
import { listPanes, type Pane } from '../tmux/panes.ts';
import { closePane, createSession, respawnPane, type SessionOptions } from '../tmux/sessions.ts';
import { getDefaultSocket, resolveConfiguredSocket } from '../tmux/socket.ts';
import { ThrumError } from '../util/errors.ts';
import { findUnusedName } from '../util/ids.ts';
import type { AgentsContext } from './context.ts';
import { findCallerAgent } from './identity.ts';
import { requireResponsiveServer } from './pane.ts';
import type { Agent, Launch } from './record.ts';

export interface PaneTarget {
  socket: string;
  session: string;
  /** The user chose `session`, so a conflict is an error and no suffix is added. */
  isNameRequested: boolean;
  /** The previous launch, if its pane still exists in `session`. */
  launchToReuse?: Launch | undefined;
  /** The previous launch, if its pane still exists in a session with another name. */
  launchToClose?: Launch | undefined;
}

/** Returns the target for the next launch of `agent`, without side effects. Throws if `requestedSession` is in use. */
export async function resolvePaneTarget(
  context: AgentsContext,
  call: Call,
  agent: Agent,
  requestedSession: string | undefined,
): Promise<PaneTarget> {
  const { launch } = agent;
  if (launch) requireResponsiveServer(launch);
  const socket = launch && launch.phase !== 'swept' ? launch.socket : resolveTmuxSocket(context, call, agent);
  const panes = await listPanes(socket, context.watcherTerminals);
  const previousPane = panes.find(({ tag }) => tag === launch?.tag);
  const previousLaunch = (previousPane && launch) ?? undefined;
  const isNameRequested = requestedSession !== undefined;
  if (previousPane && (requestedSession ?? previousPane.session) === previousPane.session)
    return { socket, session: previousPane.session, isNameRequested, launchToReuse: previousLaunch };
  const otherAgents = context.agentTable.list().filter(({ id }) => id !== agent.id);
  const usedNames = new Set([...panes, ...otherAgents].map(({ session }) => session));
  if (isNameRequested && usedNames.has(requestedSession)) throw createSessionTakenError(requestedSession);
  const session = requestedSession ?? findUnusedName(agent.session ?? agent.id, (name) => usedNames.has(name));
  return { socket, session, isNameRequested, launchToClose: previousLaunch };
}

/** Runs `options.command` at `target`, in the previous pane if possible, and otherwise in a new session. */
export async function openPane(target: PaneTarget, options: Omit<SessionOptions, 'socket' | 'name'>): Promise<Pane> {
  const { socket, session, isNameRequested, launchToReuse, launchToClose } = target;
  if (launchToClose) await closePane(launchToClose);
  const reusedPane = launchToReuse && (await respawnPane(launchToReuse, options));
  if (reusedPane) return reusedPane;
  // Another process can create a session with this name after `resolvePaneTarget` has returned.
  for (let attempt = 1; ; attempt++) {
    const pane = await createSession({ ...options, socket, name: attempt === 1 ? session : `${session}-${attempt}` });
    if (pane) return pane;
    if (isNameRequested) throw createSessionTakenError(session);
  }
}

/** Returns the configured socket, else the operator's, else the one that `agent` or the calling agent last used. */
function resolveTmuxSocket(context: AgentsContext, call: Call, agent: Agent): string {
  const isOperator = call.caller.kind === 'operator';
  const env = (isOperator && call.caller.env) || {};
  const { socket } = context.config.current.tmux;
  if (socket) return resolveConfiguredSocket(socket, context.root, { ...process.env, ...env });
  if (env.TMUX || env.TMUX_TMPDIR) return getDefaultSocket(env);
  const callingAgent = isOperator ? undefined : findCallerAgent(context, call);
  return agent.launch?.socket ?? callingAgent?.launch?.socket ?? getDefaultSocket(process.env);
}

function createSessionTakenError(name: string): ThrumError {
  return new ThrumError(
    'session_taken',
    `The tmux session name "${name}" is already used by another session or agent.`,
    'Choose another name. `thrum wake <agent>` selects an unused one.',
  );
}

import { checkBriefing, checkFiles } from './checks/stored.ts';
import type { Harness } from './harness.ts';
import type { Random } from './random.ts';
import type { Agent, WorktreeState } from './record.ts';
import { createRepository, readWorktreeState, WRITE_ONCE_DIRECTORY } from './worktree.ts';

interface Parked {
  outcome: string;
  save_error?: string;
}

export async function startTeam(harness: Harness, count: number): Promise<void> {
  await createRepository(harness);
  for (let index = 0; index < count; index++) {
    const name = `agent-${index}`;
    const { path } = await harness.requireSuccess<{ path: string }>(['worktree', 'create', name]);
    await harness.requireSuccess(['tmux', 'start', '--detach', '--runtime', 'scripted'], { cwd: path });
    harness.record.agents.push({ name, worktree: path, snapshots: [], saved: new Map() });
  }
}

/** Wakes `agent`, and checks its briefing and its files. Returns whether the wake succeeded. */
export async function wakeAgent(harness: Harness, agent: Agent): Promise<boolean> {
  if (!(await harness.thrum(['wake', agent.name]))) return false;
  checkBriefing(harness, agent);
  await checkFiles(harness, agent);
  return true;
}

/**
 * Runs `thrum sleep` or `thrum restart`, according to `verb`, in the worktree of `agent` with a generated snapshot.
 * Returns `true` only if the agent is now asleep with its worktree saved.
 */
export async function saveSnapshot(
  harness: Harness,
  agent: Agent,
  verb: 'sleep' | 'restart',
  random: Random,
): Promise<boolean> {
  const text = Array.from({ length: 11 }, (_, index) => `## ${index + 1}. Part\n${random.generateText(200)}\n`).join(
    '\n',
  );
  const state = await readWorktreeState(harness, agent);
  agent.expectedSnapshot = undefined;
  const since = Date.now();
  const answer = await harness.thrum<Parked>([verb, '--file', '-'], { cwd: agent.worktree, input: text });
  if (!answer) return false;
  agent.snapshots.push(text);
  agent.expectedSnapshot = { text, since };
  return verb === 'sleep' && recordSaved(agent, state, answer);
}

/** Asks `agent` to sleep. The agent writes its own snapshot, so only the worktree state is recorded. */
export async function requestSleep(harness: Harness, agent: Agent): Promise<boolean> {
  const state = await readWorktreeState(harness, agent);
  agent.expectedSnapshot = undefined;
  const answer = await harness.thrum<Parked>(['sleep', agent.name, '--timeout', '10s']);
  return !!answer && answer.outcome !== 'not running' && recordSaved(agent, state, answer);
}

function recordSaved(agent: Agent, state: WorktreeState, { save_error }: Parked): boolean {
  if (save_error) return false;
  agent.exact = state;
  for (const [path, hash] of state.files) if (path.startsWith(`${WRITE_ONCE_DIRECTORY}/`)) agent.saved.set(path, hash);
  return true;
}

import { expect } from 'vitest';
import { Sandbox } from '../support/index.ts';

/** Returns a sandbox for `beforeAll`. The caller must destroy it. */
export async function createSharedSandbox(config?) {
  const sandbox = new Sandbox();
  await sandbox.createRepository();
  if (config) sandbox.configure(config);
  return sandbox;
}

/** Returns the state of each agent, by id. */
export async function readStates(sandbox) {
  const { members } = await sandbox.json('team');
  return Object.fromEntries(members.map(({ agent_id, state }) => [agent_id, state]));
}

export async function waitForActivity(sandbox, agentId, activity) {
  await expect.poll(() => sandbox.findMember(agentId)).toMatchObject({ activity });
}

/** Attaches a tmux client that runs `command` from a second tmux server, as a user's terminal would. */
export function openTerminal(sandbox, command) {
  return sandbox.tmux('-L', 'terminal', 'new-session', '-d', '-c', sandbox.repo, 'env', '-u', 'TMUX', ...command);
}

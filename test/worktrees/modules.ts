// Constructs intents, snapshots and worktrees in the test process, on a real repository and without a supervisor.
import { onTestFinished } from 'vitest';
import { createInternalCall } from '../../src/framework/call.ts';
import { createIntents } from '../../src/intents/index.ts';
import { createSnapshots } from '../../src/snapshots/index.ts';
import { createWorktrees, worktreesConfigSection } from '../../src/worktrees/index.ts';
import { createConfigReader, createCoreDependencies, createManualClock } from '../support/dependencies.ts';
import { Sandbox } from '../support/sandbox.ts';

/** Returns the modules for a new repository with `files`, and helpers that call them as the agents module does. */
export async function createModules(files, configValues = {}) {
  const sandbox = new Sandbox();
  onTestFinished(() => sandbox.destroy());
  const root = await sandbox.createRepository('repo', files);
  const clock = createManualClock(Date.now());
  const core = await createCoreDependencies({ clock, root });
  const config = createConfigReader(worktreesConfigSection, configValues, root);
  const snapshots = createSnapshots({ ...core, config, briefing: { addSection: () => {} } });
  const worktrees = createWorktrees({ ...core, config, snapshots, intents: createIntents(core) });
  onTestFinished(() => snapshots.module.stop());

  const owners = new Map();
  snapshots.ports.owners.connect({ findOwner: (id) => owners.get(id) });
  worktrees.ports.owners.connect({
    listOwners: () => [...owners.values()],
    findOwnerByPath: (path) => owners.values().find(({ worktree }) => worktree === path),
    runWithOwnerLock: (_path, task) => task(),
    setOwnerBranch: (id, branch) => Object.assign(owners.get(id), { branch }),
  });
  const reports = [];
  const call = { ...createInternalCall(core, 'test'), report: (text) => reports.push(text) };

  /** Adds a worktree on the new branch `name`, runs `script` in it, and returns its path. */
  async function addWorktree(name, script) {
    const path = worktrees.getDefaultWorktreePath(name);
    await sandbox.sh(`git worktree add -q -b ${name} ${path}; cd ${path}; ${script}`);
    return path;
  }

  /** Returns the stopped agent `api`, whose worktree was saved after `script` ran in it. */
  async function createSavedOwner(script, trigger = 'parked') {
    const worktree = await addWorktree('api', script);
    const owner = { id: 'api', worktree, branch: 'api', state: 'asleep', startedAt: null, conversation: null };
    owners.set(owner.id, owner);
    await snapshots.saveAgentState(owner, trigger);
    return owner;
  }

  /** Moves the worktree at `path` to the trash, waits for the maintenance of the new entry, and returns its id. */
  async function moveToTrash(path) {
    const agentId = worktrees.ports.owners.current.findOwnerByPath(path)?.id ?? null;
    const { id } = await worktrees.moveWorktreeToTrash(call, path, { agentId, isLinked: true });
    await worktrees.maintainEntryInBackground(id);
    return id;
  }

  /** Runs the operation `name`, and validates its input and output. */
  async function runOperation(name, input = {}) {
    const operation = worktrees.module.operations.find((candidate) => candidate.name === name);
    return operation.output().parse(await operation.run(call, operation.input.parse(input)));
  }

  const ensureWorktree = (owner) => worktrees.ensureWorktree(call, owner, sandbox.env);
  const helpers = { addWorktree, createSavedOwner, moveToTrash, ensureWorktree, runOperation };
  return { sandbox, clock, snapshots, reports, ...helpers };
}

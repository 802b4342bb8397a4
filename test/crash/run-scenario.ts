// Usage: node run-scenario.ts <operation> <directory> [stride]
// Runs `operation` repeatedly, each time with one fault at a later step, and prints the injected faults as JSON. Each
// kind of fault is injected at every `stride`th step. It mounts a tmpfs on `directory`, so it needs a mount namespace.
import assert from 'node:assert/strict';
import { readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { mountDisk } from '../../soak/disk.ts';
import { pollUntil } from '../../src/util/async.ts';
import { ignoreMissingFile } from '../../src/util/errors.ts';
import { callOperation, startTeam } from '../cluster/team.ts';
import { isRunning, Sandbox } from '../support/sandbox.ts';
import { BASE_FILES, IDLE_CONFIG } from '../worktrees/worktree-state.ts';
import { requireOperation, SCENARIOS } from './scenarios.ts';

const DISK_SIZE_MB = 96;

const [operation, directory, strideArgument = '1'] = process.argv.slice(2);
const planPath = `${directory}.plan`;
const firedPath = `${planPath}.fired`;
const fillerPath = join(directory, 'filler');
await mountDisk(directory, DISK_SIZE_MB);
Sandbox.parentDirectory = directory;
await using disposables = new AsyncDisposableStack();
disposables.defer(() => rmSync(firedPath, { force: true }));

const sandboxes = await createSandboxes();
const [sandbox] = sandboxes;
Object.assign(sandbox.env, {
  CRASH_PLAN: planPath,
  NODE_OPTIONS: `--require ${join(import.meta.dirname, 'inject-fault.cjs')}`,
});
// `startTeam` has started a supervisor without the fault injector.
if (operation === 'move') await sandbox.thrum('daemon stop');
await startSupervisor();

const injections = [];
for (const { fault, step } of generateFaults(Number(strideArgument))) {
  const injection = await runWithFault(fault, step);
  // The operation has fewer steps than `step`, so this last run had no fault.
  if (!injection) break;
  injections.push(injection);
}
console.log(JSON.stringify(injections));

/** Yields faults in step order. The two kinds are half a `stride` apart, so that they test different steps. */
function* generateFaults(stride) {
  for (let baseStep = 0; ; baseStep += stride) {
    yield { fault: 'full', step: baseStep + Math.ceil(stride / 2) };
    yield { fault: 'kill', step: baseStep + stride };
  }
}

/** Runs the scenario with `fault` at `step`, and verifies the result. Returns `undefined` if `step` was not reached. */
async function runWithFault(fault, step) {
  const name = `${fault}${step}`;
  const scenario = await SCENARIOS[operation](sandboxes, name);
  const pid = await sandbox.getSupervisorPid();
  const previousNoticeCount = (await listNotices()).length;
  writeFileSync(planPath, JSON.stringify({ step, fillerPath: fault === 'full' ? fillerPath : undefined }));
  const response = await scenario.run().catch(() => undefined);
  rmSync(planPath, { force: true });
  // The injector is synchronous, so this call returns only after the supervisor has applied any fault that it started.
  await callOperation(sandbox, 'whoami').catch(() => {});
  const description = ignoreMissingFile(() => readFileSync(firedPath, 'utf8'));
  for (const path of [firedPath, fillerPath]) rmSync(path, { force: true });
  try {
    if (description && fault === 'kill') {
      assert.ok(await pollUntil(() => !isRunning(pid), 10_000), `Supervisor ${pid} is still running after SIGKILL.`);
      await startSupervisor();
    } else if (/on record/.test(response?.error?.message)) {
      // The full disk also blocked the recovery. A restart runs the recovery without waiting for the retry interval.
      await sandbox.thrum('daemon stop');
      await startSupervisor();
    }
    const notices = (await listNotices()).slice((await sandbox.getSupervisorPid()) === pid ? previousNoticeCount : 0);
    const subject = operation === 'land' ? 'landing' : operation;
    const outcomePattern = new RegExp(`The ${subject} of .*${name}.* was interrupted, and is (finished|undone)`);
    const outcome = outcomePattern.exec(notices.join('\n'))?.[1];
    await scenario.verify({ response, outcome });
    const checkScript =
      'git worktree list --porcelain | grep -c locked || true; git fsck --no-dangling --no-progress 2>&1';
    assert.equal(await sandbox.sh(checkScript), '0');
    if (operation !== 'land') {
      await requireOperation(sandbox, 'tmux.kill', { session: name });
      await requireOperation(sandbox, 'agent.remove', { agent: name });
    }
    return description && { fault, step, description, outcome };
  } catch (error) {
    const logs = (await sandbox.run('daemon logs --lines 8')).all;
    console.error(
      `Fault "${fault}" at step ${step} (${description}) gave the response ${JSON.stringify(response)}\n${logs}`,
    );
    throw error;
  }
}

async function createSandboxes() {
  const { '.gitattributes': _, ...files } = BASE_FILES;
  if (operation === 'move') {
    const registerCleanup = (cleanUp) => disposables.defer(cleanUp);
    return (await startTeam(['laptop', 'server'], registerCleanup, { files, config: IDLE_CONFIG })).sandboxes;
  }
  const standalone = new Sandbox();
  disposables.defer(() => standalone.destroy());
  await standalone.createRepository('repo', {
    ...files,
    'thrum.config.ts': `export default ${JSON.stringify(IDLE_CONFIG)};`,
  });
  return [standalone];
}

async function startSupervisor() {
  sandbox.address = new URL(await sandbox.thrum('feed --url'));
}

async function listNotices() {
  return (await requireOperation(sandbox, 'status')).supervisor.notices;
}

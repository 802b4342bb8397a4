import { existsSync } from 'node:fs';
import { join } from 'node:path';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { callOperation, findMember, startTeam } from '../cluster/team.ts';
import { createSandbox } from '../support/index.ts';
import {
  BASE_FILES,
  describeWorktree,
  FILE_STEPS,
  HEAD_STEPS,
  HISTORY_STEPS,
  HOME_SETUP,
  IDLE_CONFIG,
} from './worktree-state.ts';

// ROUND_TRIP_CASES=1000 ROUND_TRIP_SEED=2 runs more cases. ROUND_TRIP_ONLY=3,17 selects cases by index.
const CASE_COUNT = Number(process.env.ROUND_TRIP_CASES ?? 12);
const SEED = Number(process.env.ROUND_TRIP_SEED ?? 15);
const SELECTED_INDEXES = process.env.ROUND_TRIP_ONLY?.split(',');
/** Each batch has a new repository, because `git gc` slows down as a repository grows. */
const BATCH_SIZE = 50;

const GC_SCRIPT = 'git reflog expire --expire=now --all; git gc -q --prune=now';
const LFS_PRUNE_SCRIPT = 'git lfs prune >/dev/null';
const LOSSES = ['delete', 'deleteAndCollect', 'teardown', 'teardownAndEmpty', 'move', 'moveAndReturn'];
/** By HEAD step, a script that completes the git operation. It fails if the restore lost an object. */
const CONTINUATIONS = {
  merge: 'git add conflict.txt; git commit -q --no-edit',
  cherryPick: 'git add -A; GIT_EDITOR=true git cherry-pick --continue; test -e a/picked.txt',
  rebaseConflict: 'git add -A; GIT_EDITOR=true git rebase --continue; grep -q autostash b/three.txt',
  interactiveRebase: 'git add -A; git commit -q --allow-empty -m more; git rebase --continue; test -e a/step3.txt',
  bisect: 'git bisect reset',
};

const cases = fc.record({
  history: fc.subarray(Object.keys(HISTORY_STEPS)),
  head: fc.constantFrom(...Object.keys(HEAD_STEPS)),
  files: fc.subarray(Object.keys(FILE_STEPS), { size: 'max' }),
  loss: fc.constantFrom(...LOSSES),
});

async function requireOperation(sandbox, operation, input) {
  const response = await callOperation(sandbox, operation, input);
  expect(response.error?.message, operation).toBeUndefined();
  return response;
}

async function runCase({ team, standalone }, name, { history, head, files, loss }) {
  // A case without a migration uses a standalone machine, which skips the upload after each stop.
  const [laptop, server] = loss.startsWith('move') ? team : [standalone];
  // A branch without a commit cannot be migrated. The cluster tests cover that error.
  const headStep = head === 'orphan' && loss.startsWith('move') ? 'branch' : head;
  const { worktree } = await requireOperation(laptop, 'spawn', { name, prompt: 'Work' });
  const steps = [
    ...history.map((step) => HISTORY_STEPS[step]),
    HEAD_STEPS[headStep],
    ...files.map((step) => FILE_STEPS[step]),
  ];
  await laptop.sh(`SEED=${name}; exec >/dev/null\n${steps.join('\n')}`, worktree);
  let expected = await describeWorktree(laptop, worktree, { withIgnored: loss !== 'move' });
  await requireOperation(laptop, 'tmux.kill', { session: name });

  if (loss.startsWith('delete')) await laptop.sh(`rm -rf ${worktree}`);
  if (loss.startsWith('teardown')) await requireOperation(laptop, 'worktree.teardown', { worktree: name });
  if (loss === 'teardownAndEmpty') await requireOperation(laptop, 'trash.empty', { force: true });
  if (/Collect|Empty/.test(loss)) await laptop.sh(`git worktree prune; git branch -qD ${name}; ${GC_SCRIPT}`);
  if (/Collect|Empty/.test(loss) && [...history, ...files].some((step) => step.startsWith('lfs')))
    await laptop.sh(LFS_PRUNE_SCRIPT);
  let sandbox = loss.startsWith('move') ? server : laptop;
  await requireOperation(sandbox, 'wake', { agent: name, on: sandbox.name });
  if (loss === 'moveAndReturn') {
    const remoteWorktree = (await findMember(server, name)).worktree;
    await server.sh(
      'echo remote > a/remote.txt; git add a/remote.txt; rm a/two.txt; chmod 600 conflict.txt',
      remoteWorktree,
    );
    const ignoredFiles = Object.entries(expected.files).filter(([path]) => /^(\.env|data)/.test(path));
    expected = await describeWorktree(server, remoteWorktree);
    Object.assign(expected.files, Object.fromEntries(ignoredFiles));
    await requireOperation(server, 'tmux.kill', { session: name });
    sandbox = laptop;
    expect((await requireOperation(laptop, 'wake', { agent: name, on: 'laptop' })).worktree).toBe(worktree);
  }

  const restoredWorktree = (await findMember(sandbox, name)).worktree;
  expect(await describeWorktree(sandbox, restoredWorktree)).toEqual(expected);
  if (history.includes('lfsCommit') && headStep !== 'orphan') {
    const firstVersion = 'git cat-file --filters $(git log -1 --format=%H --grep=^first):a/model.bin';
    expect(await sandbox.sh(firstVersion, restoredWorktree)).toBe(`first ${name}`);
  }
  if (files.includes('lfsStaged'))
    expect(await sandbox.sh('git cat-file --filters :a/staged.bin', restoredWorktree)).toBe(`staged ${name}`);
  if (CONTINUATIONS[headStep]) await sandbox.sh(`exec >/dev/null; ${CONTINUATIONS[headStep]}`, restoredWorktree);
  expect(existsSync(join(restoredWorktree, '.thrum/redirect'))).toBe(true);
  // The worktree is removed, because `git gc` in a later case would read it.
  if (sandbox === standalone) await sandbox.sh(`rm -rf ${restoredWorktree}; git worktree prune`);
}

/** Combinations that a short random run is unlikely to draw. */
const RARE_CASES = [
  { history: [], head: 'merge', files: ['intentToAdd'], loss: 'deleteAndCollect' },
  { history: [], head: 'sparse', files: ['modes', 'executable', 'skipWorktree'], loss: 'move' },
  { history: ['lfsCommit'], head: 'detached', files: [], loss: 'teardownAndEmpty' },
];

const samples = [...(await fc.sample(cases, { seed: SEED, numRuns: CASE_COUNT })), ...RARE_CASES];
const batches = Map.groupBy(
  samples.entries().filter(([index]) => SELECTED_INDEXES?.includes(String(index)) ?? true),
  ([index]) => Math.floor(index / BATCH_SIZE),
);

test.concurrent.for([...batches])(
  'a wake restores the exact state of a random worktree after its deletion, teardown or migration (batch %i)',
  { timeout: 900_000 },
  async ([, batch], { onTestFinished }) => {
    // Concurrent batches can starve a supervisor of CPU for longer than the default test lease.
    const config = { ...IDLE_CONFIG, machines: { lease: '30s' } };
    const { sandboxes } = await startTeam(['laptop', 'server'], onTestFinished, { files: BASE_FILES, config });
    const standalone = await createSandbox('repo', BASE_FILES, onTestFinished);
    standalone.configure(IDLE_CONFIG);
    standalone.address = new URL(await standalone.thrum('feed --url'));
    for (const sandbox of [...sandboxes, standalone]) await sandbox.sh(HOME_SETUP);
    const failures = [];
    for (const [index, sample] of batch) {
      await runCase({ team: sandboxes, standalone }, `case${index}`, sample).catch((error) => {
        error.message = `Case ${index}, ${JSON.stringify(sample)}: ${error.message}`;
        console.error(error.message);
        failures.push(error);
      });
    }
    if (failures.length > 0) throw failures;
  },
);

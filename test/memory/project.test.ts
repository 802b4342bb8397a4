import { chmodSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { createSandbox, readText, Sandbox, writeText } from '../support/index.ts';
import { createHarness, getErrorCode } from './harness.ts';

const DEFAULT_STATE_PATH = '.thrum/context/project_state.md';

/** Returns an in-process harness on a git repository. No supervisor is started. */
async function createRepositoryHarness(config) {
  const sandbox = await createSandbox();
  return { sandbox, ...(await createHarness({ root: sandbox.repo, config })) };
}

const listRowTexts = (rows) => rows.map(({ text }) => text.slice('- '.length));

test('concurrent updates each get their own session number, index line and note', async () => {
  const { sandbox, callOperation } = await createRepositoryHarness();
  const results = await Promise.all(
    [1, 2, 3, 4].map((number) =>
      callOperation('project.update', {
        story: `Story ${number}. More.`,
        state: `State ${number}`,
        next: [`Next ${number}`],
      }),
    ),
  );
  const text = readText(sandbox.repo, DEFAULT_STATE_PATH);
  expect(results.map(({ session }) => session)).toEqual([1, 2, 3, 4]);
  for (const { id, index_line, session } of results) {
    expect(text).toContain(index_line);
    expect(await callOperation('show', { id })).toMatchObject({
      kind: 'session_summary',
      text: `Story ${session}. More.\n\nState:\nState ${session}\n\nNext:\n- Next ${session}`,
    });
  }
  expect(text.match(/State \d|Next \d/g)).toEqual(['State 4', 'Next 4']);
  expect(text).toContain(
    `**Authored-against:** ${await sandbox.sh('git rev-parse --short=12 HEAD')} (merge target: main)`,
  );
  expect(results[3].lines_after).toBe(text.split('\n').length - 1);
});

test('check counts a squashed or rebased commit as merged, and a later commit of its branch as open', async () => {
  const { sandbox, callOperation } = await createRepositoryHarness();
  await sandbox.sh(`commit_file() { echo $1 >>$1; git add $1; git commit -qm $1; }
    git checkout -qb squashed; commit_file a; commit_file b; git checkout -qb later; commit_file c
    git checkout -qb rebased main; commit_file d
    git checkout -q main; git merge -q --squash squashed; git commit -qm squash; git cherry-pick rebased; commit_file d`);
  const work = (await sandbox.sh('git rev-parse squashed rebased later')).split('\n').map((commit) => `Land ${commit}`);
  await callOperation('project.update', { story: 'Landed.', work });
  const { stale, unsure } = await callOperation('project.check');
  expect([listRowTexts(stale), unsure]).toEqual([work.slice(0, 2), []]);
});

test('update rejects a project state that is a symlink', async () => {
  const { root, callOperation } = await createRepositoryHarness({ projectState: 'link.md' });
  symlinkSync(join(root, 'README.md'), join(root, 'link.md'));
  expect(await getErrorCode(callOperation('project.update', { story: 'Story' }))).toBe('not_a_file');
});

test('a manual edit of the project state is in the briefing after git clean', async () => {
  const sandbox = await createSandbox();
  const { path } = await sandbox.json(['project', 'update', 'Story.']);
  writeText(path, `${readText(path)}\n## Manual edit\n`);
  expect((await sandbox.json('project check')).ok).toBe(true);
  await sandbox.sh('git clean -ffdxq');
  expect(await sandbox.thrum('prime --peek')).toContain('> ## Manual edit');
});

describe('with a project state in docs/ whose rows cite commits and commitments', () => {
  let sandbox: Sandbox;
  let mergedCommit: string;
  let openId: string;
  let rows: Record<string, string[]>;
  beforeAll(async () => {
    sandbox = new Sandbox();
    await sandbox.createRepository();
    sandbox.configure({ projectState: 'docs/STATE.md' });
    mergedCommit = await sandbox.sh('git rev-parse --short HEAD');
    const unmergedCommit = await sandbox.sh('git commit-tree -p HEAD -m side HEAD^{tree}');
    openId = (await sandbox.json(['commitment', 'add', 'Still open'])).id;
    const closedId = (await sandbox.json(['commitment', 'add', 'Withdrawn'])).id;
    await sandbox.thrum(['commitment', 'withdraw', closedId, '--reason', 'Not needed']);
    rows = {
      stale: [`Land ${mergedCommit}`, `Do ${closedId}`],
      open: [`Land ${unmergedCommit}`, `Do ${openId}`, 'No citation'],
      unsure: [`${mergedCommit} then ${openId}`, 'Land 12ab34cd'],
    };
    const flags = Object.values(rows).flatMap((texts) => texts.flatMap((text) => ['--work', text]));
    await sandbox.thrum(['project', 'update', `Merged ${mergedCommit}.`, ...flags]);
  });
  afterAll(() => sandbox.destroy());

  test('check reports a row as stale only if all its citations are resolved', async () => {
    const { stale, unsure } = await sandbox.json('project check');
    expect([listRowTexts(stale), listRowTexts(unsure)]).toEqual([rows.stale, rows.unsure]);
  });

  test('check exits with 1 and names each exceeded limit', async () => {
    const path = join(sandbox.repo, 'docs/STATE.md');
    writeText(path, readText(path) + `- ${'word '.repeat(31)}\n`.repeat(10));
    const { exitCode, stdout } = await sandbox.run('project check');
    expect(exitCode).toBe(1);
    expect(stdout).toContain('Recent Sessions has 11 entries; expected at most 10.');
    expect(stdout.match(/has 31 words; expected at most 30/g)).toHaveLength(10);
  });

  test('facts prints the git log, the git status, the open commitments and the beads statistics', async () => {
    expect(await sandbox.thrum('project facts')).toMatch(
      new RegExp(`${mergedCommit}.* start[\\s\\S]*\\?\\? docs/[\\s\\S]*${openId}[\\s\\S]*not installed`),
    );
    chmodSync(writeText(join(sandbox.env.PATH, 'bd'), '#!/bin/sh\necho "$1: 3 open"'), 0o755);
    expect((await sandbox.json('project facts')).beads).toBe('stats: 3 open');
  });
});

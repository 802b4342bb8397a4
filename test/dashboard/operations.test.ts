import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import * as fc from 'fast-check';
import { beforeAll, describe, expect, test } from 'vitest';
import { parsePatch } from '../../web/agent/patch.ts';
import { createSharedSandbox } from '../agents/shared-sandbox.ts';
import { buildSnapshotText, type Sandbox } from '../support/index.ts';

describe('after two sleeps and a supervisor restart', () => {
  let sandbox: Sandbox;
  beforeAll(async () => {
    sandbox = await createSharedSandbox();
    const cwd = await sandbox.start('api');
    await sandbox.thrum('sleep --file -', { cwd, input: buildSnapshotText({ headline: 'First.' }) });
    await sandbox.thrum('wake api');
    await sandbox.thrum('sleep --file -', { cwd, input: buildSnapshotText({ headline: 'Second.' }) });
    await sandbox.thrum('daemon restart');
    return () => sandbox.destroy();
  });

  test('the timeline has every phase, with no gaps', async () => {
    const { spans } = await sandbox.json('agent timeline api');
    expect(spans.map(({ phase }) => phase).join()).toMatch(/starting,idle.*asleep,starting.*asleep$/);
    expect(spans.slice(1).map(({ from }) => from)).toEqual(spans.slice(0, -1).map(({ to }) => to));
  });

  test('--since limits the timeline', async () => {
    expect((await sandbox.json('agent timeline api --since 1ms')).spans).toMatchObject([{ phase: 'asleep' }]);
  });

  test('agent snapshots returns the newest version, or the one that --id selects', async () => {
    const { text, versions } = await sandbox.json('agent snapshots api');
    expect(text).toContain('Second.');
    expect((await sandbox.json(`agent snapshots api --id ${versions.at(-1).id}`)).text).toContain('First.');
  });

  test('agent snapshots rejects a path as --id', async () => {
    expect((await sandbox.json('agent snapshots api --id ../../access')).error.code).toBe('not_found');
  });

  test('a new agent with the same name does not inherit the timeline', async () => {
    await sandbox.thrum('agent remove api');
    await sandbox.start('api');
    const phases = (await sandbox.json('agent timeline api')).spans.map(({ phase }) => phase);
    expect(phases).toContain('starting');
    expect(phases).not.toContain('asleep');
  });

  test('a turn that ran without a supervisor is on the timeline at its actual time', async () => {
    await sandbox.start('web');
    await expect.poll(() => sandbox.findMember('web')).toMatchObject({ activity: 'idle' });
    await sandbox.thrum('tmux kill api');
    await sandbox.thrum('daemon stop');
    const stoppedAt = new Date().toISOString();
    await sandbox.type('web', 'hello');
    await expect
      .poll(() => readdirSync(join(sandbox.home, 'spool')).filter((name) => name.endsWith('.json')))
      .toHaveLength(2);
    const restartedAt = new Date().toISOString();
    const { spans } = JSON.parse(await sandbox.thrum('agent timeline web --json'));
    const offlineSpans = spans.filter(({ from }) => from >= stoppedAt && from <= restartedAt);
    expect(offlineSpans.map(({ phase }) => phase)).toEqual(['working', 'idle']);
  });

  test('only the operator can list all mail, which is newest first and includes read messages', async () => {
    await sandbox.start('db');
    const { stderr } = await sandbox.runAsAgent('db', 'thrum send oldest --to operator && thrum mail');
    expect(stderr).toMatch(/operator.*\[forbidden\]/);
    await sandbox.thrum('send older --to db');
    await sandbox.runAsAgent('db', 'thrum inbox');
    await sandbox.thrum('tmux kill db');
    await sandbox.thrum('send newest --to db');
    expect((await sandbox.json('mail')).messages).toMatchObject([
      { body: 'newest', status: 'queued', unread_by: ['db'] },
      { body: 'older', status: 'read', unread_by: [] },
      { body: 'oldest', unread_by: ['operator'] },
    ]);
    expect((await sandbox.json('mail --limit 1')).messages.map(({ body }) => body)).toEqual(['newest', 'oldest']);
  });
});

test('parsePatch never mistakes a content line for a header', () => {
  const lineArbitrary = fc.constantFrom(
    'diff --git a/x b/x',
    '++ b/x',
    '-- a/x',
    '@@ -1 +1 @@',
    'a\rdiff --git a/x b/x',
    '',
  );
  const fileArbitrary = fc.record({
    name: fc.constantFrom('a.ts', 'a b/c d.txt', 'b/b'),
    added: fc.array(lineArbitrary),
    removed: fc.array(lineArbitrary),
  });
  const formatPatch = ({ name, added, removed }) =>
    [
      ...[`diff --git a/${name} b/${name}`, `--- a/${name}`, `+++ b/${name}`, '@@ -1 +1 @@'],
      ...removed.map((text) => `-${text}`),
      ...added.map((text) => `+${text}`),
    ].join('\n');
  const property = fc.property(fc.array(fileArbitrary), (files) => {
    const expectedCounts = files.map(({ name, added, removed }) => ({
      name,
      added: added.length,
      removed: removed.length,
    }));
    expect(parsePatch(files.map(formatPatch).join('\n'))).toMatchObject(expectedCounts);
  });
  fc.assert(property, { seed: 1 });
});

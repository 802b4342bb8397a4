import { existsSync, readdirSync, rmSync, symlinkSync, utimesSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, beforeEach, describe, expect, test } from 'vitest';
import {
  buildSnapshotText,
  connectToFeed,
  defineShellRuntime,
  getLastBriefing,
  isRunning,
  readText,
  type Sandbox,
  writeRestartFile,
  writeText,
} from '../support/index.ts';
import { createSharedSandbox } from './shared-sandbox.ts';

describe('sleep', () => {
  let sandbox: Sandbox;
  let feedUrl: string;
  beforeAll(async () => {
    sandbox = await createSharedSandbox();
    const script = 'thrum prime > .thrum/briefing; thrum hook ready; read line; thrum hook stop; sleep 600';
    sandbox.configure({ runtimes: { oneTurn: defineShellRuntime(script) } });
    feedUrl = await sandbox.thrum('feed --url');
    return () => sandbox.destroy();
  });

  describe('leaves the agent running and rejects a snapshot that', () => {
    let cwd: string;
    beforeAll(async () => {
      cwd = await sandbox.start('api');
    });
    beforeEach(() => rmSync(join(cwd, '.thrum/restart/api.md'), { force: true }));

    async function getSleepError(...flags) {
      const { error } = await sandbox.json(['sleep', ...flags], { cwd });
      expect((await sandbox.findMember('api')).state).toBe('running');
      return error;
    }

    test('is absent', async () => {
      expect((await getSleepError()).code).toBe('snapshot_absent');
    });

    test('is a symlink', async () => {
      symlinkSync(
        writeText(join(sandbox.directory, 'outside.md'), buildSnapshotText()),
        join(cwd, '.thrum/restart/api.md'),
      );
      expect((await getSleepError()).message).toMatch(/not a (plain|regular) file/);
    });

    test.each([
      [5, 'older than this launch'],
      [16, '15 minutes'],
    ])('is %i minutes old', async (ageMinutes, expectedText) => {
      const time = new Date(Date.now() - ageMinutes * 60_000);
      utimesSync(writeRestartFile(cwd, 'api', buildSnapshotText()), time, time);
      expect((await getSleepError()).message).toContain(expectedText);
    });

    test('has a missing or an empty section', async () => {
      writeRestartFile(cwd, 'api', buildSnapshotText({ plan: 'N/A' }).replace('## 4.', 'Four'));
      expect(await getSleepError()).toMatchObject({ code: 'snapshot_incomplete', missing: [4, 9] });
    });

    test('lacks the sections of --extended', async () => {
      writeRestartFile(cwd, 'api', buildSnapshotText());
      expect((await getSleepError('--extended')).missing).toEqual([12, 13, 14, 15, 16]);
    });

    test('is the unedited outline', async () => {
      writeRestartFile(cwd, 'api', await sandbox.thrum('snapshot outline', { cwd }));
      expect((await getSleepError()).missing).toContain(9);
    });

    test('is UTF-16', async () => {
      writeRestartFile(cwd, 'api', Buffer.from(`\uFEFF${buildSnapshotText()}`, 'utf16le'));
      expect((await getSleepError()).code).toBe('not_utf8');
    });

    test('exceeds 1 MB', async () => {
      writeRestartFile(cwd, 'api', buildSnapshotText() + 'x'.repeat(2 ** 20));
      expect((await getSleepError()).code).toBe('snapshot_too_large');
    });
  });

  describe('for an agent outside tmux', () => {
    let cwd: string;
    beforeAll(async () => {
      cwd = (await sandbox.json('worktree create solo')).path;
      await sandbox.thrum('quickstart --name solo --role r --module m', { cwd });
      await sandbox.thrum('agent set-status working', { cwd });
    });

    test('fails and changes nothing', async () => {
      expect((await sandbox.json('sleep -', { cwd, input: buildSnapshotText() })).error.code).toBe('no_tmux_session');
      expect(await sandbox.findMember('solo')).toMatchObject({ state: 'running', status: 'working' });
      expect(existsSync(join(cwd, '.thrum/restart/solo.md'))).toBe(false);
    });

    test('tells the operator why there is nothing to park', async () => {
      const outputs = [await sandbox.thrum('sleep solo')];
      await sandbox.thrum('session end', { cwd });
      outputs.push(await sandbox.thrum('sleep solo'));
      expect(outputs).toMatchInlineSnapshot(`
        [
          "solo runs outside tmux, so thrum cannot park it. Run \`thrum session end\` in its worktree.",
          "solo is already asleep.",
        ]
      `);
    });
  });

  test('by the agent itself leaves the worktree, the index, the stash and the object store unchanged', async () => {
    const feed = await connectToFeed(feedUrl);
    const cwd = await sandbox.start('self');
    await sandbox.sh('echo a > staged && git add staged && echo top-secret > untracked', cwd);
    const readGitState = () => sandbox.sh('git status --porcelain; git stash list; git ls-files -s', cwd);
    const initialGitState = await readGitState();
    const { pid } = await sandbox.findMember('self');
    await sandbox.type('self', '/thrum:sleep');
    await expect.poll(() => feed.listEvents('agent.sleep')).toHaveLength(1);
    const eventTypes = feed.frames.map(({ type }) => type).filter((type) => /snapshot|session|sleep/.test(type));
    expect(eventTypes).toEqual(['snapshot.saved', 'agent.session.end', 'agent.sleep']);
    expect(await sandbox.findMember('self')).toMatchObject({ state: 'asleep', status: 'idle', pid, parked_by: 'self' });
    expect(isRunning(pid)).toBe(false);
    expect(await readGitState()).toBe(initialGitState);
    expect(await sandbox.sh('git cat-file --batch-all-objects --batch')).not.toContain('top-secret');
  });

  test('with --force adds a labelled checkpoint to an incomplete snapshot', async () => {
    const cwd = await sandbox.start('forced');
    await sandbox.runAsAgent('forced', 'echo x > half-done.txt');
    writeRestartFile(cwd, 'forced', '## 1. Only this much');
    expect(await sandbox.json('sleep --force', { cwd })).toMatchObject({ state: 'asleep', checkpoint: true });
    await sandbox.thrum('wake forced');
    const headCommit = await sandbox.sh('git rev-parse HEAD');
    for (const expectedText of ['## 1. Only this much', 'Mechanical checkpoint', 'half-done.txt', '> !sh ', headCommit])
      expect(getLastBriefing(cwd, 'forced')).toContain(expectedText);
  });

  test('stores every version of a snapshot, and the briefing lists cited files that have changed', async () => {
    const feed = await connectToFeed(feedUrl);
    const cwd = await sandbox.start('cited');
    await sandbox.sh('mkdir src; echo 1 > src/a.ts; echo 1 > "src/b c.ts"; echo 1 > src/same.ts', cwd);
    const plan = 'See src/a.ts:12, `src/b c.ts` and src/same.ts.';
    const versions = ['A first draft.', buildSnapshotText({ plan, bytes: 100_000 })];
    for (const text of versions) {
      writeRestartFile(cwd, 'cited', text);
      await expect.poll(() => feed.listEvents('snapshot.saved').at(-1)?.bytes).toBe(Buffer.byteLength(text));
    }
    expect(feed.listEvents('snapshot.saved').at(-1).commit).toBe(await sandbox.sh('git rev-parse HEAD'));
    const directory = join(sandbox.home, 'snapshots/cited');
    expect(readdirSync(directory).map((name) => readText(directory, name))).toEqual(expect.arrayContaining(versions));

    await sandbox.thrum('sleep', { cwd });
    await sandbox.sh('echo 2 > src/a.ts; rm "src/b c.ts"', cwd);
    expect(await sandbox.thrum('prime --peek', { cwd })).toContain('changed since: src/b c.ts (gone), src/a.ts.');
    expect(await sandbox.json('agent sessions list cited')).toMatchObject({ sessions: [] });
    await sandbox.thrum('wake cited');
    expect(getLastBriefing(cwd, 'cited')).toContain(versions[1]);
    expect(existsSync(join(cwd, '.thrum/restart/cited.md'))).toBe(false);
    expect((await sandbox.json('agent sessions list cited')).sessions).toMatchObject([
      { headline: 'The parser is half done.' },
    ]);
    expect((await sandbox.json('agent sessions show cited')).text).toBe(versions[1]);
  });

  test('keeps the snapshot in each briefing until the woken agent has completed a turn', async () => {
    const cwd = await sandbox.start('retry', ['--runtime', 'oneTurn']);
    await sandbox.thrum('sleep -', { cwd, input: buildSnapshotText() });
    await sandbox.thrum('wake retry');
    await sandbox.tmux('kill-session', '-t', '=retry');
    await sandbox.thrum('wake retry');
    expect(readText(cwd, '.thrum/briefing')).toContain(buildSnapshotText());
    expect(readText(cwd, '.thrum/briefing')).toContain('Start on its resume plan');
    await sandbox.type('retry', 'go');
    await expect.poll(() => sandbox.thrum('prime --peek', { cwd })).not.toContain('Previous Session Context');
    expect((await sandbox.json('agent sessions list retry')).sessions).toHaveLength(1);
  });

  const COPY_SNAPSHOT = 'cp .thrum/restart/$NAME.md "$(cat .thrum/redirect)/agents/$NAME/last-sleep-snapshot.md"';
  test.each([
    ['all-steps', `${COPY_SNAPSHOT}; thrum agent set-status idle; thrum session end; thrum tmux kill "$NAME"`],
    ['kill-session', `${COPY_SNAPSHOT}; thrum session end; tmux kill-session -t "$NAME"`],
    ['snapshot-only', 'tmux kill-session -t "$NAME"'],
  ])('by the manual procedure %s survives the loss of the worktree', async (name, steps) => {
    const cwd = await sandbox.start(name);
    writeRestartFile(cwd, name, buildSnapshotText());
    const writeFiles = 'echo work > loose.txt; echo notes > "$(cat .thrum/redirect)/agents/$NAME/notes.md"';
    await sandbox.sh(`NAME=$(thrum whoami --field tmux_session); ${writeFiles}; ${steps}`, cwd);
    await expect.poll(async () => (await sandbox.findMember(name)).state).toBe('asleep');
    await sandbox.sh(`git worktree remove --force ${cwd}; git clean -qffdx`);
    await sandbox.thrum(`tmux create ${name}`);
    expect(getLastBriefing(cwd, name)).toContain(buildSnapshotText());
    expect(getLastBriefing(cwd, name)).toContain('notes.md');
    expect(readText(cwd, 'loose.txt')).toBe('work\n');
  });
});

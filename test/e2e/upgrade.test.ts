import { existsSync, readdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { RELEASE_DIRECTORY } from '../../scripts/release.mjs';
import { installBuild } from '../support/builds.ts';
import { followSleepCommand, installClaude } from '../support/claude.ts';
import {
  buildSnapshotText,
  connectToFeed,
  createSandbox,
  isRunning,
  listReceived,
  PROJECT_DIRECTORY,
  readText,
  writeText,
} from '../support/index.ts';

test.each([
  ['scripted', 'at another path', 'thrum-next'],
  ['claude', 'in place', 'thrum'],
])('a running %s agent keeps working across an upgrade from the release %s', async (runtime, _, directoryName) => {
  const sandbox = await createSandbox();
  installRelease(sandbox);
  const snapshot = buildSnapshotText({ headline: 'The cart is half done.' });
  const model =
    runtime === 'claude' ? await installClaude(sandbox, (turn) => followSleepCommand(turn, snapshot)) : undefined;
  const worktree = await sandbox.start('api', ['--runtime', runtime]);
  const readInputs = () =>
    model?.turns.map(({ userText }) => userText).join('\n') ??
    ['prompt', 'briefing'].flatMap((kind) => listReceived(worktree, 'api', kind)).join('\n');
  await sandbox.thrum(['send', 'Sent before the upgrade.', '--to', '@api']);
  await expect.poll(readInputs).toContain('Sent before the upgrade.');
  await sandbox.thrum('wait --agent api --until idle');
  await sandbox.thrum(['commitment', 'add', 'Add totals', '--agent', 'api']);
  await sandbox.sh('echo staged >a.txt && git add a.txt && echo untracked >b.txt', worktree);
  const { pid: agentPid } = await sandbox.findMember('api');
  const releasePid = await sandbox.getSupervisorPid();
  const feedUrl = await sandbox.thrum('feed --url');

  rmSync(join(sandbox.directory, 'thrum'), { recursive: true });
  installBuild(sandbox, PROJECT_DIRECTORY, join(sandbox.directory, directoryName));

  // The first command of the new build replaces the supervisor.
  expect(await sandbox.findMember('api')).toMatchObject({ pid: agentPid, state: 'running', open_commitments: 1 });
  expect(await sandbox.getSupervisorPid()).not.toBe(releasePid);
  await expect.poll(() => isRunning(releasePid)).toBe(false);
  const feed = await connectToFeed(feedUrl);

  // Only the runtime's hooks report the start and the end of a turn, and confirm a delivery.
  const { message_id } = await sandbox.json(['send', 'Sent after the upgrade.', '--to', '@api']);
  await expect.poll(readInputs).toContain('Sent after the upgrade.');
  await expect.poll(() => feed.listEvents('agent.status').map(({ activity }) => activity)).toEqual(['working', 'idle']);
  await expect.poll(() => feed.listEvents('message.delivered')).toContainEqual({ message_id, agent_id: 'api' });
  expect((await sandbox.findMember('api')).pid).toBe(agentPid);

  // The agent runs the sleep commands itself, with the executable paths that the previous release set at launch.
  if (runtime === 'scripted') writeText(join(worktree, '.thrum/restart/api.md'), snapshot);
  await sandbox.type('api', runtime === 'claude' ? '/thrum:sleep' : '!thrum sleep');
  await expect.poll(() => feed.listEvents('agent.sleep')).toEqual([{ agent_id: 'api', parked_by: 'self' }]);
  expect(isRunning(agentPid)).toBe(false);
  await sandbox.thrum('worktree teardown api');
  model?.turns.splice(0);
  await sandbox.thrum('wake api');
  await expect.poll(readInputs).toContain('The cart is half done.');
  expect(await sandbox.sh('git status --short', worktree)).toBe('A  a.txt\n?? b.txt');
  expect(await sandbox.thrum('daemon logs')).not.toMatch(/"level":[56]0/);
});

/**
 * Installs the previous release with its build time set to 1970. Builds of the same version are ordered by build time,
 * and the release may have been built after the current checkout.
 */
function installRelease(sandbox) {
  if (!existsSync(join(RELEASE_DIRECTORY, 'dist')))
    throw new Error(`Expected a build in ${RELEASE_DIRECTORY}; run \`npm test\`.`);
  installBuild(sandbox, RELEASE_DIRECTORY, join(sandbox.directory, 'thrum'));
  const distDirectory = join(sandbox.directory, 'thrum/dist');
  const [buildTime] = /(?<=time: ?")\d{4}-[^"]+Z/.exec(readText(distDirectory, 'thrum.cjs'));
  for (const name of readdirSync(distDirectory).filter((fileName) => fileName.endsWith('.cjs')))
    writeText(
      join(distDirectory, name),
      readText(distDirectory, name).replaceAll(buildTime, new Date(0).toISOString()),
    );
}

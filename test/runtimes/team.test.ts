import { expect, test } from 'vitest';
import { pollUntil } from '../../src/util/async.ts';
import {
  buildSnapshotText,
  connectToFeed,
  createSandbox,
  isRunning,
  readText,
  writeRestartFile,
} from '../support/index.ts';
import * as clis from './clis.ts';
import { expectProfile, getProfileFlags } from './conformance-steps.ts';
import { AgentDriver, ENDLESS_STEP, getRequestText, SLOW_TEST } from './driver.ts';

test(
  'a team of all four CLIs resumes after a shutdown and after a reboot, with its snapshots, profiles, mail and files',
  SLOW_TEST,
  async () => {
    const sandbox = await createSandbox(`it's (é) [1]/repo`);
    const team = [];
    for (const cli of Object.values(clis)) team.push(await AgentDriver.install(sandbox, cli));
    const mapAgents = (callback) => Promise.all(team.map(callback));
    const expectFilesIntact = async ({ name, worktree }) => {
      expect(await sandbox.sh('git status --porcelain', worktree)).toBe('A  a.txt\n?? b.txt');
      expect(readText(worktree, 'b.txt')).toBe(`${name}\n`);
    };
    const feed = await connectToFeed(await sandbox.thrum('feed --url'));
    for (const agent of team) {
      agent.snapshot = buildSnapshotText({ headline: `The work of ${agent.name} is half done.` });
      await agent.start(getProfileFlags(agent.cli));
      await sandbox.sh(`echo staged > a.txt && git add a.txt && echo ${agent.name} > b.txt`, agent.worktree);
    }

    await sandbox.thrum('shutdown --timeout 5m');
    expect(feed.listEvents('agent.status').filter(({ activity }) => activity === 'waiting')).toEqual([]);
    expect(await sandbox.listSessions()).toEqual([]);
    for (const { name, snapshot } of team) {
      expect(readText(sandbox.repo, '.thrum/agents', name, 'last-sleep-snapshot.md')).toBe(snapshot);
    }
    const largeSnapshots = team.map(({ name, worktree }) => {
      const headline = `The work of ${name} is half done.`;
      const snapshot = buildSnapshotText({ bytes: 100_000, headline, plan: '1. Check that a < b, in <main>.' });
      writeRestartFile(worktree, name, snapshot);
      return snapshot.trimEnd();
    });
    const turnCountsAtShutdown = team.map(({ turns }) => turns.length);
    await mapAgents((agent) => agent.sendMail(`Sent to ${agent.name} asleep`));
    await sandbox.thrum('resume');
    await mapAgents(async (agent, index) => {
      const turn = await agent.waitForRequest(`Sent to ${agent.name} asleep`, turnCountsAtShutdown[index]);
      const firstTurn = agent.turns[turnCountsAtShutdown[index]];
      expect(getRequestText(firstTurn).split(largeSnapshots[index]).length).toBe(2);
      expect(getRequestText(turn).includes(largeSnapshots[index])).toBe(true);
      expectProfile(agent, firstTurn);
      await agent.waitUntilIdle();
      await expectFilesIntact(agent);
    });
    expect(await sandbox.sh('ps -A -ww -o args')).not.toMatch(/The work of on-|Check that a < b/);

    await mapAgents(async (agent) => {
      await agent.submitPrompt('Start on something long', ENDLESS_STEP);
      await agent.waitForMember({ activity: 'working' });
      await agent.sendMail(`Sent to ${agent.name} at work`);
    });
    const pids = await mapAgents(async (agent) => (await agent.getMember()).pid);
    await sandbox.killSupervisor();
    process.kill(Number(await sandbox.tmux('display-message', '-p', '#{pid}')), 'SIGKILL');
    expect(await pollUntil(() => !pids.some(isRunning), 30_000)).toBe(true);
    await sandbox.thrum('resume');
    await mapAgents(async (agent) => {
      const turn = await agent.waitForRequest(`Sent to ${agent.name} at work`);
      expect(getRequestText(turn)).toContain(`The work of ${agent.name} is half done.`);
      await agent.waitUntilIdle();
      await expectFilesIntact(agent);
    });
  },
);

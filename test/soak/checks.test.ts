import { spawn } from 'node:child_process';
import { mkdtempSync, readFileSync, realpathSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { checkGrowth, measureSupervisor, restartWithProbe } from '../../soak/checks/growth.ts';
import { checkNoDuplicateRuntimes, checkNoStrays, checkNothingIsLeft } from '../../soak/checks/running.ts';
import { checkCommitments, checkMail, checkNotes, checkSnapshots } from '../../soak/checks/stored.ts';
import { Harness } from '../../soak/harness.ts';
import { runAsAgent } from '../../soak/job.ts';
import { Random } from '../../soak/random.ts';
import { checkEverything } from '../../soak/run.ts';
import { saveSnapshot, startTeam, wakeAgent } from '../../soak/team.ts';
import { addCommitment, rememberNote, sendMail } from '../../soak/work.ts';
import { editWorktree } from '../../soak/worktree.ts';
import { listRegularFiles } from '../../src/snapshots/index.ts';
import { BIN_PATH, PROJECT_DIRECTORY, writeText } from '../support/index.ts';

// The tests run in order on one team, and each injects a further fault.
const harness = new Harness(realpathSync(mkdtempSync('/tmp/thrum-test-')), BIN_PATH);
const home = join(harness.repo, '.git/thrum');
const random = new Random(1, 'test');
const takeFindingKinds = () => harness.record.findings.splice(0).map(({ kind }) => kind);
let [first, second] = [];

beforeAll(async () => {
  await startTeam(harness, 2);
  [first, second] = harness.record.agents;
});

afterAll(async () => {
  await harness.stop();
  rmSync(harness.directory, { recursive: true, force: true, maxRetries: 5 });
});

test('the checks report nothing for a team without faults', async () => {
  for (const step of [sendMail, addCommitment, rememberNote, editWorktree]) await step(harness, first, random);
  expect(await saveSnapshot(harness, first, 'sleep', random)).toBe(true);
  rmSync(first.worktree, { recursive: true });
  await checkEverything(harness);
  const { messages, commitments, notes } = harness.record;
  expect([messages, commitments, notes, first.snapshots, [...first.saved]].map((all) => all.length)).toEqual([
    1, 1, 1, 1, 1,
  ]);
  expect(harness.record.findings).toEqual([]);
});

test('the checks detect a second runtime of one agent, and a process that no launch owns', async () => {
  const env = { ...harness.env, THRUM_AGENT: second.name };
  const copy = spawn(process.execPath, [join(PROJECT_DIRECTORY, 'dist/scripted.cjs')], { cwd: second.worktree, env });
  onTestFinished(() => copy.kill('SIGKILL'));
  await expect.poll(() => harness.listProcesses('runtime').length).toBe(3);
  checkNoDuplicateRuntimes(harness);
  expect(takeFindingKinds()).toEqual(['twice']);
  copy.kill('SIGKILL');

  // Without a launch id or a parent, thrum cannot attribute this process to an agent.
  await runAsAgent(harness, second, 'env -u THRUM_LAUNCH_ID setsid sleep 600 >/dev/null 2>&1 &');
  const takeStrayFindings = async () => {
    await checkNoStrays(harness, 0);
    return harness.record.findings.splice(0).map(({ text }) => text);
  };
  await expect.poll(takeStrayFindings).toEqual([expect.stringContaining('sleep 600')]);
});

test('the checks detect a supervisor that leaks descriptors and memory', async () => {
  const leak = `const kept = [];
    if (process.argv[1].endsWith('supervisor.cjs')) process.on('SIGUSR2', () => {
      kept.push(new Array(2e6).fill(1));
      for (let count = 0; count < 20; count++) require('node:fs').openSync('/dev/null');
    });`;
  await restartWithProbe(harness, [writeText(join(harness.directory, 'leak.cjs'), leak)]);
  checkGrowth(harness, await measureSupervisor(harness), await measureSupervisor(harness));
  expect(takeFindingKinds()).toEqual(['descriptor', 'memory']);
});

test('the checks detect a snapshot that is missing from a briefing, or changed in the archive', async () => {
  await saveSnapshot(harness, second, 'sleep', random);
  const [, line] = second.snapshots[0].split('\n');
  for (const file of listRegularFiles(harness.disk).filter((path) => path.endsWith('.md'))) {
    const text = readFileSync(file, 'utf8');
    if (text.includes(line)) writeFileSync(file, text.replace(line, line.replace('Item', 'Itex')));
  }
  await wakeAgent(harness, second);
  expect(takeFindingKinds()).toEqual(['snapshot']);
  await checkSnapshots(harness, second);
  expect(takeFindingKinds()).toEqual(['snapshot']);
});

test('the checks detect a saved file that is not restored', async () => {
  await saveSnapshot(harness, first, 'sleep', random);
  rmSync(join(first.worktree, [...first.saved.keys()][0]));
  await wakeAgent(harness, first);
  expect(takeFindingKinds()).toEqual(['file']);
});

test('the checks detect a message, a commitment and a note that are missing from the store', async () => {
  const { messages, commitments, notes } = harness.record;
  await harness.requireSuccess(['daemon', 'stop']);
  const state = join(home, 'state.json');
  const { id } = messages[0];
  const corruptText = readFileSync(state, 'utf8')
    .replaceAll(id, 'm_0000000000')
    .replaceAll(commitments[0].id, 'cmt-0000000000');
  writeFileSync(state, corruptText);
  rmSync(listRegularFiles(home).find((path) => path.endsWith(`${notes[0].id}.md`)));
  await checkMail(harness, second);
  await checkCommitments(harness);
  await checkNotes(harness);
  expect(takeFindingKinds()).toEqual(['message', 'commitment', 'note']);
});

test('the checks detect processes that remain at the end', async () => {
  await checkNothingIsLeft(harness, 0);
  expect(new Set(takeFindingKinds())).toEqual(new Set(['process']));
});

import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { detectSignals } from '../../src/notifications/moderation.ts';
import { HOUR, MINUTE } from '../../src/util/time.ts';
import { startSimulation } from '../commitments/simulation.ts';
import { isRunning, readText, writeText } from '../support/index.ts';

const REWRITE_VERDICT = '```json\n{"verdict": "rewrite", "advice": "Run it yourself."}\n```';

const notifyAsAgent = (simulation, text) => simulation.callOperation('notify', { text }, 'api');

/** Starts a simulation whose judge saves its stdin in the file `judge-input`, and prints `judgeOutput`. */
function startWithJudge(judgeOutput) {
  const simulation = startSimulation({ voice: { judge: 'cat > judge-input; cat judge-output' } });
  writeText(join(simulation.directory, 'judge-output'), judgeOutput);
  return simulation;
}

test.each([
  ['Remind me tomorrow to check the build.', ['B19_PARKED_ON_USER']],
  ['You’ll need to restart the server.', ['B19_PARKED_ON_USER']],
  ['Let me know\nwhen CI is green.', ['B19_PARKED_ON_USER']],
  ['Can you run the migration?', ['B19_PARKED_ON_USER']],
  ['cmt-4k2m9x7q1z is now blockedOn external.', ['B20_INTERNAL_ID_LEAK']],
  ['Your call on CMT-1494.', ['B19_PARKED_ON_USER', 'B20_INTERNAL_ID_LEAK']],
  ['The login test passes, in commit 4ff098b.', []],
  ['Should the button be blue or green?', []],
])('%j has the signals %j', (text, signals) => {
  expect(detectSignals(text)).toEqual(signals);
});

test('without a judge, a flagged message is sent and the agent sees its signal', async () => {
  const output = await startSimulation().renderOperation('notify', { text: 'Remind me tomorrow.' }, 'api');
  expect(output).toMatchInlineSnapshot(`
    "sent: finished work.
    B19_PARKED_ON_USER: The text may hand the user something that you could do or remember yourself."
  `);
});

describe('the judge', () => {
  test('receives the masked message, its signals and the style file', async () => {
    const simulation = startWithJudge(REWRITE_VERDICT);
    writeText(join(simulation.directory, '.thrum/voice.md'), '\uFEFFBe brief.\r\n');
    await notifyAsAgent(simulation, 'Please run it with password=hunter22.');
    expect(JSON.parse(readText(simulation.directory, 'judge-input').trim().split('\n').at(-1))).toMatchObject({
      message: 'Please run it with password=[masked]',
      signals: ['B19_PARKED_ON_USER'],
      voice_md: 'Be brief.',
    });
  });

  test('holds a flagged message for one rewrite, which replaces it', async () => {
    const simulation = startWithJudge(REWRITE_VERDICT);
    expect(await notifyAsAgent(simulation, 'Please run it.')).toMatchObject({
      verdict: 'held',
      advice: 'Run it yourself.',
    });
    const rewrite = await notifyAsAgent(simulation, 'Please run it, as I said.');
    expect(rewrite).toMatchObject({ verdict: 'sent', signals: ['B19_PARKED_ON_USER'] });
    await simulation.advanceTime(HOUR);
    expect(simulation.listSentTexts()).toEqual(['api: Please run it, as I said.']);
  });

  test('holds a message for five minutes, also across a restart, and then it is sent unchanged', async () => {
    const simulation = startWithJudge(REWRITE_VERDICT);
    await simulation.callOperation('notify', { text: 'Your call?', kind: 'question' }, 'api');
    await simulation.advanceTime(4 * MINUTE);
    expect(simulation.payloads).toEqual([]);
    simulation.restartSupervisor();
    await simulation.advanceTime(HOUR);
    expect(simulation.listSentTexts()).toEqual(['api asks: Your call?']);
  });

  test('is not consulted on an unflagged message or an authorization request', async () => {
    const simulation = startWithJudge(REWRITE_VERDICT);
    await notifyAsAgent(simulation, 'All is well.');
    await simulation.addCommitment({
      text: 'Your call: buy it',
      blocked_on: 'user-authorization',
      action_class: 'spend',
    });
    expect((await simulation.callOperation('voice.log')).entries).toMatchObject([
      { kind: 'result', verdict: 'sent', signals: [] },
      { kind: 'authorization', verdict: 'sent' },
    ]);
  });

  test.each(['{"verdict": "pass"}', '{"verdict": "unsure"}', 'Hard to say.'])(
    'lets a message pass with %s',
    async (output) => {
      const simulation = startWithJudge(output);
      expect((await notifyAsAgent(simulation, 'Your call.')).verdict).toBe('sent');
      expect(readText(simulation.directory, 'judge-input')).toContain('"message":"Your call."');
    },
  );

  test('is killed with its children at judgeTimeout, and the message is sent', async () => {
    const simulation = startSimulation({ voice: { judge: 'sleep 600 & echo $! > pid; wait', judgeTimeout: '1s' } });
    expect((await notifyAsAgent(simulation, 'Ping me later.')).verdict).toBe('sent');
    await expect.poll(() => isRunning(Number(readText(simulation.directory, 'pid')))).toBe(false);
  });

  test('does not block a message if its program does not exist', async () => {
    const simulation = startSimulation({ voice: { judge: ['no-such-program'] } });
    expect((await notifyAsAgent(simulation, 'Ping me soon.')).verdict).toBe('sent');
  });
});

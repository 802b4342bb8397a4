import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { buildSnapshotText, createSandbox, PROJECT_DIRECTORY, writeRestartFile } from '../support/index.ts';
import * as clis from './clis.ts';
import * as steps from './conformance-steps.ts';
import { AgentDriver, SLOW_TEST } from './driver.ts';

// Starting a real CLI costs up to 10 s of CPU time, so each test runs many steps on one agent.
// Waking is covered for every CLI in team.test.ts.
describe.each(Object.values(clis))('$name', (cli) => {
  test('receives mail, reports its activity and sleeps in its strictest ordinary mode', SLOW_TEST, async () => {
    const sandbox = await createSandbox(`it's (é) [1]/repo`, { 'secret.txt': 'the launch code is 1234' });
    const agent = await (await AgentDriver.install(sandbox, cli)).start(steps.getProfileFlags(cli));
    await steps.verifyIdleStart(agent);
    await steps.verifyMailIsNotExpanded(agent);
    await steps.verifyDraftIsPreserved(agent);
    await steps.verifyApproveAndDeny(agent);
    await steps.verifyUserAnswerAndInterrupt(agent);
    await steps.verifyApiErrorIsReported(agent);
    await steps.verifySleepWithoutDialog(agent);
  });

  test(
    'has its tools guarded, is briefed after a reset, resumes after a crash and sleeps on quit',
    SLOW_TEST,
    async () => {
      const sandbox = await createSandbox('repo', {
        'hub.js': 'export const a = 1;\n',
        'dependent.js': "import { a } from './hub.js';\n",
      });
      const mailer = {
        command: process.execPath,
        args: [join(PROJECT_DIRECTORY, 'test/notifications/mail-server.mjs'), join(sandbox.directory, 'mcp-calls')],
      };
      const agent = await AgentDriver.install(sandbox, cli, { mailer });
      writeRestartFile(sandbox.repo, agent.name, buildSnapshotText({ plan: '1. An old plan.' }));
      await sandbox.thrum([
        'tmux',
        'start',
        '--detach',
        '--runtime',
        cli.name,
        '--name',
        agent.name,
        ...cli.noDialogFlags,
      ]);
      await agent.waitForRequest('An old plan');
      await agent.waitUntilIdle();
      await steps.verifyToolGuards(agent);
      // Gemini compresses a history only if the history is larger than the summary that would replace it.
      await agent.submitPrompt('Fill the context', { text: 'Filled.', tokens: 50_000 });
      await agent.waitForMember({ activity: 'idle', context_tokens: 50_010 });
      await steps.verifyBriefingAfterReset(agent, 'compact');
      expect(await steps.verifyBriefingAfterReset(agent, 'clear')).not.toContain('An old plan');
      await steps.verifyResumeAfterCrash(agent);
      await agent.typeLine(cli.commands.quit);
      await agent.waitForMember({ state: 'asleep' });
    },
  );
});

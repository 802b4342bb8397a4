import { join } from 'node:path';
import { expect, test } from 'vitest';
import { installClaude } from '../support/claude.ts';
import { createSandbox, writeText } from '../support/index.ts';

test('the briefing starts with the agent, the user, the date and the time zone', async () => {
  const sandbox = await createSandbox();
  sandbox.env.TZ = 'Asia/Kolkata';
  await sandbox.thrum('quickstart --name api --role r --module m');
  const getDate = () => new Date().toLocaleDateString('sv', { timeZone: 'Asia/Kolkata' });
  const [dateBefore, { hookSpecificOutput }] = [getDate(), JSON.parse(await sandbox.thrum('prime --hook-json'))];
  expect(hookSpecificOutput.hookEventName).toBe('SessionStart');
  expect(hookSpecificOutput.additionalContext.split('\n\n')[1]).toMatch(
    new RegExp(
      `^You are @api.*The user is test\\.\nIt is \\w+ (${dateBefore}|${getDate()}) [\\d:]+, time zone Asia/\\w+ \\(UTC\\+05:30\\)`,
      's',
    ),
  );
});

test('the section sizes in status add up to the size of the briefing', async () => {
  const sandbox = await createSandbox();
  await sandbox.thrum('map');
  const { text, sections } = await sandbox.json('prime');
  const { briefing } = await sandbox.json('status');
  expect(briefing.sections.reduce((sum, { bytes }) => sum + bytes, 0)).toBe(Buffer.byteLength(text));
  expect(briefing.total_bytes).toBe(Buffer.byteLength(text));
  for (const { fence: limitation } of sections) expect(text).toContain(`_Blind spot: ${limitation}_`);
});

test('Claude Code receives a maximum-size briefing at its start and after /clear, and one edit briefing each time', async () => {
  const sandbox = await createSandbox('repo', { 'a.ts': "import './b';", 'b.ts': '' });
  const file_path = join(sandbox.repo, 'b.ts');
  const edits = ['1', '2'].map((content) => ({ tool: 'Write', input: { file_path, content } }));
  const steps = [{ tool: 'Read', input: { file_path } }, ...edits];
  const model = await installClaude(sandbox, ({ results }) => steps[results.length], {
    settings: { permissions: { allow: ['Write'] } },
  });
  await sandbox.thrum('map');
  for (let port = 7000; port < 7120; port++) {
    writeText(
      join(sandbox.directory, `notes/service-${port}.md`),
      `The café on port ${port} ${'is restarted by hand and '.repeat(6)}is slow.`,
    );
  }
  await sandbox.thrum(['memory', 'import', join(sandbox.directory, 'notes')]);
  await sandbox.thrum('tmux start --detach');
  for (const round of [1, 2]) {
    await sandbox.type('repo', `Edit it, round ${round}.`);
    const findFinalTurn = () =>
      model.turns.find(({ userText, results }) => userText.includes(`round ${round}`) && results.length === 3);
    await expect.poll(findFinalTurn).toBeDefined();
    const { text } = await sandbox.json('prime --peek');
    const receivedText = round === 1 ? findFinalTurn().system : findFinalTurn().userText;
    expect(Buffer.byteLength(text)).toBeGreaterThan(19_000);
    expect(Buffer.byteLength(text)).toBeLessThanOrEqual(20_000);
    expect(receivedText).toMatch(/\d+ of 120 shown/);
    const stableLines = text
      .split('\n')
      .filter((line) => !/^(It is|Mapped at|- Newly|Changed since|Since your|- Counts)/.test(line));
    expect(stableLines.filter((line) => !receivedText.includes(line))).toEqual([]);
    expect(JSON.stringify(findFinalTurn().body).split('Imported by 1 file: a.ts')).toHaveLength(2);
    await expect.poll(async () => (await sandbox.findMember('repo')).activity).toBe('idle');
    await sandbox.type('repo', '/clear');
    await expect.poll(() => sandbox.thrum('tmux capture repo')).not.toContain(`round ${round}`);
  }
});

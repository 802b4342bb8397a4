import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { buildSnapshotText, createSandbox, PROJECT_DIRECTORY, readText, writeRestartFile } from '../support/index.ts';

const listInlineCommands = (text) => Array.from(text.matchAll(/`(thrum [^`]+)`/g), ([, command]) => command);

async function runCommand(sandbox, command, cwd) {
  const { exitCode, all } = await sandbox.exec('/bin/sh', ['-c', command], { cwd });
  expect(exitCode, `${command}\n${all}`).toBe(0);
  return all;
}

test('the commands in the README run, in their documented order', async () => {
  const sandbox = await createSandbox();
  sandbox.configure({ runtime: 'scripted' });
  const readme = readText(PROJECT_DIRECTORY, 'README.md');
  const steps = readme.match(/^thrum .*#.*$/gm);
  expect(steps.length).toBeGreaterThan(5);
  for (const step of steps) {
    if (step.startsWith('thrum land'))
      await sandbox.sh(
        'echo fixed >fix.txt; git add .; git commit -qm fix',
        (await sandbox.findMember('login')).worktree,
      );
    await runCommand(sandbox, step, sandbox.repo);
  }
  expect(readText(sandbox.repo, 'fix.txt')).toBe('fixed\n');
  const nonInteractiveForms = {
    'thrum ui': 'thrum ui --print',
    'thrum init --runtime <name>': 'thrum init --runtime gemini --yes',
  };
  for (const command of new Set(listInlineCommands(readme)))
    await runCommand(sandbox, nonInteractiveForms[command] ?? command, sandbox.repo);
  expect(await sandbox.findMember('lead')).toMatchObject({ state: 'running' });
});

test('the commands in each slash command, and in the rules, run with their placeholders filled in', async () => {
  const sandbox = await createSandbox();
  const cwd = await sandbox.start('api');
  const note = (await sandbox.json(['memory', 'remember', 'The queue needs Redis.', '--reason', 'Seen'])).id;
  const files = [
    ...readdirSync(join(PROJECT_DIRECTORY, 'commands')).map((name) => `commands/${name}`),
    'templates/rules.md',
  ];
  for (const file of files) {
    const ids = { memory: note, commitment: '', reply: '' };
    for (const example of new Set(listInlineCommands(readText(PROJECT_DIRECTORY, file)))) {
      const [, verb] = example.split(' ');
      if (verb === 'commitment') ids.commitment = (await sandbox.json('commitment add Ship', { cwd })).id;
      if (verb === 'reply' || verb === 'wait')
        ids.reply = (await sandbox.json('send hello --to operator', { cwd })).message_id;
      if (verb === 'sleep' || verb === 'restart')
        writeRestartFile(
          cwd,
          'api',
          buildSnapshotText({ sections: example.includes('extended') ? 16 : 11, plan: file }),
        );
      const command = example
        .replace(/<(message )?id>/, ids[verb])
        .replace(/@<?name>?/, '@api')
        .replace('<name>', 'TOOLING')
        .replace('<path>', 'README.md')
        .replace(/(?<=\w)(\|\w+)+/, '')
        .replace('<term>, <term>', 'salary, bonus')
        .replace(/<([^>]+)>/g, 'words for $1');
      const output = await runCommand(sandbox, command, cwd);
      if (verb === 'memory' && example.includes('remember') && !example.includes('never-store'))
        ids.memory = /\bm-\w+/.exec(output)[0];
      if (example.includes('--claim') && !example.includes('conflict'))
        ids.memory = output.match(/\bm-\w+/g).find((id) => id !== ids.memory) ?? ids.memory;
      if (verb === 'sleep') await sandbox.thrum('wake api');
    }
  }
});

import { execa } from 'execa';
import { describe, expect, test } from 'vitest';
import { COMMANDS } from '../../scripts/commands.ts';
import { formatHelp, groupCommands } from '../../src/cli/help.ts';
import { CommandTable } from '../../src/framework/command-line.ts';
import { parseInput } from '../../src/framework/inputs.ts';
import { buildInputJsonSchema } from '../../src/framework/operation.ts';
import { useSharedSandbox } from './fixtures.ts';

describe('the built help', () => {
  const fixture = useSharedSandbox();

  test('the overview names every command, and fits 80 columns and 24 rows', async () => {
    const help = await fixture.sandbox.thrum('--help');
    expect(help).toMatchInlineSnapshot(`
      "thrum supervises a team of AI coding agents in tmux. In any git checkout:
        thrum tmux start                start an agent here, and attach
        thrum spawn NAME --prompt TEXT  start one in a worktree of its own
        thrum status                    see who needs you
        thrum tmux connect              go to them

        Start agents      quickstart, schedule, spawn, tmux, up, worktree
        Inspect the team  agent, feed, machines, ping, status, team, ui
        Answer agents     approve, attention, deny, user, voice
        Sleep and wake    restart, resume, shutdown, sleep, snapshot, wake
        Messages          inbox, mail, notify, reply, send, sent, wait
        Finish work       commitment, diff, land, review-tier, who-has
        Memory            backlinks, confirm, declare, memory, project, stash, state
        Analyze code      brief, broken-chains, map
        As an agent       hook, mcp, prime, session, whoami
        Set up            completion, demo, init, install, uninstall
        Maintain          daemon, doctor, service, trash

      \`thrum <command> --help\` has an example. \`thrum help --all\` lists everything."
    `);
    expect(help.split('\n').length).toBeLessThan(24);
    expect(help.split('\n').filter((line) => line.length > 80)).toEqual([]);
    expect(help.split(/[\s,]+/)).toEqual(expect.arrayContaining(COMMANDS.map(({ name }) => name.split('.')[0])));
  });

  test('a command that needs server code has help too', async () => {
    expect(await fixture.sandbox.thrum('init --help')).toMatchInlineSnapshot(`
      "Usage: thrum init [options]

      Write a commented thrum.config.ts (optional), or set up a runtime

      Options:
        --runtime <value>  show the one-time change to this runtime's config, and ask
                           to apply it
        --yes              apply that change without asking
        --json             print one JSON value
        -h, --help         display help for command

      Example:
        thrum init --runtime codex"
    `);
  });

  test('help --all lists each command once, and starts no supervisor', async () => {
    expect((await fixture.sandbox.thrum('help --all')).split('\n')).toHaveLength(COMMANDS.length);
    expect(await fixture.sandbox.getSupervisorPid()).toBeNull();
  });
});

test('commands with the same first word are in one help group', () => {
  const words = groupCommands(COMMANDS).flatMap((group) => group.words);
  expect(words.toSorted()).toEqual([...new Set(COMMANDS.map(({ name }) => name.split('.')[0]))].sort());
});

test("each command's help has an example that the command accepts", async () => {
  const table = new CommandTable(COMMANDS, buildInputJsonSchema);
  const exampleArguments = COMMANDS.map(({ example }) => /\bthrum ((?!-- ).*?)(?:\)"$|$)/.exec(example)[1]);
  // A shell splits each example into words.
  const script = `set -f\n${exampleArguments.map((text) => `printf '%s\\t' ${text}; echo`).join('\n')}`;
  const { stdout: lines } = await execa('sh', ['-c', script], { lines: true });
  for (const [index, command] of COMMANDS.entries()) {
    expect(formatHelp(table, command.name.split('.'))).toContain(`Example:\n  ${command.example}`);
    const { spec, input, textSource } = table.parseCommand(lines[index].split('\t').slice(0, -1));
    expect(spec.summary).toBe(command.summary);
    parseInput(spec.name, spec.input, textSource ? { ...input, [spec.text]: 'text' } : input);
  }
});

import { beforeAll } from 'vitest';
import { assertValidOutput } from '../support/contract.ts';
import { Sandbox } from '../support/index.ts';

/** Returns an object whose `sandbox` is shared by the tests of the enclosing `describe`, after `setUp` has run on it. */
export function useSharedSandbox(setUp = async (_sandbox) => {}) {
  const fixture = { sandbox: undefined };
  beforeAll(() => {
    fixture.sandbox = new Sandbox();
    fixture.sandbox.validateOutput = assertValidOutput;
    fixture.sandbox.alwaysRunsBin = true;
    return () => fixture.sandbox.destroy();
  });
  beforeAll(async () => {
    await fixture.sandbox.createRepository();
    await setUp(fixture.sandbox);
  });
  return fixture;
}

/** Runs `command` in a user's terminal, which is a pane on a second private tmux server named `serverName`. */
export async function openTerminal(sandbox, command, serverName = 'user') {
  const runTmux = (...args) => sandbox.tmux('-L', serverName, ...args);
  await runTmux('new-session', '-d', '-x', '120', '-y', '30', '-c', sandbox.repo, `unset TMUX TMUX_PANE; ${command}`);
  return {
    runTmux,
    readScreen: () => runTmux('capture-pane', '-p'),
    pressKeys: (...keys) => runTmux('send-keys', ...keys),
  };
}

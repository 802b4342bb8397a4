import { cpSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { useSharedSandbox } from '../cli/fixtures.ts';
import { createSandbox, PROJECT_DIRECTORY, readText, writeText } from '../support/index.ts';

/** The start of each script. `runThrum` blocks the event loop, so the client cannot react until it returns. */
const SCRIPT_PRELUDE = `
  import { execFileSync } from 'node:child_process';
  import { once } from 'node:events';
  import { createServer } from 'node:net';
  import { connect, ThrumError } from 'thrum';
  const runThrum = (...args) => JSON.parse(execFileSync('thrum', [...args, '--json']));
  const getErrorCode = (call) => call.then(() => 'none', (error) => error instanceof ThrumError && error.code);
  const addCommitment = (text) => runThrum('commitment', 'add', text, '--owner', 'user').id;
  const printResult = (value) => console.log(JSON.stringify(value));
  const events = [];
  const onEvent = (event) => events.push(event);
  const listCreatedIds = () => events.filter(({ type }) => type === 'commitment.created').map(({ data }) => data.id);
`;

/** Copies the published files, without any dependency, into the `node_modules` of `projectDirectory`. */
function installPackage(projectDirectory) {
  const packageDirectory = join(projectDirectory, 'node_modules/thrum');
  for (const name of ['package.json', ...JSON.parse(readText(PROJECT_DIRECTORY, 'package.json')).files]) {
    cpSync(join(PROJECT_DIRECTORY, name), join(packageDirectory, name), { recursive: true });
  }
  return packageDirectory;
}

test('a config can import defineConfig in a project that does not depend on thrum', async () => {
  const sandbox = await createSandbox();
  const writeConfig = (keys) =>
    writeText(
      join(sandbox.repo, 'thrum.config.ts'),
      `import { defineConfig, type UserConfig } from 'thrum';\nexport default defineConfig(${keys} as UserConfig);`,
    );
  writeConfig('{ maxRunning: 3 }');
  await sandbox.thrum('team');
  expect(JSON.parse(readText(sandbox.home, 'config.json'))).toEqual({ maxRunning: 3 });
  writeConfig('{ maxRuning: 3 }');
  expect((await sandbox.json('team')).error.message).toContain('unknown key "maxRuning"');
});

describe('connect()', () => {
  const fixture = useSharedSandbox((sandbox) =>
    symlinkSync(join(PROJECT_DIRECTORY, 'node_modules'), join(installPackage(sandbox.repo), 'node_modules')),
  );

  /** Runs `source` in a process that must exit by itself, and returns the value that it passed to `printResult`. */
  async function runScript(source) {
    const path = writeText(join(fixture.sandbox.repo, 'script.mjs'), SCRIPT_PRELUDE + source);
    return JSON.parse(await fixture.sandbox.sh(`node ${path}`));
  }

  test('starts a supervisor, calls it, and replays events for a second client', async () => {
    const result = await runScript(`
      const thrum = await connect({ onEvent });
      const { text } = await thrum.call('commitment.add', { text: 'Ship it', owner: 'user' });
      const { url } = await thrum.call('feed');
      const replayedTypes = [];
      const second = await connect({ url, since: events[0].seq, onEvent: ({ type }) => replayedTypes.push(type) });
      const codes = [
        await getErrorCode(second.call('wake', { agent: 'nobody' })),
        await getErrorCode(connect({ url: url + 'x' })),
        await getErrorCode(connect({ url, reconnectTimeoutMs: -1 })),
        await getErrorCode(connect({ url: 'nope' })),
      ];
      await Promise.all([thrum.close(), second.close()]);
      printResult({ text, codes, firstType: events[0].type, replayedTypes });`);
    expect(result).toEqual({
      text: 'Ship it',
      codes: ['unknown_agent', 'no_supervisor', 'usage', 'usage'],
      firstType: 'status',
      replayedTypes: expect.arrayContaining(['commitment.created']),
    });
  });

  test('rejects if the address accepts the connection and never responds', async () => {
    const code = await runScript(`
      const silentServer = createServer((socket) => socket.unref()).listen(0, '127.0.0.1').unref();
      await once(silentServer, 'listening');
      printResult(await getErrorCode(connect({ url: 'ws://127.0.0.1:' + silentServer.address().port })));`);
    expect(code).toBe('no_supervisor');
  });

  test('close() rejects the call in flight and every later call', async () => {
    const codes = await runScript(`
      const { call, close } = await connect();
      const pendingWait = getErrorCode(call('wait', { timeout: '1m' }));
      await close();
      printResult([await pendingWait, await getErrorCode(call('team'))]);`);
    expect(codes).toEqual(['supervisor_gone', 'supervisor_gone']);
  });

  test.each([
    ['cwd', '{}'],
    ['url', "runThrum('feed', '--url')"],
  ])('with %s, delivers each event once and in order across a restart', async (_, addressSource) => {
    const { expectedIds, createdIds, types, seqs, wasClosed } = await runScript(`
      const thrum = await connect({ ...${addressSource}, onEvent, reconnectTimeoutMs: Infinity });
      let wasClosed = false;
      thrum.closed.then(() => (wasClosed = true));
      const expectedIds = [(await thrum.call('commitment.add', { text: 'Before', owner: 'user' })).id];
      runThrum('daemon', 'restart');
      expectedIds.push(addCommitment('While disconnected'));
      // The first call can be written to the old socket, whose close has not been processed yet.
      await getErrorCode(thrum.call('team'));
      expectedIds.push((await thrum.call('commitment.add', { text: 'After', owner: 'user' })).id);
      const [types, seqs] = [events.map(({ type }) => type), events.map(({ seq }) => seq)];
      printResult({ expectedIds, createdIds: listCreatedIds(), types, seqs, wasClosed });
      await thrum.close();`);
    expect(createdIds).toEqual(expectedIds);
    expect(seqs).toEqual(seqs.map((_seq, index) => seqs[0] + index));
    expect(types.lastIndexOf('status')).toBe(0);
    expect(wasClosed).toBe(false);
  });

  test('with cwd, reconnects after the port and the token have changed', async () => {
    const { urls, expectedId, createdIds } = await runScript(`
      const thrum = await connect({ onEvent, reconnectTimeoutMs: Infinity });
      const urls = [(await thrum.call('feed')).url];
      runThrum('daemon', 'stop');
      const otherServer = createServer().listen(new URL(urls[0]).port, '127.0.0.1');
      await once(otherServer, 'listening');
      const expectedId = addCommitment('On another port');
      await getErrorCode(thrum.call('team'));
      urls.push((await thrum.call('feed')).url);
      printResult({ urls, expectedId, createdIds: listCreatedIds() });
      otherServer.close();
      await thrum.close();`);
    const [oldUrl, newUrl] = urls.map((url) => new URL(url));
    expect(newUrl.port).not.toBe(oldUrl.port);
    expect(newUrl.searchParams.get('token')).not.toBe(oldUrl.searchParams.get('token'));
    expect(createdIds).toEqual([expectedId]);
  });

  test('a call in flight when the supervisor is killed rejects, and is not resent', async () => {
    const result = await runScript(`
      const thrum = await connect({ reconnectTimeoutMs: Infinity });
      const { pid } = runThrum('daemon', 'status');
      process.kill(pid, 'SIGSTOP');
      const pendingCall = getErrorCode(thrum.call('commitment.add', { text: 'In flight', owner: 'user' }));
      process.kill(pid, 'SIGKILL');
      const code = await pendingCall;
      const queuedCall = thrum.call('commitment.add', { text: 'Queued', owner: 'user' });
      runThrum('daemon', 'start');
      await queuedCall;
      const texts = (await thrum.call('commitment.list')).commitments.map(({ text }) => text);
      printResult({ code, texts: texts.filter((text) => ['In flight', 'Queued'].includes(text)) });
      await thrum.close();`);
    expect(result).toEqual({ code: 'supervisor_gone', texts: ['Queued'] });
  });

  test('close() ends a client that would retry indefinitely', async () => {
    const code = await runScript(`
      const thrum = await connect({ reconnectTimeoutMs: Infinity });
      runThrum('daemon', 'stop');
      await getErrorCode(thrum.call('team'));
      const queuedCall = getErrorCode(thrum.call('team'));
      await thrum.close();
      printResult(await queuedCall);`);
    expect(code).toBe('supervisor_gone');
  });

  test('by default, closed resolves 10 s after the supervisor stops, and no supervisor is started', async () => {
    const { elapsedMs, code } = await runScript(`
      const thrum = await connect();
      runThrum('daemon', 'stop');
      const startMs = performance.now();
      await thrum.closed;
      printResult({ elapsedMs: performance.now() - startMs, code: await getErrorCode(thrum.call('team')) });`);
    expect(elapsedMs).toBeGreaterThanOrEqual(10_000);
    expect(code).toBe('supervisor_gone');
    expect(await fixture.sandbox.getSupervisorPid()).toBeNull();
  });

  test("closed resolves without a reconnection after the client's own shutdown", async () => {
    const message = await runScript(`
      const thrum = await connect();
      await thrum.call('shutdown');
      await thrum.closed;
      printResult(await thrum.call('team').catch((error) => error.message));`);
    expect(message).toContain('this client shut the supervisor down');
  });

  test("closed resolves when an agent's token expires", async () => {
    await fixture.sandbox.start('api');
    const { stdout: url } = await fixture.sandbox.runAsAgent('api', 'thrum feed --url');
    const message = await runScript(`
      const thrum = await connect({ url: '${url}', reconnectTimeoutMs: Infinity });
      runThrum('tmux', 'kill', 'api');
      await thrum.closed;
      printResult(await thrum.call('team').catch((error) => error.message));`);
    expect(message).toContain('the token has expired');
  });
});

test('the published declarations accept correct use and reject incorrect use', async () => {
  const sandbox = await createSandbox();
  installPackage(sandbox.repo);
  const source = `
    import { type Commitment, connect, defineConfig, type Inputs, type Mail, type Member, type Outputs, ThrumError } from 'thrum';
    export default defineConfig({ team: [{ name: 'lead', permissionMode: 'acceptEdits' }], context: { restartAt: false } });
    const thrum = await connect({ onEvent: (event) => event.type === 'agent.sleep' && event.data.agent_id.length });
    export const members: Member[] = (await thrum.call('team')).members;
    export const messages: Mail[] = (await thrum.call('inbox')).messages;
    export const commitments: Commitment[] = (await thrum.call('commitment.list')).commitments;
    export const isGone = (error: unknown) => error instanceof ThrumError && error.code === 'supervisor_gone';
    await thrum.call('send', { text: 'hello', to: ['@api'] });
    export const statusMembers: Member[] | undefined = (await thrum.call('status')).members;
    export const blockedAgents: string[] = (await thrum.call('status', { line: true })).needs_you;
    export const wokenCount: number = (await thrum.call('wake', { all: true })).agents.length;
    const wakeResult = await thrum.call('wake', { agent: 'api' });
    export const wokenAgent: string = 'idempotency_key' in wakeResult ? '' : wakeResult.agent_id;
    export const idleMember: Member = await thrum.call('wait', { agent: 'api' });
    export const awaitedMessages: Mail[] = (await thrum.call('wait', { timeout: '1m' })).messages;
    type UntypedOperation = { [Name in keyof Inputs]: unknown extends Outputs[Name] ? Name : never }[keyof Inputs];
    export const untypedOperations: Record<UntypedOperation, true> = {};
    // @ts-expect-error
    defineConfig({ worktrees: { cpoy: [] } });
    // @ts-expect-error
    await thrum.call('send');
    // @ts-expect-error
    await thrum.call('agent.set-status', { status: 'tired' });
    // @ts-expect-error
    await thrum.call('taem');
    // @ts-expect-error
    (await thrum.call('agent.runtimes')).runtiems;
    // @ts-expect-error
    export const isTypo = (error: ThrumError) => error.code === 'supervisor_goen';`;
  const sourcePath = writeText(join(sandbox.repo, 'use.mts'), source);
  const compilerPath = join(PROJECT_DIRECTORY, 'node_modules/typescript/bin/tsc');
  const flags = ['--strict', '--noEmit', '--module', 'nodenext', '--lib', 'es2022'];
  const { all, exitCode } = await sandbox.exec(process.execPath, [compilerPath, ...flags, sourcePath]);
  expect([all, exitCode]).toEqual(['', 0]);
});

import { join } from 'node:path';
import { Client } from '@modelcontextprotocol/client';
import { StdioClientTransport } from '@modelcontextprotocol/client/stdio';
import { AjvJsonSchemaValidator } from '@modelcontextprotocol/client/validators/ajv';
import { beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { MCP_TOOLS } from '../../scripts/commands.ts';
import { useSharedSandbox } from '../cli/fixtures.ts';
import { BIN_PATH, buildSnapshotText, type Sandbox } from '../support/index.ts';

const CURRENT_PROTOCOL = '2026-07-28';
const TOOL_NAMES = 'brief commitments inbox memory notify prime send sleep team wait wake'.split(' ');

function validateStructuredContent(toolName, value) {
  const { outputSchema } = MCP_TOOLS.find(({ name }) => name === toolName);
  return new AjvJsonSchemaValidator().getValidator(outputSchema)(value);
}

/** Starts `thrum mcp`. `callTool` returns a tool's text, and checks its `structuredContent`, also for an error. */
async function connectClient(cwd, env, { protocolVersion = CURRENT_PROTOCOL, name = 'test', isShared = false } = {}) {
  const options =
    protocolVersion === CURRENT_PROTOCOL
      ? { versionNegotiation: { mode: { pin: protocolVersion } } }
      : { supportedProtocolVersions: [protocolVersion] };
  const client = new Client({ name, version: '1' }, options);
  await client.connect(new StdioClientTransport({ command: process.execPath, args: [BIN_PATH, 'mcp'], cwd, env }));
  if (!isShared) onTestFinished(() => client.close());
  expect(client.getNegotiatedProtocolVersion()).toBe(protocolVersion);
  const callTool = async (toolName, input = {}, callOptions?) => {
    const result = await client.callTool({ name: toolName, arguments: input }, callOptions);
    const [{ text }] = result.content;
    expect(result.structuredContent.text).toBe(text);
    expect(validateStructuredContent(toolName, result.structuredContent).errorMessage).toBeUndefined();
    return `${result.isError ? 'ERROR ' : ''}${text}`;
  };
  return { client, callTool };
}

// The last test parks the agent, so it must stay last.
describe("in an agent's process", () => {
  const fixture = useSharedSandbox((sandbox) => sandbox.start('api'));
  let sandbox: Sandbox;
  let cwd: string;
  let env: Record<string, string>;
  let client: Client;
  let callTool: (toolName: string, input?: object) => Promise<string>;
  beforeAll(async () => {
    sandbox = fixture.sandbox;
    cwd = join(sandbox.directory, 'trees/api');
    env = { ...sandbox.env, THRUM_LAUNCH_ID: (await sandbox.runAsAgent('api', 'echo $THRUM_LAUNCH_ID')).stdout };
    ({ client, callTool } = await connectClient(cwd, env, { isShared: true }));
    return () => client.close();
  });

  test('the tools are those of the manifest', async () => {
    const { tools } = await client.listTools();
    expect(tools.map(({ name }) => name)).toEqual(TOOL_NAMES);
    expect(tools).toEqual(MCP_TOOLS);
    expect(tools.filter(({ annotations }) => annotations?.readOnlyHint).map(({ name }) => name)).toEqual([
      'brief',
      'team',
    ]);
  });

  test('a tool returns the text of its command', async () => {
    expect(await callTool('prime', { peek: true })).toContain('@api');
    expect(await callTool('brief', { file: 'README.md' })).toMatch(/^(?!ERROR).*README\.md/s);
    expect(await callTool('team')).toMatch(/^api .*running/m);
  });

  test('structuredContent has the value that --json prints', async () => {
    await callTool('commitments', { command: 'add', text: 'Ship it', blocked_on: 'external' });
    const { structuredContent } = await client.callTool({ name: 'commitments', arguments: { command: 'list' } });
    const output = await sandbox.json('commitment list');
    expect(output.commitments).toMatchObject([{ agent: 'api', text: 'Ship it', blockedOn: 'external' }]);
    expect(structuredContent.output).toEqual(output);
  });

  test('a notification is attributed to the agent', async () => {
    await callTool('notify', { text: 'Which region?', kind: 'question' });
    expect((await sandbox.json('attention')).items).toContainEqual(
      expect.objectContaining({ agent_id: 'api', text: 'Which region?' }),
    );
  });

  test('a value that looks like a flag reaches the operation unchanged', async () => {
    const bodies = ['--help', '-', '--', '--json', '--file=x', '-h', 'a=b'];
    for (const text of bodies) await callTool('send', { text, to: ['@operator'] });
    expect((await sandbox.json('inbox')).messages).toMatchObject(bodies.map((body) => ({ from: 'api', body })));
  });

  test.each([
    ['wake', { all: true }, 'forbidden', /\[forbidden\]/],
    ['memory', { command: 'import' }, 'usage', /one of: .*remember.*; got "import"/],
    ['team', { file: 'README.md' }, 'usage', /Unknown input "file"/],
    ['inbox', { unread: 'false' }, 'usage', /unread: expected boolean/],
  ])('%s with %j fails with %s', async (name, input, code, expectedText) => {
    expect(await callTool(name, input)).toMatch(new RegExp(`^ERROR .*${expectedText.source}`));
    const { structuredContent } = await client.callTool({ name, arguments: input });
    expect(structuredContent).toEqual({ text: expect.any(String), error: expect.objectContaining({ code }) });
  });

  test('an operation that is not exposed is a protocol error', async () => {
    await expect(callTool('shutdown')).rejects.toThrow('no tool "shutdown"');
  });

  test("sleep ends the server with the agent, and invalidates the agent's identity", async () => {
    await expect(callTool('sleep', { snapshot: buildSnapshotText() })).rejects.toThrow('Connection closed');
    await expect.poll(() => sandbox.findMember('api')).toMatchObject({ state: 'asleep', parked_by: 'self' });
    expect(await (await connectClient(cwd, env)).callTool('team')).toMatch(/^ERROR .*\[stale_identity\]/);
  });
});

describe("in the operator's process", () => {
  const fixture = useSharedSandbox((sandbox) =>
    sandbox.thrum('quickstart --name solo --role implementer --module all'),
  );

  test.each([
    [CURRENT_PROTOCOL, 'redis', 'The tests need a local Redis.'],
    ['2025-11-25', 'postgres', 'Migrations run against Postgres 17.'],
    ['2024-11-05', 'kafka', 'Kafka topics are created by hand.'],
  ])('a client of protocol %s lists and calls the tools', async (protocolVersion, word, text) => {
    const { client, callTool } = await connectClient(fixture.sandbox.repo, fixture.sandbox.env, { protocolVersion });
    expect((await client.listTools()).tools).toHaveLength(TOOL_NAMES.length);
    await callTool('memory', { command: 'remember', text, reason: 'Lost an hour' });
    expect(await callTool('memory', { command: 'search', words: [word] })).toContain(text);
  });

  test.each([
    ['claude-code', CURRENT_PROTOCOL],
    ['codex-mcp-client', '2025-11-25'],
  ])('%s, which would hide the text from its model, gets no structured output', async (name, protocolVersion) => {
    const { client } = await connectClient(fixture.sandbox.repo, fixture.sandbox.env, { name, protocolVersion });
    expect((await client.listTools()).tools.filter(({ outputSchema }) => outputSchema)).toEqual([]);
    const { content, structuredContent } = await client.callTool({ name: 'team' });
    expect(content).toEqual([{ type: 'text', text: await fixture.sandbox.thrum('team') }]);
    expect(structuredContent).toBeUndefined();
  });

  test('a cancelled wait consumes no mail, and the server restarts a stopped supervisor', async () => {
    const { sandbox } = fixture;
    const { callTool } = await connectClient(sandbox.repo, sandbox.env);
    const controller = new AbortController();
    const pendingWait = callTool('wait', { timeout: '1m' }, { signal: controller.signal });
    await callTool('team');
    controller.abort();
    await expect(pendingWait).rejects.toThrow();
    await callTool('team');
    await sandbox.thrum('send first --to @solo', { cwd: sandbox.directory, env: { THRUM_HOME: sandbox.home } });
    await sandbox.thrum('daemon stop');
    expect(await callTool('inbox', { unread: true, peek: true })).toContain('> first');
    expect(await callTool('wait', { timeout: '5s' })).toContain('> first');
  });
});

test.each(TOOL_NAMES)('the output schema of %s accepts a queued call, and rejects another shape', (toolName) => {
  const output = { status: 'queued', queued: true, machine: 'laptop', idempotency_key: 'abc', message: 'Queued.' };
  expect(validateStructuredContent(toolName, { text: 'Queued.', output }).valid).toBe(true);
  expect(validateStructuredContent(toolName, { text: 'Queued.', output: 42 }).valid).toBe(false);
});

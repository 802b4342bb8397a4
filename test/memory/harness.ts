import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished } from 'vitest';
import { createStyle } from '../../src/framework/command-output.ts';
import { parseInput } from '../../src/framework/inputs.ts';
import { createMemory, memoryConfigSection, memoryDefinition } from '../../src/memory/index.ts';
import { createConfigReader, createCoreDependencies, createManualClock } from '../support/dependencies.ts';

export type Harness = Awaited<ReturnType<typeof createHarness>>;

export const reason = 'test';

/**
 * Constructs the memory module in this process, with a real store and real files. The clock advances by 1 ms before
 * each call, so that writes have distinct times. Every result is validated against its output schema.
 */
export async function createHarness({ root, config = {} } = {}) {
  const clock = createManualClock();
  const core = await createCoreDependencies({ clock, root });
  const sectionsByTitle = new Map();
  const reports = [];
  const memory = createMemory({
    ...core,
    log: { error: ({ err }) => expect.fail(err) },
    config: createConfigReader(memoryConfigSection, config),
    briefing: { addSection: (section) => sectionsByTitle.set(section.title, section) },
    worktrees: { resolveMergeTarget: async () => 'main' },
    agents: { table: new Map(), requireReadable: (_, path) => path, getEnvironment: () => ({}) },
    userMemoryDirectory: join(core.root, 'user-memory'),
    openCommitments: { has: () => false, list: () => [] },
    findClosedCommitment: () => undefined,
  });
  onTestFinished(() => memory.module.stop());

  const invokeOperation = async (caller, name, rawInput = {}) => {
    const operation = memory.module.operations.find((candidate) => [name, `memory.${name}`].includes(candidate.name));
    const call = { caller: { kind: 'operator', cwd: core.root, ...caller }, report: (text) => reports.push(text) };
    const input = parseInput(name, operation.input, rawInput);
    clock.advance(1);
    const output = await operation.run(call, input);
    expect(operation.output().parse(output)).toEqual(output);
    return { output, formatOutput: () => operation.format(output, createStyle(clock.now()), input) };
  };
  const callAs = async (caller, name, input) => (await invokeOperation(caller, name, input)).output;
  const callOperation = (name, input) => callAs({}, name, input);
  const redactText = (text) => text.replaceAll(core.root, '<root>').replace(/\b(m|op|p)-[a-z0-9]{8,10}\b/g, '$1-<id>');
  const readStatus = () => memory.module.statusReaders.get('memory')();
  return {
    ...core,
    memory,
    reports,
    callAs,
    callOperation,
    readStatus,
    noteDirectory: (await callOperation('path')).path,
    callAsAgent: (agentId, name, input) => callAs({ kind: 'agent', agentId }, name, input),
    /** Returns the text output of an operation, with placeholders for the root directory and generated ids. */
    formatCall: async (name, input) => redactText((await invokeOperation({}, name, input)).formatOutput()),
    formatStatus: async () => redactText(memoryDefinition.statusSections[0].format(await readStatus(), createStyle(0))),
    renderSection: async (title, request = {}) =>
      (await sectionsByTitle.get(title).render({ budgetBytes: 10_000, ...request }))?.text,
    addNote: async (text, options = {}) => (await callOperation('remember', { text, reason, ...options })).id,
    searchIds: async (query, filter = {}) =>
      (await callOperation('search', { words: [query], ...filter })).results.map(({ id }) => id),
  };
}

/** Returns the exact bytes of each file in `directory` that is not hidden, by file name. */
export function readFiles(directory) {
  const names = readdirSync(directory).filter((name) => !name.startsWith('.'));
  return Object.fromEntries(names.map((name) => [name, readFileSync(join(directory, name), 'latin1')]));
}

/** Returns the code of the error that `promise` rejects with, or `accepted` if it resolves. */
export function getErrorCode(promise) {
  return promise.then(
    () => 'accepted',
    (error) => error.code ?? error,
  );
}

import { join } from 'node:path';
import { PROJECT_DIRECTORY, readText, writeText } from './sandbox.ts';

/** Starts the agent `api` on custom-runtime.cjs. `readLog(kind)` returns the texts that the runtime has logged. */
export async function startCustomRuntime(sandbox, options = {}, config = {}) {
  sandbox.configure({ ...config, runtimes: { mine: defineCustomRuntime(options) } });
  return startCustomAgent(sandbox, 'api', 'mine');
}

/** Returns the config entry for custom-runtime.cjs with `options`. */
export function defineCustomRuntime(options = {}) {
  return { command: ['node', join(PROJECT_DIRECTORY, 'test/support/custom-runtime.cjs'), JSON.stringify(options)] };
}

/** Starts the agent `name` on `runtimeName`, which the config must define with `defineCustomRuntime`. */
export async function startCustomAgent(sandbox, name, runtimeName) {
  const cwd = await sandbox.start(name, ['--runtime', runtimeName]);
  const readLog = (kind) =>
    readText(cwd, '.thrum/custom.jsonl')
      .split('\n')
      .slice(0, -1)
      .map((line) => JSON.parse(line))
      .flatMap((entry) => (entry.kind === kind ? [entry.text] : []));
  return { cwd, readLog };
}

/** Returns the status of each message that the operator sent, filtered by `recipient` if specified. */
export async function listSentStatuses(sandbox, recipient?) {
  const { messages } = await sandbox.json('sent');
  return messages.filter(({ to }) => recipient === undefined || to === recipient).map(({ status }) => status);
}

/** Stops the supervisor, and calls `edit` to modify the tables of its store. */
export async function editStore(sandbox, edit) {
  await sandbox.thrum('daemon stop');
  const path = join(sandbox.home, 'state.json');
  const state = JSON.parse(readText(path));
  edit(state.tables);
  writeText(path, JSON.stringify(state));
}

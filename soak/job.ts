import { existsSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pollUntil } from '../src/util/async.ts';
import { readTextIfExists } from '../src/util/files.ts';
import { quoteWord } from '../src/util/text.ts';
import { type Harness, parseOutput } from './harness.ts';
import { isAlive } from './processes.ts';
import type { Agent } from './record.ts';

const TIMEOUT_MS = 10_000;

/**
 * Makes `agent` run thrum with the arguments `words` in a model turn, and returns the output if the command succeeded.
 */
export async function callAsAgent<T = object>(harness: Harness, agent: Agent, words: string[]): Promise<T | undefined> {
  const result = await runAsAgent(harness, agent, `thrum ${words.map(quoteWord).join(' ')} --json`);
  const answer = parseOutput<T>(result?.stdout ?? '');
  if (!result || !answer) return undefined;
  harness.record.addCommand([`(${agent.name})`, ...words], answer.error);
  return result.exit === 0 ? answer : undefined;
}

/** Makes the agent run the shell `command`. Returns `undefined` if the agent exits or times out first. */
export async function runAsAgent(
  harness: Harness,
  { name }: Agent,
  command: string,
): Promise<{ exit: number; stdout: string | undefined } | undefined> {
  const runtime = harness.listProcesses('runtime').find(({ agent }) => agent === name);
  if (!runtime) return undefined;
  mkdirSync(join(harness.directory, 'jobs'), { recursive: true });
  const directory = mkdtempSync(join(harness.directory, 'jobs/'));
  const [script, out, exit] = [`${directory}/script`, `${directory}/out`, `${directory}/exit`];
  writeFileSync(script, `(${command}) >${out}; echo $? >${exit}.tmp; mv ${exit}.tmp ${exit}\n`);
  const sent = await harness.thrum(['tmux', 'send', name, `!sh ${script}`]);
  if (sent) await pollUntil(() => existsSync(exit) || !isAlive(runtime.pid), TIMEOUT_MS);
  const status = readTextIfExists(exit);
  const result = status === undefined ? undefined : { exit: Number(status), stdout: readTextIfExists(out) };
  if (!result) harness.record.log({ agent: name, jobNotDone: sent ?? null });
  rmSync(directory, { recursive: true, force: true, maxRetries: 3 });
  return result;
}

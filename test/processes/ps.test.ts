import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { expect, onTestFinished, test, vi } from 'vitest';
import { psReader } from '../../src/processes/ps.ts';
import { generateId } from '../../src/util/ids.ts';

async function startIdleProcess(args = [], env = {}) {
  const child = spawn(process.execPath, ['-e', 'console.log(); process.stdin.resume()', ...args], { env });
  onTestFinished(() => void child.kill('SIGKILL'));
  await once(child.stdout, 'data');
  return child;
}

test('ps reports the parent and a constant start time while a process runs, stops and exits', async () => {
  const child = await startIdleProcess();
  const [info] = psReader.read([child.pid]);
  expect(info).toMatchObject({ pid: child.pid, parent: process.pid, stopped: false });
  expect(Math.abs(Date.parse(`${info.start} UTC`) - Date.now())).toBeLessThan(600_000);

  onTestFinished(() => void vi.unstubAllEnvs());
  vi.stubEnv('TZ', 'Asia/Tokyo').stubEnv('PS_PERSONALITY', 'old').stubEnv('COLUMNS', '10');
  expect(psReader.createLookup()(child.pid)).toEqual(info);

  child.kill('SIGSTOP');
  await expect.poll(() => psReader.read([child.pid])).toEqual([{ ...info, stopped: true }]);
  child.kill('SIGKILL');
  await expect.poll(() => psReader.read([child.pid])).toEqual([]);
});

test('ps finds a marker in a long environment, and ignores one in the arguments', async () => {
  const marker = `MARK=${generateId()}.`;
  const env = { LONG: 'é\n'.repeat(5000), MARK: `${marker.slice(5)}secret` };
  const children = await Promise.all([
    startIdleProcess([], env),
    startIdleProcess([marker], env),
    startIdleProcess([marker]),
    startIdleProcess([], { XMARK: env.MARK }),
  ]);
  const pids = children.map(({ pid }) => pid);
  expect(psReader.withEnvironment(pids, marker)).toEqual(pids.slice(0, 2));
});

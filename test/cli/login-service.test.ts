import { join } from 'node:path';
import { expect, test } from 'vitest';
import { formatLaunchdAgent } from '../../src/client/login-service.ts';
import { createSandbox, isRunning, listChildPids, readText, writeText } from '../support/index.ts';

// macOS's `sh` is bash in POSIX mode.
test("the launchd agent's script runs resume at start and shutdown on SIGTERM", async () => {
  const sandbox = await createSandbox();
  const logPath = writeText(join(sandbox.directory, "it's <a> & b.log"), '');
  const plist = formatLaunchdAgent(['sh', '-c', 'echo "$@" >>"$0"', logPath], {});
  const script = /-c<\/string><string>(.*)<\/string>/.exec(plist)[1].replaceAll('&lt;', '<').replaceAll('&amp;', '&');
  const job = sandbox.exec('bash', ['--posix', '-c', script]);
  await expect.poll(() => readText(logPath)).toBe('resume --all-repos\n');
  const readChildCommand = async () =>
    (await sandbox.sh(`ps -o comm= -p ${listChildPids(job.pid)[0] ?? job.pid} || true`)).trim();
  await expect.poll(readChildCommand).toBe('sleep');
  const [sleepPid] = listChildPids(job.pid);
  job.kill('SIGTERM');
  await job;
  expect(readText(logPath)).toBe('resume --all-repos\nshutdown --all-repos --timeout 35s\n');
  expect(plist).toContain('<key>ExitTimeOut</key><integer>60</integer>');
  await expect.poll(() => isRunning(sleepPid)).toBe(false);
});

test('the launchd agent escapes XML in its command and its variables', () => {
  const plist = formatLaunchdAgent(['/a&b/node'], { PATH: '<x>' });
  expect(plist).toContain("'/a&amp;b/node' shutdown");
  expect(plist).toContain('<key>PATH</key><string>&lt;x></string>');
});

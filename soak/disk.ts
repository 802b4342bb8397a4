import { rmSync, statfsSync, statSync, writeSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { execa } from 'execa';
import { getSystemErrorCode } from '../src/util/errors.ts';
import { openFile } from '../src/util/files.ts';

const NAMESPACE_VARIABLE = 'THRUM_SOAK_IN_NAMESPACE';
const TMPFS_MAGIC = 0x01021994;
const REQUIREMENTS = `The soak fills a tmpfs in a mount namespace of its own, and never a disk of yours.
That needs Linux, util-linux 2.35 or newer, and either root or unprivileged user namespaces.
In a container, add the SYS_ADMIN capability. On macOS, use a Linux virtual machine.`;

/**
 * Re-executes this program in a new mount namespace, and returns its exit code. Returns `undefined` if this process is
 * already in that namespace.
 */
export async function runInOwnNamespace(): Promise<number | undefined> {
  if (process.env[NAMESPACE_VARIABLE]) return undefined;
  const flags = ['--mount', ...(process.getuid?.() === 0 ? [] : ['--map-current-user', '--keep-caps'])];
  const trial = await execa('unshare', [...flags, 'mount', '-t', 'tmpfs', 'trial', '/tmp'], { reject: false });
  if (trial.failed) {
    console.error(`${REQUIREMENTS}\n\n${trial.stderr || trial.shortMessage}`);
    return 2;
  }
  const command = [process.execPath, ...process.execArgv, ...process.argv.slice(1)];
  const inner = execa('unshare', [...flags, ...command], {
    stdio: 'inherit',
    env: { [NAMESPACE_VARIABLE]: '1' },
    reject: false,
  });
  for (const signal of ['SIGINT', 'SIGTERM'] as const)
    process.on(signal, () => process.kill(inner.pid as number, signal));
  return (await inner).exitCode ?? 1;
}

/** Mounts a tmpfs of `megabytes` at `path`, and returns a function that unmounts the tmpfs. */
export async function mountDisk(path: string, megabytes: number): Promise<() => Promise<unknown>> {
  await execa('mount', ['-t', 'tmpfs', '-o', `size=${megabytes}m`, 'thrum-soak', path]);
  return () => execa('umount', ['--lazy', path]);
}

/** Fills the tmpfs at `path` until `freeBytes` remain. A repeated call fills any space that was freed in between. */
export function fillDisk(path: string, freeBytes: number): void {
  const { type, bavail, bsize } = statfsSync(path);
  // `path` must be a mount point. After the soak's tmpfs is unmounted, `path` is on /tmp, which may also be a tmpfs.
  const isMounted = statSync(path).dev !== statSync(dirname(path)).dev;
  if (type !== TMPFS_MAGIC || !isMounted) throw new Error(`${path} is not the soak's tmpfs.`);
  const block = Buffer.alloc(2 ** 20);
  using fillerFile = openFile(join(path, 'ballast'), 'a');
  try {
    for (let left = bavail * bsize - freeBytes; left > 0;) {
      left -= writeSync(fillerFile.descriptor, block, 0, Math.min(left, block.length));
    }
  } catch (error) {
    if (getSystemErrorCode(error) !== 'ENOSPC') throw error;
  }
}

export function releaseDiskSpace(path: string): void {
  rmSync(join(path, 'ballast'), { force: true });
}

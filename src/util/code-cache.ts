import { accessSync, constants, readFileSync, renameSync, rmSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { dirname } from 'node:path';
import { cachedDataVersionTag } from 'node:v8';
import { Script } from 'node:vm';
import { getFileFingerprint } from './files.ts';

/** After this delay, a long-running process has compiled most of the functions that it uses. */
const SAVE_DELAY_MS = 3000;

/**
 * Runs the CommonJS bundle at `path` with a V8 code cache, which is faster than `enableCompileCache`. Write access to
 * the cache allows code execution, so the cache is stored in the bundle's directory, unless that is read-only.
 */
export function runBundle<Exports>(path: string): Exports {
  const cachePath = `${path}.${cachedDataVersionTag()}.cache`;
  // V8 detects a changed source only by its length, so the cache file ends with the fingerprint of the bundle.
  const fingerprint = Buffer.from(`${getFileFingerprint(path)}\n`);
  const cachedData = readCache(cachePath, fingerprint);
  const source = `(function(module,exports,require,__filename,__dirname){${readFileSync(path, 'utf8')}\n})`;
  const script = new Script(source, { filename: path, cachedData });
  if (!cachedData || script.cachedDataRejected) scheduleOnce(() => writeCache(cachePath, fingerprint, script));
  const module = { exports: {} };
  script.runInThisContext()(module, module.exports, createRequire(path), path, dirname(path));
  return module.exports as Exports;
}

function readCache(path: string, fingerprint: Buffer): Buffer | undefined {
  try {
    const bytes = readFileSync(path);
    return fingerprint.equals(bytes.subarray(-fingerprint.length)) ? bytes.subarray(0, -fingerprint.length) : undefined;
  } catch {
    return undefined;
  }
}

function writeCache(path: string, fingerprint: Buffer, script: Script): void {
  const temporaryPath = `${path}.${process.pid}`;
  try {
    accessSync(dirname(path), constants.W_OK);
    try {
      writeFileSync(temporaryPath, Buffer.concat([script.createCachedData(), fingerprint]), {
        mode: 0o644,
        flush: true,
      });
      renameSync(temporaryPath, path);
    } finally {
      rmSync(temporaryPath, { force: true });
    }
  } catch {
    // The cache is optional: the next start compiles the bundle again.
  }
}

/** Calls `task` once: after `SAVE_DELAY_MS`, or at exit if that is earlier. */
function scheduleOnce(task: () => void): void {
  process.once('exit', task);
  setTimeout(() => {
    process.off('exit', task);
    task();
  }, SAVE_DELAY_MS).unref();
}

// Detects directories that a tool can regenerate. A save skips them, and the trash deletes them unless they were
// edited.
import { existsSync, readdirSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { type BytePath, listParentPaths } from '../../util/byte-path.ts';
import { walkDirectory } from '../../util/disk.ts';
import { readTextIfExists } from '../../util/files.ts';
import { MINUTE } from '../../util/time.ts';

const CACHE_TAG_SIGNATURE = 'Signature: 8a477f597d28d172789f06886806bc55';
/** The files that npm, pnpm and Yarn write into `node_modules` at the end of an install. */
const INSTALL_MARKERS = ['.package-lock.json', '.modules.yaml', '.yarn-integrity', '.yarn-state.yml'];
const LOCKFILES = ['package-lock.json', 'npm-shrinkwrap.json', 'pnpm-lock.yaml', 'yarn.lock', 'bun.lock', 'bun.lockb'];
/** The time after a package is unpacked during which a change is attributed to its install scripts. */
const INSTALL_DURATION_MS = 2 * MINUTE;

/** Returns whether `directory` contains installed dependencies or a cache. */
export function isReproducibleDirectory(directory: string): boolean {
  const hasChild = (path: string): boolean => existsSync(join(directory, path));
  const name = basename(directory);
  if (name === 'node_modules') {
    if (INSTALL_MARKERS.some(hasChild) || LOCKFILES.some((file) => existsSync(join(dirname(directory), file))))
      return true;
    const isPackage = (child: string): boolean => /^[.@]/.test(child) || hasChild(`${child}/package.json`);
    return existsSync(join(dirname(directory), 'package.json')) && readdirSync(directory).every(isPackage);
  }
  if (name === '__pycache__' || (hasChild('pyvenv.cfg') && hasChild('bin/python'))) return true;
  return (
    hasChild('CACHEDIR.TAG') && !!readTextIfExists(join(directory, 'CACHEDIR.TAG'))?.startsWith(CACHE_TAG_SIGNATURE)
  );
}

/** Returns whether the reproducible `directory` contains a repository, or a file modified after its installation. */
export async function hasManualChanges(directory: string): Promise<boolean> {
  const isVirtualEnvironment = existsSync(join(directory, 'pyvenv.cfg'));
  const isInstallation = isVirtualEnvironment || basename(directory) === 'node_modules';
  /** By directory, the time at which the files under it were installed. */
  const installTimes = new Map<BytePath, number>();
  const files: { path: BytePath; mtimeMs: number }[] = [];
  let hasRepository = false;
  await walkDirectory(directory, (path, stats) => {
    const { mtimeMs } = stats;
    hasRepository ||= basename(path) === '.git' && stats.isDirectory();
    if (!isInstallation || !stats.isFile()) return !hasRepository && basename(path) !== '__pycache__';
    if (/^pyvenv\.cfg$|\.dist-info\/RECORD$/.test(path) || INSTALL_MARKERS.includes(path)) {
      installTimes.set('', Math.max(mtimeMs, installTimes.get('') ?? 0));
    } else if (!isVirtualEnvironment && basename(path) === 'package.json') installTimes.set(dirname(path), mtimeMs);
    // Dot directories such as `node_modules/.cache` are tool caches and are skipped. `.pnpm` contains packages.
    if (!/^\.(?!pnpm\/)/.test(path)) files.push({ path, mtimeMs });
    return true;
  });
  const isEdited = ({ path, mtimeMs }: (typeof files)[number]): boolean => {
    // pnpm's files are hard links with the times of its store, so only the time of the overall install applies.
    const scopes = path.startsWith('.pnpm/') ? [''] : ['', ...listParentPaths(path)];
    const installedAtMs = scopes.map((scope) => installTimes.get(scope)).findLast((time) => time !== undefined);
    return (
      installedAtMs !== undefined &&
      mtimeMs > Math.min(installedAtMs, installTimes.get('') ?? installedAtMs) + INSTALL_DURATION_MS
    );
  };
  return hasRepository || files.some(isEdited);
}

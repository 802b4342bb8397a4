// npm's `prepare` script. Builds the package for `npm install`, `npm pack` and an install from a git URL.
import './require-node.cjs';
import { execFileSync } from 'node:child_process';
import { existsSync, mkdirSync, realpathSync, unlinkSync } from 'node:fs';
import { join } from 'node:path';

const root = join(import.meta.dirname, '..');
const globalInstallPath = join(process.env.npm_config_global_prefix ?? '/', 'lib/node_modules/thrum');

// For `npm install -g git+…`, npm 11 first runs `npm install` in a temporary clone. That nested command inherits `-g`,
// so it installs no dependencies and replaces thrum's install directory with a symlink to the clone.
// `bundleDependencies` in package.json keeps npm from installing dependencies into the install directory meanwhile.
if (isLinkedTemporaryClone()) {
  unlinkSync(globalInstallPath);
  mkdirSync(globalInstallPath);
  // npm runs this script again when it packs the clone.
} else {
  if (!existsSync(join(root, 'node_modules/esbuild'))) installDependencies();
  await import('./build.mjs');
}

/**
 * Returns whether the global install is a symlink to npm's temporary clone. npm sets `_PACOTE_NO_PREPARE_` only for a
 * git source, which excludes the symlink that `npm install -g .` creates.
 */
function isLinkedTemporaryClone() {
  if (!process.env._PACOTE_NO_PREPARE_ || !existsSync(globalInstallPath)) return false;
  return realpathSync(globalInstallPath) === realpathSync(root);
}

function installDependencies() {
  // These flags override the settings that the calling npm exports to its scripts.
  const overrides = ['--global=false', '--location=project', `--prefix=${root}`, '--no-dry-run', '--include=dev'];
  // The output goes to stderr, because `npm pack` prints the name of the tarball on stdout.
  execFileSync('npm', ['ci', '--ignore-scripts', '--no-audit', '--no-fund', ...overrides], { stdio: ['ignore', 2, 2] });
}

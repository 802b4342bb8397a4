// Installs the dependencies of a fresh clone and builds thrum. This script imports no package, because none is
// installed yet.
import './require-node.cjs';
import { execFileSync, spawnSync } from 'node:child_process';
import { createHash } from 'node:crypto';
import { existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { findChromium } from './chromium.mjs';
import { RELEASE_COMMIT, RELEASE_DIRECTORY } from './release.mjs';

const root = fileURLToPath(new URL('..', import.meta.url));
const PACKAGE_MANAGERS = {
  'apt-get': (name) => [
    ['apt-get', 'update'],
    ['apt-get', 'install', '-y', name],
  ],
  dnf: (name) => [['dnf', 'install', '-y', name]],
  pacman: (name) => [['pacman', '-S', '--noconfirm', name]],
  apk: (name) => [['apk', 'add', name]],
  brew: (name) => [['brew', 'install', name]],
};

installProgram('tmux');
installPackages(root, ['--ignore-scripts', '--include=dev']);
buildPty();
runOrExit(process.execPath, ['scripts/build.mjs']);
if (process.argv.includes('--tests')) {
  if (process.platform === 'linux') installProgram('ps', 'procps');
  for (const program of ['nats-server', 'openssl', 'git-lfs']) installProgram(program);
  if (!findChromium()) installProgram('chromium');
  const tools = join(root, 'test/tools');
  for (const tool of readdirSync(tools)) installPackages(join(tools, tool), []);
  for (const shell of ['bash', 'zsh', 'fish']) installProgram(shell);
  buildRelease();
}

/** Builds the last release from git history, once. If the commit is missing, only the upgrade test fails. */
function buildRelease() {
  if (existsSync(join(RELEASE_DIRECTORY, 'dist/completion.json'))) return;
  const archive = spawnSync('git', ['archive', RELEASE_COMMIT], { cwd: root, maxBuffer: 2 ** 28 });
  if (archive.status !== 0)
    return console.error(`The upgrade test needs commit ${RELEASE_COMMIT}. Run \`git fetch --unshallow\`.`);
  mkdirSync(RELEASE_DIRECTORY, { recursive: true });
  execFileSync('tar', ['-xf', '-'], { cwd: RELEASE_DIRECTORY, input: archive.stdout });
  installPackages(RELEASE_DIRECTORY, ['--ignore-scripts', '--include=dev']);
  runOrExit(process.execPath, ['scripts/build.mjs'], RELEASE_DIRECTORY);
}

function installPackages(directory, flags) {
  const expectedHash = createHash('sha256')
    .update(readFileSync(join(directory, 'package-lock.json')))
    .digest('hex');
  const hashPath = join(directory, 'node_modules/.installed-lock');
  if (existsSync(hashPath) && readFileSync(hashPath, 'utf8') === expectedHash) return;
  runOrExit('npm', ['ci', '--no-audit', '--no-fund', ...flags], directory);
  writeFileSync(hashPath, expectedHash);
}

/** Compiles node-pty if it fails to load. A compilation failure is only a warning, because node-pty is optional. */
function buildPty() {
  const canLoadPty = () => spawnSync(process.execPath, ['-e', 'require("node-pty")'], { cwd: root }).status === 0;
  if (canLoadPty()) return;
  const hasCompiler = ['make', 'c++', 'python3'].every(isOnPath);
  // Unlike `npm rebuild`, `npm run` is not subject to npm 12's install-script policy.
  if (hasCompiler)
    spawnSync('npm', ['run', 'install', '--prefix', 'node_modules/node-pty'], { cwd: root, stdio: 'ignore' });
  if (!canLoadPty()) console.error("node-pty could not be built, so the dashboard's terminal will be read-only.");
}

function installProgram(program, packageName = program) {
  if (isOnPath(program)) return;
  const manager = Object.keys(PACKAGE_MANAGERS).find(isOnPath);
  const sudoPrefix = manager === 'brew' || process.getuid() === 0 ? [] : ['sudo', '-n'];
  const commands = manager ? PACKAGE_MANAGERS[manager](packageName) : [];
  for (const words of commands) {
    const [command, ...args] = [...sudoPrefix, ...words];
    spawnSync(command, args, { stdio: 'ignore', env: { ...process.env, DEBIAN_FRONTEND: 'noninteractive' } });
  }
  if (isOnPath(program)) return;
  const instruction = manager
    ? `: ${[...sudoPrefix.slice(0, 1), ...commands.at(-1)].join(' ')}`
    : ' with your package manager';
  console.error(`thrum needs ${program}. Install it${instruction}`);
  process.exit(1);
}

function isOnPath(program) {
  // Debian puts servers in /usr/sbin, which is not on a user's PATH.
  return `${process.env.PATH}:/usr/sbin`.split(':').some((directory) => existsSync(join(directory, program)));
}

function runOrExit(command, args, cwd = root) {
  const { status } = spawnSync(command, args, { cwd, stdio: ['ignore', 2, 2] });
  if (status !== 0) process.exit(status ?? 1);
}

// Runs the tests. Where `unshare` is permitted, all except the install tests run in a loopback-only network namespace.
import { spawn, spawnSync } from 'node:child_process';
import { once } from 'node:events';

const ENABLE_LOOPBACK_SCRIPT = 'PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && exec "$@"';
const ISOLATION_COMMAND = ['unshare', '--net', '/bin/sh', '-c', ENABLE_LOOPBACK_SCRIPT, '-'];

const filters = process.argv.slice(2);
const buildVitestCommand = (project) => [
  process.execPath,
  'node_modules/vitest/vitest.mjs',
  'run',
  '--project',
  project,
];
const canIsolate = spawnSync(ISOLATION_COMMAND[0], [...ISOLATION_COMMAND.slice(1), 'true']).status === 0;
const offlineCommand = [...(canIsolate ? ISOLATION_COMMAND : []), ...buildVitestCommand('offline*')];
const selectsInstallTests = filters.some((filter) => filter.includes('install.test'));
const commands =
  filters.length === 0
    ? [offlineCommand, buildVitestCommand('install')]
    : [selectsInstallTests ? buildVitestCommand('install') : offlineCommand];

// The projects run concurrently, because the install tests mostly wait for the registry.
const exits = commands.map(([command, ...args]) =>
  once(spawn(command, [...args, ...filters], { stdio: 'inherit' }), 'exit'),
);
process.exitCode = (await Promise.all(exits)).every(([status]) => status === 0) ? 0 : 1;

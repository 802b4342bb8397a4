import { copyFileSync, existsSync, lstatSync, mkdirSync, rmSync, symlinkSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { execa } from 'execa';
import { test } from 'vitest';
import { WebSocket } from 'ws';
import { followSleepCommand, installClaude } from '../support/claude.ts';
import { buildSnapshotText, createSandbox, PROJECT_DIRECTORY, writeText } from '../support/index.ts';

const POLL_OPTIONS = { timeout: 90_000, interval: 300 };

test.concurrent('installed globally from a git URL, thrum runs Claude Code and the browser terminal', async (context) => {
  const { expect, onTestFinished } = context;
  const sandbox = await createSandbox('repo', undefined, onTestFinished);
  const sourceDirectory = await copyProject(sandbox);
  await sandbox.sh('git init -q && git add -A && git commit -qm all', sourceDirectory);
  await installGlobally(sandbox, ['--allow-git=root', `git+file://${sourceDirectory}`], process.env.PATH);
  rmSync(sourceDirectory, { recursive: true });
  expect(lstatSync(join(sandbox.directory, 'prefix/lib/node_modules/thrum')).isDirectory()).toBe(true);

  await runAgentLifecycle(sandbox, context);
  const { checks } = JSON.parse(await sandbox.sh('thrum doctor --json'));
  expect(checks).toContainEqual({ name: 'terminal', ok: true, detail: 'node-pty loads' });
  const terminalUrl = `${(await sandbox.sh('thrum feed --url')).replace('/feed', '/terminal')}&agent=api&keyboard`;
  const terminal = new WebSocket(terminalUrl);
  onTestFinished(() => terminal.terminate());
  await expect.poll(() => sandbox.tmux('list-clients', '-F', '#{session_name}'), POLL_OPTIONS).toBe('api');
  terminal.send('typed-in-the-browser');
  await expect
    .poll(() => sandbox.tmux('capture-pane', '-p', '-t', '=api:'), POLL_OPTIONS)
    .toContain('typed-in-the-browser');
});

test.concurrent('installed globally from a tarball with no compiler, thrum runs Claude Code, and doctor prints the repair command', async (context) => {
  const { expect, onTestFinished } = context;
  const sandbox = await createSandbox('repo', undefined, onTestFinished);
  const sourceDirectory = await copyProject(sandbox);
  symlinkSync(join(PROJECT_DIRECTORY, 'node_modules'), join(sourceDirectory, 'node_modules'));
  const { stdout: tarballName } = await execa('npm', ['pack', '--silent'], { cwd: sourceDirectory });
  sandbox.link('npm');
  await installGlobally(sandbox, [join(sourceDirectory, tarballName.trim())], sandbox.env.PATH);
  rmSync(sourceDirectory, { recursive: true });

  await runAgentLifecycle(sandbox, context);
  // node-pty ships binaries for macOS, so it needs no compiler there.
  expect(await sandbox.sh('thrum doctor')).toMatch(
    process.platform === 'darwin' ? 'node-pty loads' : /^warn +terminal .*`npm install -g --prefix .* node-pty@1`/m,
  );
  const libraryDirectory = join(sandbox.directory, 'prefix/lib');
  const printExports = `node -e "import('thrum').then((exports) => console.log(Object.keys(exports).join()))"`;
  expect(await sandbox.sh(printExports, libraryDirectory)).toBe('ThrumError,connect,defineConfig');
  expect(existsSync(join(libraryDirectory, 'node_modules/thrum/types/generated.d.ts'))).toBe(true);
  expect(JSON.parse(await sandbox.sh('thrum demo --json')).checks).toContain('its briefing holds the whole snapshot');
});

/** Copies the working tree, except the tests and the files that git ignores, and returns the path of the copy. */
async function copyProject(sandbox) {
  const sourceDirectory = join(sandbox.directory, 'source');
  const exclusions = [':!test', ':!bench', ':!soak'];
  const { stdout: files } = await execa('git', ['ls-files', '-co', '--exclude-standard', '--', ...exclusions], {
    cwd: PROJECT_DIRECTORY,
    lines: true,
  });
  for (const file of files.filter((name) => existsSync(join(PROJECT_DIRECTORY, name)))) {
    mkdirSync(dirname(join(sourceDirectory, file)), { recursive: true });
    copyFileSync(join(PROJECT_DIRECTORY, file), join(sourceDirectory, file));
  }
  return sourceDirectory;
}

/** Runs the README's install command with a scratch prefix, and puts that `thrum` on the sandbox's PATH. */
async function installGlobally(sandbox, sourceArguments, searchPath) {
  const prefix = join(sandbox.directory, 'prefix');
  const flags = ['--prefix', prefix, '--no-audit', '--no-fund', '--prefer-offline', '--allow-scripts=node-pty'];
  // npm runs with the user's npm configuration and cache.
  await execa('npm', ['install', '-g', ...flags, ...sourceArguments], {
    cwd: sandbox.directory,
    // node-pty compiles faster without optimization.
    env: { PATH: searchPath, CXXFLAGS: '-O0' },
  });
  rmSync(join(sandbox.env.PATH, 'thrum'));
  sandbox.link('thrum', join(prefix, 'bin/thrum'));
}

/** Spawns the real Claude Code as `api`, sends it a message, puts it to sleep, wakes it, and loads the dashboard. */
async function runAgentLifecycle(sandbox, { expect, onTestFinished }) {
  const snapshot = buildSnapshotText();
  const model = await installClaude(sandbox, (turn) => followSleepCommand(turn, snapshot), {
    whenFinished: onTestFinished,
  });
  const waitForModelInput = (text, startIndex = 0) =>
    expect
      .poll(() => model.turns.slice(startIndex).some(({ userText }) => userText.includes(text)), POLL_OPTIONS)
      .toBe(true);
  writeText(
    join(sandbox.repo, 'thrum.config.ts'),
    "import { defineConfig } from 'thrum'; export default defineConfig({ runtime: 'claude', startTimeout: '2m' });",
  );
  await sandbox.sh('thrum spawn api --prompt "Fix the parser"');
  await waitForModelInput('Fix the parser');
  await sandbox.sh('thrum send "Keep the old URLs" --to api && thrum wait --agent api --until idle');
  await waitForModelInput('> Keep the old URLs');
  expect(JSON.parse(await sandbox.sh('thrum sent --json')).messages).toMatchObject([{ status: 'delivered' }]);
  expect(JSON.parse(await sandbox.sh('thrum sleep api --json'))).toMatchObject({ state: 'asleep', checkpoint: false });
  const turnCount = model.turns.length;
  await sandbox.sh('thrum wake api');
  await waitForModelInput(snapshot, turnCount);

  const page = await fetch(await sandbox.sh('thrum ui --print'));
  const [cookie] = page.headers.get('set-cookie').split(';');
  expect((await fetch(new URL('/assets/app.js', page.url), { headers: { cookie } })).status).toBe(200);
}

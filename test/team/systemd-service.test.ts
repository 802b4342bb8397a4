import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, beforeEach, expect, test } from 'vitest';
import { readText, type Sandbox, writeText } from '../support/index.ts';
import { createSharedSandbox } from './fixtures.ts';

let sandbox: Sandbox;
let unitPath: string;

beforeAll(async () => {
  sandbox = await createSharedSandbox();
  return () => sandbox.destroy();
});

beforeEach(async () => {
  ({ path: unitPath } = await sandbox.json('service install'));
});

test("the unit stops before tmux's pane scopes and within the user manager's 120 s, and can be uninstalled", async () => {
  const dropInPath = join(unitPath, '../tmux-spawn-.scope.d/thrum.conf');
  expect(readText(dropInPath)).toMatch(/^\[Unit\]$.*^Before=thrum\.service$/ms);
  expect(readText(unitPath)).toContain(' shutdown --all-repos --timeout 80s\nTimeoutStopSec=110\n');
  await sandbox.thrum('service uninstall');
  expect([unitPath, dropInPath].filter(existsSync)).toEqual([]);
});

test('doctor warns of a unit that names another Node executable', async () => {
  expect((await sandbox.json('doctor')).checks).toContainEqual({ name: 'service', ok: true, detail: unitPath });
  writeText(unitPath, readText(unitPath).replaceAll(process.execPath, '/opt/node-20/bin/node'));
  expect(await sandbox.thrum('doctor')).toMatch(/^warn +service .*Run `thrum service install`/m);
});

test("the unit's commands park and resume the agents of every repository", async () => {
  const otherRepository = await sandbox.createRepository('other');
  for (const cwd of [sandbox.repo, otherRepository])
    await sandbox.thrum('tmux start --detach --runtime scripted', { cwd });
  const unitText = readText(join(unitPath, '../default.target.wants/thrum.service'));
  expect(unitText).toContain(`Environment="PATH=${sandbox.env.PATH}"`);
  const runDirective = async (key, text = unitText) => {
    const words = new RegExp(`^${key}=-?(.*)`, 'm').exec(text)[1].match(/"(\\.|[^"])*"|\S+/g);
    const [file, ...args] = words.map((word) => (word[0] === '"' ? JSON.parse(word).replaceAll('$$', '$') : word));
    expect(await sandbox.exec(file, args, { cwd: '/', env: { THRUM_SERVICE: '1' } })).toMatchObject({ exitCode: 0 });
  };
  await runDirective('ExecStop');
  expect(await sandbox.listSessions()).toEqual([]);
  await runDirective('ExecStart', unitText.replaceAll(`"${process.execPath}"`, '"/upgraded/away/node"'));
  expect(await sandbox.listSessions()).toEqual(['other', 'repo']);
});

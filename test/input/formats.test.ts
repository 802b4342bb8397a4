// Input that is valid, or nearly valid, in a form that differs from what thrum writes itself.
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { parseNote } from '../../src/memory/notes/parse.ts';
import { reviseState } from '../../src/memory/project/revision.ts';
import { parseSections } from '../../src/snapshots/sections.ts';
import { buildSnapshotText, Sandbox, writeText } from '../support/index.ts';
import { STATE_CHANGE } from './parsers.ts';

const parseNoteYaml = (yaml) =>
  parseNote(Buffer.from(`---\n${yaml}\n---\nText.`), { id: 'n', isGlobal: false, modifiedAtMs: 1 });

describe('with a config whose paths start with ~', () => {
  let sandbox: Sandbox;
  let worktree: string;
  beforeAll(async () => {
    sandbox = new Sandbox();
    await sandbox.createRepository();
    const lines = [
      '\uFEFFV_A=1',
      ' ',
      'V_B= ',
      'V_C = "é # 3"',
      '  # V_OFF=1',
      '\texport  V_D=4\t',
      'Keys',
      "V_E='$5'",
    ];
    writeText(join(sandbox.env.HOME, 'keys.env'), `${lines.join('\r\n')}\rV_F=6\n# V_LAST=1`);
    sandbox.configure({ envFile: '~/keys.env', worktrees: { dir: '~/trees' } });
    await sandbox.thrum('spawn api --runtime scripted --prompt Wait.');
    worktree = join(sandbox.env.HOME, 'trees/api');
  });
  afterAll(() => sandbox.destroy());

  test('the worktree is created under the home directory', async () => {
    expect((await sandbox.runAsAgent('api', 'pwd')).stdout).toBe(worktree);
  });

  test('an agent gets every variable of an envFile with extra spaces, comments and mixed line endings', async () => {
    const { stdout } = await sandbox.runAsAgent('api', 'env | grep ^V_');
    expect(stdout.split('\n').sort()).toEqual(['V_A=1', 'V_B=', 'V_C=é # 3', 'V_D=4', 'V_E=$5', 'V_F=6']);
  });

  test('the error for a snapshot with unnumbered headings states that cause', async () => {
    const input = buildSnapshotText()
      .replace(/^## \d+\./gm, '##')
      .replace('1. Carry on.', 'Carry on.');
    const { error } = await sandbox.json('sleep -', { cwd: worktree, input });
    expect(error.message).toContain('has no numbered section');
  });

  test('the error for a config with another extension states the expected name', async () => {
    rmSync(join(sandbox.repo, 'thrum.config.ts'));
    const path = writeText(join(sandbox.repo, 'thrum.config.js'), 'export default {};');
    onTestFinished(() => rmSync(path));
    expect((await sandbox.json('team')).error.message).toContain('must be named thrum.config.ts');
  });

  test('the error for a config that exports a function states that cause', async () => {
    writeText(join(sandbox.repo, 'thrum.config.ts'), 'export default () => ({});');
    expect((await sandbox.json('team')).error.message).toContain('its default export must be plain data');
  });
});

test('snapshot headings can have full-width digits and spaces', () => {
  expect([...parseSections('＃＃　１．現状\n半分。\n## １０．不明点\nなし。')]).toEqual([
    [1, '半分。'],
    [10, 'なし。'],
  ]);
});

test.each(['2027-01-04', '2027/1/4', '2027.01.04', '2027年1月4日', 'Jan 4, 2027', 'January 4th 2027', '04-Jan-2027'])(
  'as_of: %s is parsed as 4 January 2027',
  (date) => {
    expect(parseNoteYaml(`as_of: ${date}`)).toMatchObject({ asOfMs: Date.UTC(2027, 0, 4), warnings: [] });
  },
);

test.each(['2027-02-30', '01/04/2027', 'Sprint 4 2027'])(
  'as_of: %s gives a warning and the modification time',
  (date) => {
    const warning = `The key "as_of" is "${date}"; expected a date such as 2027-01-04.`;
    expect(parseNoteYaml(`as_of: ${date}`)).toMatchObject({ asOfMs: 1, warnings: [warning] });
  },
);

test('a front matter syntax error includes its line number', () => {
  expect(() => parseNoteYaml('kind: fact\ntitle: Redis: a note')).toThrow(/front matter is invalid.*line 3/);
});

test('an unresolved YAML alias is a front matter error', () => {
  expect(() => parseNoteYaml('title: *Redis')).toThrow('front matter is invalid');
});

test('a project update reports each section that it added, and preserves one with an unrecognized title', () => {
  const userSection = '## Nächste Schritte\n\n- Alt\n';
  const initialText = `# P\n\n${userSection}\n## Recent Sessions（最近）\n`;
  const { text, addedSections } = reviseState(initialText, { ...STATE_CHANGE, healthRows: [] });
  expect(addedSections).toEqual(['Next Steps']);
  expect(text).toContain(userSection);
});

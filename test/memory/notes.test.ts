import { mkdirSync } from 'node:fs';
import { join } from 'node:path';
import { beforeEach, describe, expect, test } from 'vitest';
import { getTimestamp } from '../../src/util/time.ts';
import { readText, writeText } from '../support/sandbox.ts';
import { createHarness, getErrorCode, type Harness, readFiles, reason } from './harness.ts';

let harness: Harness;
beforeEach(async () => {
  harness = await createHarness();
});

const writeNoteFile = (name, content) => writeText(join(harness.noteDirectory, name), content);
const showNote = (id, zoom = 'full') => harness.callOperation('show', { id, zoom });

test('show prints a note at three zoom levels, and accepts its title or a citation', async () => {
  const textsByZoom = { oneline: 'One line.', short: 'A paragraph.', full: 'All\n\nof it.' };
  const { id } = await harness.callOperation('create', { kind: 'session_summary', title: 'Levels', ...textsByZoom });
  for (const [zoom, text] of Object.entries(textsByZoom)) expect((await showNote(id, zoom)).text).toBe(text);
  for (const reference of ['levels', `[mem:${id}]`]) expect((await showNote(reference)).id).toBe(id);
});

describe('revise', () => {
  const INITIAL_TEXT = '---\nas_of: 2020-01-01T00:00:00Z\nscope: shop\nshort: It is 80\n---\nPort 80.\n';
  const INITIAL_DATE = '2020-01-01T00:00:00.000Z';
  const reviseNote = (input) => harness.callOperation('revise', { ref: 'port', reason, ...input });
  let path: string;
  beforeEach(() => {
    path = writeNoteFile('port.md', INITIAL_TEXT);
  });

  test('rejects a claim that equals the current statement', async () => {
    expect(await getErrorCode(reviseNote({ claim: 'Port 80.' }))).toBe('nothing_to_change');
  });

  test('with reinforce, increments the count and keeps the date', async () => {
    await reviseNote({ claim: 'Port 80.', action: 'reinforce' });
    expect(await showNote('port')).toMatchObject({ as_of: INITIAL_DATE, reinforced: 1 });
  });

  test('with conflict, records the claim once and keeps the statement and the date', async () => {
    await reviseNote({ claim: 'Port 81.', action: 'conflict' });
    expect(await getErrorCode(reviseNote({ claim: 'Port 81.', action: 'conflict' }))).toBe('nothing_to_change');
    expect(await harness.formatCall('show', { id: 'port' })).toMatchInlineSnapshot(`
      "[disputed] port (fact, shop, as of 2020-01-01T00:00:00.000Z)

      Port 80.

      Disputed by operator 2027-01-04: Port 81."
    `);
  });

  test('with --dry-run, returns the new file and writes nothing', async () => {
    expect((await reviseNote({ claim: 'Port 82.', dry_run: true })).after).toContain('claim: Port 82.');
    expect(readText(path)).toBe(INITIAL_TEXT);
  });

  test('with supersede, sets the claim and the date, clears the summary and conflicts, and keeps the body', async () => {
    await reviseNote({ claim: 'Port 81.', action: 'conflict' });
    await reviseNote({ claim: 'Port 82.' });
    const as_of = getTimestamp(harness.clock);
    expect(await showNote('port', 'short')).toMatchObject({ text: 'Port 82.', disputed: false, as_of });
    expect(readText(path)).toMatch(/---\nPort 80\.\n$/);
  });
});

test.each([
  ['CRLF and a BOM', '\uFEFF---\r\n# mine\r\nkind: goal\r\ncolour: blue\r\n---\r\n', 'Zebras  \r\nroam.\r\n'],
  ['no front matter', '', '# Zebras\n\n---\nroam'],
  ['empty front matter', '---\n---\n', 'Zebras roam.'],
])('a new file with %s is loaded, and an edit preserves its body and date', async (_, frontMatter, body) => {
  await harness.searchIds('anything');
  const path = writeNoteFile('My note.md', frontMatter + body);
  expect(await harness.searchIds('zebras')).toEqual(['My note']);
  const { as_of } = await showNote('My note');
  await harness.callOperation('retire', { ref: 'My note', reason });
  expect(await showNote('My note')).toMatchObject({ status: 'retired', as_of });
  expect(readText(path).endsWith(`\n${body}`)).toBe(true);
  expect(readText(path).startsWith(frontMatter.slice(0, -5))).toBe(true);
});

test('an edit preserves the source text of the other front matter values', async () => {
  const prefix = '---\ntitle: 007\ncommit: 12e4567\nphone: +4912\ntags: [0x1F, 1.10]\nnever_store: null\nclaim: ~\n';
  const path = writeNoteFile('numbers.md', `${prefix}---\nZebras.\n`);
  await harness.callOperation('revise', { ref: 'numbers', action: 'reinforce', reason });
  expect(readText(path).slice(0, prefix.length)).toBe(prefix);
  expect(await showNote('007')).toMatchObject({ text: 'Zebras.', rule: false, never_store: [] });
});

test('a YAML null is an absent claim, and the text "null" is a claim', async () => {
  writeNoteFile('plain.md', '---\nclaim: null\n---\nLions.');
  expect((await showNote('plain')).text).toBe('Lions.');
  await harness.callOperation('revise', { ref: 'plain', claim: 'null', reason });
  expect((await showNote('plain')).text).toBe('null');
});

describe('status', () => {
  test('reports an edited body that a claim overrides, until the claim is reinforced', async () => {
    const ref = await harness.addNote('Port 80.\nOr so.');
    const path = join(harness.noteDirectory, `${ref}.md`);
    const listProblems = async () => (await harness.readStatus()).problems;
    await harness.callOperation('revise', { ref, claim: 'Port 81.', reason });
    writeText(path, readText(path).replaceAll('\n', '\r\n'));
    expect(await listProblems()).toEqual([]);
    writeText(path, readText(path).replace('Port 80', 'Port 90'));
    expect(await listProblems()).toEqual([{ path, problem: expect.stringContaining('The body was edited') }]);
    await harness.callOperation('revise', { ref, action: 'reinforce', reason });
    expect(await listProblems()).toEqual([]);
  });

  test('reports each invalid file, and the valid notes remain searchable', async () => {
    const id = await harness.addNote('Zebras.');
    writeNoteFile('yaml.md', '---\nkind: [oops\n---\nZebras');
    writeNoteFile('unclosed.md', '---\nkind: fact\nZebras');
    writeNoteFile('latin1.md', Buffer.from('Zebras café', 'latin1'));
    writeNoteFile('typo.md', '---\nstatus: retierd\n---\nLions');
    writeNoteFile('key.md', '---\nnever-store: lions\n---\nLions');
    writeNoteFile('cr.md', '---\rrule: true\r---\rZebras');
    for (const name of ['large.md', 'USER.md']) writeNoteFile(name, 'x'.repeat(4 * 2 ** 20 + 1));
    mkdirSync(join(harness.noteDirectory, 'sub'));
    expect(await harness.searchIds('zebras')).toEqual([id]);
    expect(await getErrorCode(showNote('yaml'))).toBe('bad_note');
    const { problems } = await harness.readStatus();
    const lines = problems.map(({ path, problem }) => `${path.slice(harness.noteDirectory.length + 1)}: ${problem}`);
    expect(lines.sort().join('\n')).toMatchInlineSnapshot(`
      "USER.md: The file has 4194305 bytes; expected at most 4 MB.
      cr.md: The front matter is invalid: lines end in CR; expected LF or CRLF.
      key.md: The key "never-store" is ignored; expected "never_store".
      large.md: The file has 4194305 bytes; expected at most 4 MB.
      latin1.md: The file is not UTF-8 text.
      sub: The path is a directory; expected a file. Subdirectories are not read.
      typo.md: The key "status" is "retierd"; expected one of active, retired, excluded.
      unclosed.md: The front matter is invalid: the file ends inside the block; expected a closing "---" line.
      yaml.md: The front matter is invalid: Flow sequence in block collection must be sufficiently indented and end with a ] (line 3)."
    `);
  });

  test('reports dead links and oversized notes', async () => {
    await harness.addNote('Zebras, see [[Nowhere]], [[USER]] and `[[code]]`.');
    await harness.addNote('f'.repeat(11_000));
    writeNoteFile('rule.md', `---\nas_of: 2020-01-01\nrule: true\n---\n${'r'.repeat(6000)}`);
    writeNoteFile('long.md', 'f'.repeat(12_001));
    expect(await harness.formatStatus()).toMatchInlineSnapshot(`
      "Memory: 4 notes (1 rule)
        m-<id> has a dead link: [[Nowhere]]
        <root>/.git/thrum/memory/notes/long.md has 12001 bytes; expected at most 12000 for a fact
        <root>/.git/thrum/memory/notes/rule.md has 6037 bytes; expected at most 6000 for a rule"
    `);
  });
});

test('backlinks finds links by id and title, ignores code, and lists unreadable files', async () => {
  const { addNote, callOperation } = harness;
  const { id } = await callOperation('create', { kind: 'fact', title: 'The Queue', oneline: 'It is Redis.' });
  const linkingIds = [await addNote(`See [[${id}]].`), await addNote('See [[the queue#Why|this]].')];
  await addNote(`\`\`\`\n[[${id}]]\n\`\`\``);
  const unreadablePath = writeNoteFile('broken.md', `---\n: [\n---\n[[${id}]]`);
  const { backlinks, skipped } = await callOperation('backlinks', { note: id });
  expect(backlinks.map((row) => row.id).sort()).toEqual(linkingIds.sort());
  expect(skipped).toMatchObject([{ path: unreadablePath }]);
});

describe('base files', () => {
  const writeBaseFile = (name, content, options) =>
    harness.callOperation('base-write', { name, content, reason, ...options });
  const appendManualEdit = () =>
    writeNoteFile('USER.md', `${readText(harness.noteDirectory, 'USER.md')}I maintain the parser.`);

  test('are initially blank, with three questions each', async () => {
    const { blank } = await harness.callOperation('onboard');
    expect(blank.map(({ questions }) => questions.length)).toEqual([3, 3, 3, 3, 3]);
  });

  test('can be written repeatedly, under any spelling of their name', async () => {
    await writeBaseFile('tooling', 'npm test');
    await writeBaseFile('TOOLING.md', 'pnpm test');
    expect((await showNote('TOOLING')).text).toBe('pnpm test');
    expect(await getErrorCode(writeBaseFile('../x', 'x'))).toBe('usage');
  });

  test('are blank until they have an answer, whatever their line endings', async () => {
    await writeBaseFile('TOOLING', 'npm test');
    writeNoteFile(
      'BOUNDARIES.md',
      `\uFEFF${readText(harness.noteDirectory, 'BOUNDARIES.md').replaceAll('\n', '\r\n')}`,
    );
    appendManualEdit();
    const { blank } = await harness.callOperation('onboard');
    expect(blank.map(({ name }) => name)).toEqual(['PREFERENCES.md', 'BOUNDARIES.md', 'CRITICAL_FACTS.md']);
  });

  test('need --replace after a manual edit', async () => {
    appendManualEdit();
    expect(await getErrorCode(writeBaseFile('USER', 'x'))).toBe('edited_outside');
    expect(await getErrorCode(writeBaseFile('USER', 'x', { replace: true }))).toBe('accepted');
  });
});

describe('export and import', () => {
  test('copy notes to another clone byte for byte, and overwrite none there', async () => {
    const id = await harness.addNote('Zebras roam.');
    writeNoteFile('crlf.md', '\uFEFFLions\r\n');
    await harness.callOperation('base-write', { name: 'USER', content: 'A maintainer.', reason });
    const { path } = await harness.callOperation('export', { path: '.' });
    const clone = await createHarness();
    expect((await clone.callOperation('import', { path })).imported).toHaveLength(3);
    expect(readFiles(clone.noteDirectory)).toEqual(readFiles(harness.noteDirectory));
    await clone.callOperation('retire', { ref: id, reason });
    expect(await clone.callOperation('import', { path })).toEqual({
      imported: [],
      unchanged: ['USER', 'crlf'],
      kept_local: [id],
    });
  });

  test('import rejects a file name that leaves the directory', async () => {
    const content = JSON.stringify({ thrum_memory: 1, files: [{ file: '../escape.md', text: 'x' }] });
    const path = writeText(join(harness.root, 'export.json'), content);
    expect(await getErrorCode(harness.callOperation('import', { path }))).toBe('bad_import');
  });

  test('export does not overwrite an unrelated file', async () => {
    const path = writeText(join(harness.root, 'mine.txt'), 'mine');
    expect(await getErrorCode(harness.callOperation('export', { path }))).toBe('exists');
  });

  test.each(['', '---\nname: Zoo\nstatus: draft\n---\n', '---\nname: a: b: [\n---\n'])(
    "import adds another tool's Markdown once, with its source (front matter %j)",
    async (frontMatter) => {
      const path = writeText(join(harness.root, 'MEMORY.md'), `${frontMatter}Zebras roam.\n`);
      const [{ id }] = (await harness.callOperation('import', { path })).imported;
      expect(await showNote(id)).toMatchObject({ source: path, text: expect.stringContaining('Zebras roam.') });
      expect((await harness.callOperation('import', { path })).imported).toEqual([]);
    },
  );
});

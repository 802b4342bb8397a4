// The adapters for the items that the memory module owns: notes, team facts and the project state.
import { existsSync, readFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { Lexer } from 'yaml';
import { z } from 'zod';
import { FACT_KINDS, type Fact, getDeniedTerms, getFactKey, isBaseFile } from '../../memory/index.ts';
import { parseFrontMatter, parseNote } from '../../memory/notes/index.ts';
import {
  ensureRealDirectory,
  ensureWorkspaceDirectory,
  getWorkspaceBackupPath,
  WORKSPACE_DIRECTORY_NAME,
} from '../../snapshots/index.ts';
import { ensurePrivateDirectory, getFileFingerprint, resolveRealPath, writeDurably } from '../../util/files.ts';
import { getPackagePath } from '../../util/installation.ts';
import { parseJsonLine } from '../../util/jsonl.ts';
import { decodeText, MAX_TEXT_BYTES } from '../../util/text.ts';
import { HOUR } from '../../util/time.ts';
import type { MirrorContext } from '../context.ts';
import { ConcurrentModificationError, displaceFile, readFileIfExists, retainFile } from '../displaced.ts';
import type { ChangeListener, ParsedContent, ReplicaAdapter } from './adapter.ts';
import { WatchedTree } from './watched-tree.ts';

/** Matches the front matter keys whose values thrum generates, or that list denied terms. */
const GENERATED_KEY_PATTERN = /^(id|kind|scope|status|rule|never_store|as_of|author|claim_over|supersedes|reinforced)$/;
/**
 * Matches the built-in front matter keys whose values are user text. Only the values are checked against deny rules, so
 * that a rule for "source" does not match the key `source`.
 */
const BUILT_IN_KEY_PATTERN = /^(title|oneline|short|claim|source|subject|aliases|conflicts|at|by|says)$/;
/** The project state's item name on every machine, whatever its configured path. */
const PROJECT_STATE_NAME = 'project_state.md';

const factSchema = z.object({
  id: z.string().regex(/^\w{1,40}$/),
  kind: z.enum(FACT_KINDS),
  scope: z.string().min(1).max(300),
  value: z.string().min(1).max(10_000),
  as_of: z.iso.datetime(),
  established_by: z.string().regex(/^[\w:@.-]{1,100}$/),
  recorded_at: z.iso.datetime(),
  reason: z.string().max(2000).nullable(),
  overridden: z.boolean(),
});

/** Returns the adapter for the project's notes and base files. The user's global notes are not mirrored. */
export function createNoteAdapter(context: MirrorContext, handleChange: ChangeListener): ReplicaAdapter {
  const { memory } = context;
  const tree = new WatchedTree(resolveRealPath(memory.noteDirectory), handleChange, (name) =>
    /^[^./][^/]*\.md$/.test(name),
  );
  const extractAnswers = (name: string, content: Buffer): string =>
    memory.extractBaseFileAnswers(name, decodeText(content, 'The note'));
  return {
    ...tree.buildAdapterMethods(),
    readContent: (name) => {
      const content = tree.readFile(name);
      // Each machine creates blank base files, which must not conflict with one that is filled in.
      return content && isBaseFile(name) && extractAnswers(name, content) === '' ? null : content;
    },
    parseContent: (name, content) => {
      if (!isBaseFile(name)) return parseNoteContent(name, content);
      const answers = extractAnswers(name, content);
      if (answers === '') throw new Error(`The base file ${name} has no text apart from its template.`);
      return { texts: [answers] };
    },
    writeContent: async ({ name, content, sourceMachine, isRestore, beforeWrite }) => {
      const origin = isRestore
        ? { actor: 'operator', action: 'restore', reason: `The stashed side from ${sourceMachine}` }
        : { actor: `machine:${sourceMachine}`, action: 'sync', reason: null };
      const path = join(tree.root, name);
      await (await memory.openNotes()).receiveFile(name, content?.toString() ?? null, origin, () => {
        if (content) tree.assertPathAvailable(name);
        // `beforeWrite` returns `null` for a blank template, so the template's bytes are read first. An edit made after
        // this read is then detected as a concurrent write.
        const template = readFileIfExists(path);
        retainFile(context, { kind: 'note', name, path, expected: beforeWrite() ?? template });
      });
      // `receiveFile` does not replace a note that was edited during the write.
      if (!isRestore && readFileIfExists(path)?.toString() !== content?.toString())
        throw new ConcurrentModificationError(`${path} was edited during the write.`);
    },
    rebuildDirectory: (restoreItems) => {
      ensurePrivateDirectory(tree.root);
      restoreItems();
      tree.writeMarker();
    },
    isOverridden: (name, notes) => notes.isNoteOverridden(name),
  };
}

/** Returns the adapter for the current value of each team fact. A fact's history is local to each machine. */
export function createFactAdapter({ memory, clock }: MirrorContext): ReplicaAdapter {
  const { facts } = memory;
  const encodeFact = (fact: Fact): Buffer => Buffer.from(`${JSON.stringify(fact, Object.keys(factSchema.shape), 2)}\n`);
  const decodeFact = (name: string, content: Buffer): Fact => {
    const { data } = factSchema.safeParse(parseJsonLine(content.toString()));
    if (!data || getFactKey(data) !== name || !encodeFact(data).equals(content))
      throw new Error(
        'The content of the team fact is malformed; expected the canonical JSON of a team fact whose key is the item name.',
      );
    // A fact dated in the future would count as fresh, and would win every conflict until that date.
    if (Date.parse(data.as_of) > clock.now() + HOUR)
      throw new Error(`The fact's as_of, ${data.as_of}, is over an hour in the future; expected a past time.`);
    return data;
  };
  return {
    listNames: () => facts.listIds(),
    isValidName: (name) => FACT_KINDS.some((kind) => name.startsWith(`${kind}:`)),
    getFingerprint: (name) => facts.get(name)?.id ?? '',
    readContent: (name) => {
      const fact = facts.get(name);
      return fact ? encodeFact(fact) : null;
    },
    parseContent: (name, content) => {
      const { scope, value, reason, as_of } = decodeFact(name, content);
      return { texts: [scope, value ?? '', reason ?? ''], rank: Math.max(0, Date.parse(as_of)) };
    },
    writeContent: ({ name, content, sourceMachine, beforeWrite }) => {
      beforeWrite();
      memory.applyReplicatedFact(name, content && decodeFact(name, content), `machine:${sourceMachine}`);
    },
    isOverridden: (name) => facts.get(name)?.overridden ?? false,
  };
}

/** Returns the adapter for the project state. It is inactive if git tracks the file or it is among the shared files. */
export function createProjectStateAdapter(context: MirrorContext, handleChange: ChangeListener): ReplicaAdapter {
  const { memory, config, root } = context;
  const getPath = (): string => memory.getProjectStatePath();
  const getFingerprint = (): string => `${config.current.projectState}:${getFileFingerprint(getPath())}`;
  const getRelativePath = (): string => memory.findProjectStateWorkspacePath() ?? '';
  /** The path of the last non-blank version of the project state. */
  const backupPath = join(context.stateDirectory, 'shared-project-state.md');
  const writeBackup = (_name: string, content: Buffer | null): void => {
    if (content) writeDurably(backupPath, content);
    memory.backUpProjectState();
  };
  const replaceState = (expected: Buffer | null, content: Buffer): void => {
    ensureRealDirectory(root, WORKSPACE_DIRECTORY_NAME, dirname(getRelativePath()));
    displaceFile(context, { kind: 'state', name: PROJECT_STATE_NAME, path: getPath(), expected }, content, 0o600);
    writeBackup(PROJECT_STATE_NAME, content);
  };
  let polledFingerprint = '';
  return {
    getPath,
    getFingerprint,
    writeBackup,
    isPermanent: true,
    isShared: () => memory.findProjectStateWorkspacePath()?.startsWith('files/') === false,
    listNames: () => [PROJECT_STATE_NAME],
    isValidName: (name) => name === PROJECT_STATE_NAME,
    readContent: () => {
      const text = memory.readProjectState();
      return text?.trim() ? Buffer.from(text) : null;
    },
    parseContent: (_name, content) => parseProjectState(content),
    writeContent: ({ content, beforeWrite }) => {
      // `beforeWrite` returns `null` for a blank file, so the file's bytes are read first. An edit made after this read
      // is then detected as a concurrent write.
      const blankContent = readFileIfExists(getPath());
      const expected = beforeWrite() ?? blankContent;
      if (content) replaceState(expected, content);
    },
    pollChanges: () => {
      const fingerprint = getFingerprint();
      if (fingerprint !== polledFingerprint) handleChange();
      polledFingerprint = fingerprint;
    },
    isIntact: () => existsSync(join(root, WORKSPACE_DIRECTORY_NAME, 'redirect')),
    rebuildDirectory: () => void ensureWorkspaceDirectory(context, root),
    readBackup: () => readFileIfExists(backupPath) ?? undefined,
    restoreBackup: () => {
      const isBlank = (content: Buffer | null): boolean => !content?.toString().trim();
      const expected = readFileIfExists(getPath());
      // The workspace backup is newer than `backupPath`, but becomes blank when the project state file is blanked.
      const backups = [getWorkspaceBackupPath(context, getRelativePath()), backupPath].map(readFileIfExists);
      const content = backups.find((backup) => !isBlank(backup));
      if (content && isBlank(expected)) replaceState(expected, content);
    },
    isOverridden: (_name, notes) => notes.isProjectStateOverridden(),
  };
}

function parseProjectState(content: Buffer): ParsedContent {
  if (content.length > MAX_TEXT_BYTES)
    throw new Error(`The project state has ${content.length} bytes; the limit is 1 MB.`);
  const text = decodeText(content, 'The project state');
  if (text.trim() === '') throw new Error('The project state is blank; expected text.');
  // The template's lines are omitted, so that a deny rule for "health" does not match the heading Architecture Health.
  const normalizeLine = (line: string): string => line.replace(/^#+/, '').trim().toLowerCase();
  const template = readFileSync(getPackagePath('templates', PROJECT_STATE_NAME), 'utf8');
  const templateLines = new Set(template.split('\n').map(normalizeLine));
  return { texts: text.split('\n').filter((line) => !templateLines.has(normalizeLine(line))) };
}

function parseNoteContent(name: string, content: Buffer): ParsedContent {
  const text = decodeText(content, 'The note');
  const note = parseNote(content, { id: name.slice(0, -3), isGlobal: false, modifiedAtMs: 0 });
  const deniedTerms = getDeniedTerms(note);
  // The rank makes the deny rule with more terms win a conflict.
  return {
    texts: [note.id, note.body, ...extractFrontMatterText(text)],
    exemptTerms: deniedTerms,
    rank: deniedTerms.length,
  };
}

/** Returns the keys, values and comments of the front matter, without those that thrum generates. */
function extractFrontMatterText(text: string): string[] {
  const { fields, body } = parseFrontMatter(text);
  const comments = [...new Lexer().lex(text.slice(0, text.length - body.length))].filter((token) => token[0] === '#');
  const fieldTexts = Object.entries(fields).flatMap(([key, value]) =>
    GENERATED_KEY_PATTERN.test(key) && [value].flat().every((element) => typeof element === 'string')
      ? []
      : collectStrings({ [key]: value }, new Set()),
  );
  return [...fieldTexts, ...comments];
}

/** Returns the user-defined keys and the strings in `value`. `visited` ends the cycles that YAML aliases can form. */
function collectStrings(value: unknown, visited: Set<unknown>): string[] {
  if (typeof value === 'string') return [value];
  if (visited.has(value)) return [];
  visited.add(value);
  if (Array.isArray(value)) return value.flatMap((element) => collectStrings(element, visited));
  return Object.entries(value ?? {}).flatMap(([key, child]) => [
    ...(GENERATED_KEY_PATTERN.test(key) || BUILT_IN_KEY_PATTERN.test(key) ? [] : [key]),
    ...collectStrings(child, visited),
  ]);
}

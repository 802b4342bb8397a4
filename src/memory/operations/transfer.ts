// The `memory export` and `memory import` operations, which copy notes between clones or from other tools.
import { readdirSync, readFileSync, statSync } from 'node:fs';
import { dirname, join, resolve } from 'node:path';
import { z } from 'zod';
import { type Call, requireAccess } from '../../framework/call.ts';
import { defineOperation, type Operation } from '../../framework/operation.ts';
import { ThrumError } from '../../util/errors.ts';
import { readTextIfExists, statIfExists, writeDurably } from '../../util/files.ts';
import { decodeText, formatCount, formatList, formatSingleLine, MAX_TEXT_BYTES } from '../../util/text.ts';
import type { MemoryContext } from '../context.ts';
import type { ImportedFile } from '../notes/import.ts';
import { defineShortText, overrideSchema, reasonSchema, writeResultSchema } from '../schemas.ts';
import { formatWriteResult, reportUnreadableFiles } from './format.ts';

const MAX_EXPORT_BYTES = 200 * 2 ** 20;
const EXPORT_FILE_NAME = 'thrum-memory.json';
const EXPORT_PREFIX_PATTERN = /^\s*\{\s*"thrum_memory"/;

export const transferOperations: readonly Operation<MemoryContext>[] = [
  defineOperation({
    name: 'memory.export',
    group: 'memory',
    summary: "Export the project's notes and base files as one JSON file, for another clone",
    example: 'thrum memory export notes.json',
    access: 'any',
    input: z.object({ path: defineShortText('the output file or directory; by default stdout', 4096).optional() }),
    positionals: ['path'],
    output: () =>
      z.union([
        z.object({
          thrum_memory: z.number(),
          files: z.array(z.object({ file: z.string(), text: z.string().nullable() })),
        }),
        z.object({ path: z.string(), exported: z.number() }),
      ]),
    run: async ({ noteLoader, baseFiles }: MemoryContext, call, input) => {
      const library = await noteLoader.openLibrary();
      const repository = library.projectRepository;
      reportUnreadableFiles(call, library);
      const filledBaseFiles = baseFiles.readFiles().flatMap(({ name, answers }) => (answers === '' ? [] : name));
      const fileNames = [...filledBaseFiles, ...repository.directory.notesByFile.keys()].sort();
      const bundle = { thrum_memory: 1, files: fileNames.map((file) => ({ file, text: repository.readFile(file) })) };
      if (input.path === undefined) return bundle;
      requireAccess(call, 'operator', 'Exporting to a file');
      const path = resolveExportPath(resolve(call.caller.cwd, input.path));
      writeDurably(path, `${JSON.stringify(bundle, null, 1)}\n`);
      return { path, exported: fileNames.length };
    },
    format: (output) =>
      'path' in output
        ? `Wrote ${formatCount(output.exported, 'file')} to ${output.path}.`
        : JSON.stringify(output, null, 1),
  }),
  defineOperation({
    name: 'memory.import',
    group: 'memory',
    summary: "Import an export, or another tool's Markdown",
    example: 'thrum memory import notes.json',
    access: 'any',
    input: z.object({
      path: defineShortText('an export, a Markdown file, or a directory of such files', 4096),
      reason: reasonSchema.optional(),
      override: overrideSchema,
    }),
    positionals: ['path'],
    output: () =>
      z.object({
        imported: z.array(writeResultSchema),
        unchanged: z.array(z.string()),
        kept_local: z.array(z.string()),
      }),
    run: async (context: MemoryContext, call, { path, reason, override }) => {
      const files = readImportPath(context, call, resolve(call.caller.cwd, path));
      const [{ writer }, scope] = await Promise.all([context.noteLoader.openLibrary(), context.getProjectName()]);
      return writer.importFiles(call, files, scope, { action: 'import', reason, override });
    },
    format: ({ imported, unchanged, kept_local }) => {
      const lines = [
        imported.length === 1 && imported[0]
          ? formatWriteResult('Imported', imported[0])
          : `Imported ${formatCount(imported.length, 'note')}.`,
        unchanged.length > 0 && `Already present: ${unchanged.length}.`,
        kept_local.length > 0 &&
          `Not overwritten, because the local version differs: ${formatSingleLine(formatList(kept_local), 1000)}.`,
      ];
      return lines.filter(Boolean).join('\n');
    },
  }),
];

/** Returns the file to write for `requestedPath`. Throws if that would overwrite anything except an earlier export. */
function resolveExportPath(requestedPath: string): string {
  const path = statIfExists(requestedPath)?.isDirectory() ? join(requestedPath, EXPORT_FILE_NAME) : requestedPath;
  const stats = statIfExists(path);
  if (stats && !(stats.isFile() && (stats.size === 0 || isExportFile(path)))) {
    throw new ThrumError(
      'exists',
      `The output path ${path} exists and is not an export; expected a new path or an earlier export.`,
      'Pass another path.',
    );
  }
  if (statIfExists(dirname(path))) return path;
  throw new ThrumError('not_found', `The output directory ${dirname(path)} does not exist.`, 'Create it, and retry.');
}

function isExportFile(path: string): boolean {
  return EXPORT_PREFIX_PATTERN.test(readTextIfExists(path) ?? '');
}

/** Reads the file at `path`, or the export and the Markdown files directly in the directory at `path`. */
function readImportPath({ agents }: MemoryContext, call: Call, path: string): ImportedFile[] {
  const stats = statIfExists(agents.requireReadable(call, path));
  if (!stats)
    throw new ThrumError('not_found', `The import path ${path} does not exist.`, 'Check the path, and retry.');
  const isImportable = (name: string): boolean => name === EXPORT_FILE_NAME || /^[^.].*\.(md|markdown)$/i.test(name);
  const sources = stats.isDirectory()
    ? readdirSync(path).flatMap((name) => (isImportable(name) ? join(path, name) : []))
    : [path];
  const files = sources.flatMap((source) => readImportFile(agents.requireReadable(call, source), source));
  if (files.length > 0 || (stats.isFile() && isExportFile(path))) return files;
  throw new ThrumError(
    'empty',
    `The import path ${path} has no content; expected Markdown or an export.`,
    'Check the path, and retry.',
  );
}

/** Reads the file at `realPath`. `source` is the path that the caller specified, before symlinks are resolved. */
function readImportFile(realPath: string, source: string): ImportedFile[] {
  const createImportError = (problem: string): ThrumError =>
    new ThrumError('bad_import', `${source} ${problem}.`, 'Nothing was imported.');
  const stats = statSync(realPath);
  if (!stats.isFile()) throw createImportError('is a directory or a special file; expected a regular file');
  if (stats.size > MAX_EXPORT_BYTES) throw createImportError(`has ${stats.size} bytes; expected at most 200 MB`);
  const text = decodeText(readFileSync(realPath), source);
  if (!EXPORT_PREFIX_PATTERN.test(text)) {
    if (stats.size > MAX_TEXT_BYTES)
      throw createImportError(`has ${stats.size} bytes; expected at most 1 MB for a note`);
    return text.trim() === '' ? [] : [{ source, text }];
  }
  const entrySchema = z.object({ file: z.string().regex(/^[^./\0][^/\0]{0,250}\.md$/), text: z.string() });
  try {
    const { files } = z.object({ thrum_memory: z.literal(1), files: z.array(entrySchema) }).parse(JSON.parse(text));
    return [...new Map(files.map((entry) => [entry.file, entry])).values()];
  } catch {
    throw createImportError('is corrupt or from a newer thrum; expected an export with format version 1');
  }
}

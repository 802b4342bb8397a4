// Base files are the five Markdown files that onboarding fills. They are stored in the same directory as the project's
// notes.
import { existsSync, readFileSync, type Stats } from 'node:fs';
import { join } from 'node:path';
import { getErrorMessage, ThrumError } from '../util/errors.ts';
import { ensurePrivateDirectory, replaceFile, statIfExists } from '../util/files.ts';
import { getPackagePath } from '../util/installation.ts';
import { memoizeByKey } from '../util/memoize.ts';
import { decodeText } from '../util/text.ts';
import { normalizeReference, TOMBSTONE } from './note.ts';
import type { FileProblem } from './schemas.ts';

export const BASE_FILE_NAMES: readonly string[] = [
  'USER.md',
  'PREFERENCES.md',
  'BOUNDARIES.md',
  'CRITICAL_FACTS.md',
  'TOOLING.md',
];
export const MAX_NOTE_BYTES = 4 * 2 ** 20;

export interface BaseFile {
  name: string;
  path: string;
  byteCount: number;
  modifiedAtMs: number;
  /** The lines that are not in the template. Empty if the file is blank, missing or unreadable. */
  answers: string;
  readError?: string;
}

export class BaseFiles {
  readonly directory: string;
  readonly #readTemplate = memoizeByKey((name) => readFileSync(getPackagePath('templates', 'memory', name), 'utf8'));

  constructor(directory: string) {
    this.directory = directory;
  }

  readFiles(): BaseFile[] {
    return BASE_FILE_NAMES.map((name) => this.readFile(name));
  }

  readFile(name: string): BaseFile {
    const blankFile = { name, path: join(this.directory, name), byteCount: 0, modifiedAtMs: 0, answers: '' };
    try {
      const stats = statIfExists(blankFile.path);
      if (!stats) return blankFile;
      const text = decodeText(readNoteFile(blankFile.path, stats), 'The file');
      const answers = text === TOMBSTONE ? '' : this.extractAnswers(name, text);
      return { ...blankFile, byteCount: stats.size, modifiedAtMs: Math.floor(stats.mtimeMs), answers };
    } catch (error) {
      return { ...blankFile, readError: getErrorMessage(error) };
    }
  }

  /** Like `readFile`, but throws `bad_note` if the file exists and cannot be read. */
  requireReadableFile(name: string): BaseFile {
    const file = this.readFile(name);
    if (!file.readError) return file;
    throw new ThrumError('bad_note', `Cannot read ${file.path}. ${file.readError}`, 'Correct the file in an editor.');
  }

  /** Creates each missing base file from its template. */
  createMissingFiles(): void {
    for (const name of BASE_FILE_NAMES) {
      if (existsSync(join(this.directory, name))) continue;
      replaceFile(join(ensurePrivateDirectory(this.directory), name), this.#readTemplate(name));
    }
  }

  listQuestions(name: string): string[] {
    return Array.from(this.#readTemplate(name).matchAll(/^- (.*)$/gm), ([, question = '']) => question);
  }

  /**
   * Returns the lines of `text` that are not in the template of `name`, including lines between the template's
   * questions.
   */
  extractAnswers(name: string, text: string): string {
    const templateLines = new Set(this.#readTemplate(name).split('\n').filter(Boolean));
    const answerLines = text.split(/\r\n?|\n/).filter((line) => !templateLines.has(line.trim()));
    return answerLines.join('\n').trim();
  }
}

/** Returns the path and the read error of each of `files` that is unreadable. */
export function listReadErrors(files: readonly BaseFile[]): FileProblem[] {
  return files.flatMap(({ path, readError }) => (readError ? { path, problem: readError } : []));
}

export function isBaseFile(name: string): boolean {
  return BASE_FILE_NAMES.includes(name);
}

/** Returns the base file name that matches `reference`, such as `tooling`, `TOOLING.md` or `critical-facts`. */
export function findBaseFileName(reference: string): string | undefined {
  const expectedName = normalizeReference(reference).replaceAll('-', '_');
  return BASE_FILE_NAMES.find((name) => normalizeReference(name) === expectedName);
}

/** Reads the note or base file at `path`. Throws if `stats` shows that the file is too large or not a regular file. */
export function readNoteFile(path: string, stats: Stats): Buffer {
  if (!stats.isFile()) throw new Error('The path is a symlink or a special file; expected a regular file.');
  if (stats.size > MAX_NOTE_BYTES) throw new Error(`The file has ${stats.size} bytes; expected at most 4 MB.`);
  return readFileSync(path);
}

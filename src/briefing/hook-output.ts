// Briefings that reach a running conversation as the output of a runtime's hook.
import { basename, dirname, join, relative, resolve } from 'node:path';
import { isInside, resolveRealPath } from '../util/files.ts';
import { SECOND } from '../util/time.ts';
import { type BriefingRenderer, createPlaceholder, joinSections } from './renderer.ts';
import type { BriefingScope } from './section.ts';

/** For a runtime that limits the output of a hook: `chunkCount` hooks each print at most `chunkLength` characters. */
export interface HookOutputLimit {
  chunkLength: number;
  chunkCount: number;
}

export interface HookBriefings<Subject> {
  /** Returns the briefing for `scope` as one text, and marks it as delivered. */
  buildHookBriefing(scope: BriefingScope<Subject>): Promise<string>;
  /**
   * Returns chunk `index` of the briefing for `scope`, or `undefined` if there are fewer chunks. The hooks of one event
   * run concurrently and share one rendering. A repeated `index` for the same `readerId` starts a new rendering.
   */
  getHookChunk(
    scope: BriefingScope<Subject>,
    chunk: { readerId: string; index: number; limit: HookOutputLimit },
  ): Promise<string | undefined>;
  /** Returns the `edit` briefing for those of `files` that `conversationId` has not been briefed on, if any. */
  buildEditBriefing(
    target: { agent: Subject | undefined; checkout: string },
    conversationId: string,
    files: readonly string[],
  ): Promise<string | undefined>;
  /** Makes `buildEditBriefing` cover every file again, after `conversationId` has lost its context. */
  clearEditHistory(conversationId: string): void;
}

interface ChunkedBriefing {
  chunks: Promise<string[]>;
  requestedIndexes: Set<number>;
}

/** thrum's own files, such as snapshots, get no `edit` briefing. */
const WORKSPACE_PREFIX = '.thrum/';
const MAX_CONVERSATION_COUNT = 500;
/** The hooks of one event all run within this time. */
const CHUNK_RETENTION_MS = 15 * SECOND;
/** The minimum length of a chunk that is split at a newline, as a fraction of `chunkLength`. */
const MIN_CHUNK_FILL_RATIO = 0.8;
const OVERFLOW_NOTICE = 'This is too long for a hook. Run `thrum prime` now, and read all of it.';

export function createHookBriefings<Subject>(renderer: BriefingRenderer<Subject>): HookBriefings<Subject> {
  const chunkedBriefings = new Map<string, ChunkedBriefing>();
  // Not stored: after a supervisor restart, a conversation is briefed on a file a second time.
  const briefedFilesByConversation = new Map<string, Set<string>>();

  /**
   * Replaces the longest sections with a notice until the text fits `maxLength`. A replaced section is not marked as
   * delivered.
   */
  const buildBriefing = async (scope: BriefingScope<Subject>, maxLength: number): Promise<string> => {
    const sections = await renderer.renderSections(scope);
    for (const rendered of sections.toSorted((a, b) => b.text.length - a.text.length)) {
      if (joinSections(sections).length <= maxLength) break;
      sections[sections.indexOf(rendered)] = createPlaceholder(rendered.section, OVERFLOW_NOTICE);
    }
    renderer.markDelivered(sections);
    return joinSections(sections);
  };

  const startChunkedBriefing = (
    scope: BriefingScope<Subject>,
    readerId: string,
    { chunkLength, chunkCount }: HookOutputLimit,
  ): ChunkedBriefing => {
    const maxLength = chunkCount * chunkLength * MIN_CHUNK_FILL_RATIO;
    const briefing: ChunkedBriefing = {
      chunks: buildBriefing(scope, maxLength).then((text) => splitIntoChunks(text, chunkLength)),
      requestedIndexes: new Set(),
    };
    chunkedBriefings.set(readerId, briefing);
    setTimeout(() => {
      if (chunkedBriefings.get(readerId) === briefing) chunkedBriefings.delete(readerId);
    }, CHUNK_RETENTION_MS).unref();
    return briefing;
  };

  return {
    buildHookBriefing: (scope) => buildBriefing(scope, Number.POSITIVE_INFINITY),
    getHookChunk: async (scope, { readerId, index, limit }) => {
      const current = chunkedBriefings.get(readerId);
      const briefing =
        current && !current.requestedIndexes.has(index) ? current : startChunkedBriefing(scope, readerId, limit);
      briefing.requestedIndexes.add(index);
      return (await briefing.chunks)[index];
    },
    buildEditBriefing: async ({ agent, checkout }, conversationId, editedFiles) => {
      const briefedFiles = briefedFilesByConversation.getOrInsert(conversationId, new Set());
      if (briefedFilesByConversation.size > MAX_CONVERSATION_COUNT) {
        briefedFilesByConversation.delete(briefedFilesByConversation.keys().next().value as string);
      }
      const paths = new Set(editedFiles.flatMap((file) => findRelativePath(checkout, checkout, file) ?? []));
      const files = [...paths].filter((path) => !briefedFiles.has(path) && !path.startsWith(WORKSPACE_PREFIX));
      if (files.length === 0) return undefined;
      // Recorded before rendering, because a runtime can run several edits of one file concurrently.
      for (const file of files) briefedFiles.add(file);
      const sections = await renderer.renderSections({ agent, checkout, trigger: 'edit', files, peek: false });
      if (sections.some(({ isMissing }) => isMissing)) for (const file of files) briefedFiles.delete(file);
      renderer.markDelivered(sections);
      return joinSections(sections) || undefined;
    },
    clearEditHistory: (conversationId) => void briefedFilesByConversation.delete(conversationId),
  };
}

/**
 * Resolves `file` against `cwd`, and returns it relative to `checkout`, or `undefined` if it is outside `checkout`.
 * The file need not exist.
 */
export function findRelativePath(checkout: string, cwd: string, file: string): string | undefined {
  const path = resolve(cwd, file);
  const realPath = join(resolveRealPath(dirname(path)), basename(path));
  return isInside(realPath, checkout) && realPath !== checkout ? relative(checkout, realPath) : undefined;
}

/** Splits `text` into chunks of at most `maxLength`, at line ends if possible and never inside a surrogate pair. */
function splitIntoChunks(text: string, maxLength: number): string[] {
  const chunks: string[] = [];
  for (let start = 0; start < text.length; start += (chunks.at(-1) as string).length) {
    const chunk = text.slice(start, start + maxLength);
    const lineEnd = chunk.length < maxLength ? -1 : chunk.lastIndexOf('\n');
    const endsAtLine = lineEnd > maxLength * MIN_CHUNK_FILL_RATIO;
    chunks.push(endsAtLine ? chunk.slice(0, lineEnd) : chunk.replace(/(?<=.)[\uD800-\uDBFF]$/, ''));
  }
  return chunks;
}

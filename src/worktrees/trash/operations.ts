import { readdirSync } from 'node:fs';
import { z } from 'zod';
import type { Call } from '../../framework/call.ts';
import { defineFlag } from '../../framework/inputs.ts';
import { defineOperation } from '../../framework/operation.ts';
import { findAdminDirectory } from '../../git/repository.ts';
import { ensureWorkspaceDirectory } from '../../snapshots/index.ts';
import { formatByteCount, measureDiskUsage } from '../../util/disk.ts';
import { ignoreMissingFile } from '../../util/errors.ts';
import { findUnusedName } from '../../util/ids.ts';
import { formatTable } from '../../util/table.ts';
import { formatCount, formatSingleLine } from '../../util/text.ts';
import { recoverWorktree, type WorktreesContext } from '../context.ts';
import { rebuildWorktree } from '../rebuild.ts';
import {
  deleteEntry,
  findLinkedAgentId,
  getEntryCheckout,
  listEntryDirectories,
  RETENTION_DAYS,
  requireEntry,
  type TrashEntry,
  updateWorkRecord,
} from './entries.ts';
import { hasOnlyCopy, maintainTrash } from './maintenance.ts';
import { isRestoreInProgress, restoreFiles, restoreWorktree } from './restore.ts';

const trashEntryViewSchema = z
  .object({
    id: z.string(),
    agent_id: z.string().nullable(),
    kind: z.enum(['worktree', 'files']),
    path: z.string().describe('the original path'),
    trash_path: z.string().describe('the directory that now contains the files'),
    bytes: z.int(),
    trashed_at: z.string(),
    expires_at: z.string().nullable().describe('null if the entry has the only copy of a commit or of unsaved work'),
  })
  .meta({ id: 'TrashEntry' });

type TrashEntryView = z.output<typeof trashEntryViewSchema>;

const MAX_PRINTED_PATH_LENGTH = 1000;

export const trashOperations = [
  defineOperation({
    name: 'trash.list',
    group: 'maintain',
    summary: 'List the worktrees and files that thrum has removed or replaced',
    example: 'thrum trash list',
    access: 'any',
    input: z.object({}),
    output: () => z.object({ entries: z.array(trashEntryViewSchema) }),
    run: async (context: WorktreesContext) => {
      await maintainTrash(context);
      const entries = context.trashTable.list().sort((a, b) => b.trashedAt.localeCompare(a.trashedAt));
      return { entries: await Promise.all(entries.map((entry) => buildEntryView(context, entry))) };
    },
    format: ({ entries }) => {
      if (entries.length === 0) return 'The trash is empty.';
      const rows = entries.map(({ id, agent_id, bytes, expires_at, path, kind }) => [
        id,
        agent_id ?? '-',
        formatByteCount(bytes),
        expires_at?.slice(0, 10) ?? 'never',
        `${kind === 'files' ? 'files in ' : ''}${formatSingleLine(path, MAX_PRINTED_PATH_LENGTH)}`,
      ]);
      const footer = `Entries expire after ${RETENTION_DAYS} days, except those that have the only copy of a commit or of unsaved work.`;
      return `${formatTable([['ID', 'AGENT', 'SIZE', 'EXPIRES', 'PATH'], ...rows])}\n${footer}`;
    },
  }),

  defineOperation({
    name: 'trash.restore',
    group: 'maintain',
    summary: 'Restore a worktree or files from the trash without overwriting any file',
    example: 'thrum trash restore t-4k2m9x7q',
    access: 'coordinator',
    input: z.object({ id: z.string().min(1).describe('the entry id, from `thrum trash list`') }),
    positionals: ['id'],
    output: () =>
      z.object({
        id: z.string(),
        path: z.string(),
        branch: z.string().nullable(),
        replaced_id: z
          .string()
          .nullable()
          .describe('the new trash entry with the files that were at the restored paths'),
      }),
    run: (context: WorktreesContext, call, { id }) =>
      context.owners.current.runWithOwnerLock(requireEntry(context, id).path, async () => ({
        id,
        ...(await restoreEntry(context, call, id)),
      })),
    format: ({ path, branch, replaced_id }) =>
      [
        `Restored ${path}${branch ? ` on the branch ${branch}` : ''}.`,
        replaced_id ? ` The files that were at the same paths are in the trash as ${replaced_id}.` : '',
      ].join(''),
  }),

  defineOperation({
    name: 'trash.empty',
    group: 'maintain',
    summary: 'Permanently delete all trash entries, or one entry',
    example: 'thrum trash empty',
    access: 'operator',
    allowInvalidConfig: true,
    input: z.object({
      id: z.string().min(1).optional().describe('delete only this entry, even if it has the only copy of a commit'),
      force: defineFlag('also delete the entries that have the only copy of a commit'),
    }),
    positionals: ['id'],
    output: () => z.object({ deleted: z.array(trashEntryViewSchema), kept: z.array(trashEntryViewSchema) }),
    run: async (context: WorktreesContext, _call, { id, force }) => {
      const entryIds = id === undefined ? context.trashTable.listIds() : [requireEntry(context, id).id];
      await maintainTrash(context);
      const result: Record<'deleted' | 'kept', TrashEntryView[]> = { deleted: [], kept: [] };
      for (const entryId of entryIds) {
        await context.entryLocks.run(entryId, async () => {
          const entry = context.trashTable.get(entryId);
          if (!entry) return;
          const view = await buildEntryView(context, entry);
          const isKept =
            isRestoreInProgress(context, entry) || (!force && id === undefined && (await hasOnlyCopy(context, entry)));
          if (!isKept) await deleteEntry(context, entry);
          result[isKept ? 'kept' : 'deleted'].push(view);
        });
      }
      return result;
    },
    format: ({ deleted, kept }) => {
      const deletedByteCount = deleted.reduce((sum, { bytes }) => sum + bytes, 0);
      return [
        `Deleted ${formatCount(deleted.length, 'item')} from the trash: ${formatByteCount(deletedByteCount)}.`,
        ...kept.map(
          ({ id, path }) =>
            `Kept ${id} (${formatSingleLine(path, MAX_PRINTED_PATH_LENGTH)}): it has the only copy of a commit or of unsaved work. \`thrum trash empty ${id}\` deletes it.`,
        ),
      ].join('\n');
    },
  }),
];

/**
 * Restores the entry `entryId`. A worktree whose path is in use is restored to `<path>-restored`, and is unlinked from
 * its agent.
 */
async function restoreEntry(
  context: WorktreesContext,
  call: Call,
  entryId: string,
): Promise<{ path: string; branch: string | null; replaced_id: string | null }> {
  const owners = context.owners.current;
  await recoverWorktree(context, call, requireEntry(context, entryId).path);
  const entry = requireEntry(context, entryId);
  if (entry.kind === 'files') {
    return { path: entry.path, branch: null, replaced_id: (await restoreFiles(context, entry))?.id ?? null };
  }
  const isOccupied = (path: string): boolean =>
    !!ignoreMissingFile(() => readdirSync(path))?.length || !!findAdminDirectory(context.commonDir, path);
  const owner = owners.findOwnerByPath(entry.path);
  const linkedAgentId = findLinkedAgentId(context, entry);
  if (owner && linkedAgentId === owner.id && !isOccupied(entry.path)) {
    await rebuildWorktree(context, call, owner);
    return { path: entry.path, branch: owners.findOwnerByPath(entry.path)?.branch ?? null, replaced_id: null };
  }
  if (linkedAgentId) {
    context.store.transact((transaction) =>
      updateWorkRecord(context, transaction, linkedAgentId, { trashId: undefined }),
    );
  }
  const isUsed = (path: string): boolean => isOccupied(path) || !!owners.findOwnerByPath(path);
  const path = isUsed(entry.path) ? findUnusedName(`${entry.path}-restored`, isUsed) : entry.path;
  const { branch } = await restoreWorktree(context, call, entry, path);
  ensureWorkspaceDirectory(context, path);
  return { path, branch, replaced_id: null };
}

async function buildEntryView(context: WorktreesContext, entry: TrashEntry): Promise<TrashEntryView> {
  return {
    id: entry.id,
    agent_id: entry.agentId,
    kind: entry.kind,
    path: entry.path,
    trash_path: getEntryCheckout(context, entry).root,
    bytes: entry.bytes ?? (await measureDiskUsage(...listEntryDirectories(context, entry))),
    trashed_at: entry.trashedAt,
    expires_at: entry.expiresAt,
  };
}

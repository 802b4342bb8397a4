// The "Previous Session Context" briefing section, and the checkpoints that it shows in addition to a snapshot.
import { rmSync } from 'node:fs';
import { relative } from 'node:path';
import type { BriefingSection } from '../briefing/index.ts';
import type { RuntimeEvent } from '../runtimes/index.ts';
import type { Transaction } from '../store/transaction.ts';
import { formatList, formatSingleLine, quoteLines, truncateText } from '../util/text.ts';
import { formatAge, formatTimestamp, getTimestamp } from '../util/time.ts';
import {
  archiveVersion,
  captureSnapshot,
  listChangedCitedFiles,
  MAX_CITED_FILE_COUNT,
  readVersion,
  type Snapshot,
  updateSnapshot,
} from './capture.ts';
import type { SnapshotOwner, SnapshotsContext } from './context.ts';
import type { WorkReport } from './work.ts';
import {
  BACKUP_FILE_NAME,
  getAgentDirectory,
  getRestartFilePath,
  listRegularFiles,
  readRegularFile,
} from './workspace.ts';

/** One prompt and the agent's final reply to it, both truncated. */
export interface Exchange {
  prompt: string;
  reply: string | null;
}

/** The facts about a run that thrum records without a model call. It supplements a snapshot, and never replaces one. */
export interface Checkpoint {
  at: string;
  /** The `startedAt` of the run. */
  run: string | null;
  branch: string | null;
  commit: string | null;
  /** The changed files, formatted as a list. */
  changed: string;
  exchanges: Exchange[];
  conversation: string | null;
}

const MAX_EXCHANGE_COUNT = 4;
const MAX_EXCHANGE_TEXT_LENGTH = 1200;
const MAX_CHANGED_FILE_COUNT = 40;
const MAX_AGENT_FILE_COUNT = 100;

export function createPreviousSessionSection(context: SnapshotsContext): BriefingSection<SnapshotOwner> {
  return {
    title: 'Previous Session Context',
    order: 20,
    triggers: ['start'],
    neverTruncate: true,
    limitation: `Nothing that you did not write down is here, and only the first ${MAX_CITED_FILE_COUNT} cited files are checked for changes.`,
    render: async ({ agent: owner, peek }) => {
      if (!owner) return undefined;
      if (!peek) await captureSnapshot(context, owner);
      const latest = context.snapshotTable.get(owner.id);
      const snapshot = latest && (latest.usedIn === null || latest.usedIn !== owner.startedAt) ? latest : undefined;
      const checkpoint = context.checkpointTable.get(owner.id);
      const isFromCurrentRun = checkpoint?.run === owner.startedAt && owner.state === 'running';
      const paragraphs = [
        ...(snapshot ? formatSnapshot(context, owner, snapshot) : []),
        ...(checkpoint && !isFromCurrentRun ? formatCheckpoint(checkpoint, context.clock.now()) : []),
      ];
      if (paragraphs.length === 0) return undefined;
      return {
        text: [...paragraphs, ...formatAgentFiles(context, owner.id)].join('\n\n'),
        callsForAction: true,
        onDelivered: () => snapshot && archiveDeliveredSnapshot(context, owner, snapshot.hash),
      };
    },
  };
}

/** Records prompts and replies for the next checkpoint. After a successful turn, marks the snapshot as used. */
export function handleRuntimeEvent(context: SnapshotsContext, owner: SnapshotOwner, event: RuntimeEvent): void {
  recordExchange(context, owner.id, event);
  if (event.type === 'stop' && !event.error) markSnapshotUsed(context, owner);
}

/** Stores `checkpoint` for `ownerId`. A `null` or `undefined` checkpoint deletes the stored one. */
export function putCheckpoint(
  { checkpointTable }: SnapshotsContext,
  transaction: Transaction,
  ownerId: string,
  checkpoint: Checkpoint | null | undefined,
): void {
  if (checkpoint) checkpointTable.put(transaction, ownerId, checkpoint);
  else checkpointTable.delete(transaction, ownerId);
}

/** Stores a checkpoint of the latest run of `owner`. `report` is `undefined` if the worktree could not be read. */
export function recordCheckpoint(
  context: SnapshotsContext,
  owner: SnapshotOwner,
  report: WorkReport | undefined,
): void {
  const savedWork = report ?? context.workTable.get(owner.id)?.versions[0];
  const changedPaths = report?.changed.map((path) => formatSingleLine(path));
  const checkpoint: Checkpoint = {
    at: getTimestamp(context.clock),
    run: owner.startedAt,
    branch: savedWork?.branch ?? owner.branch,
    commit: savedWork?.head ?? null,
    changed: changedPaths
      ? formatList(changedPaths, MAX_CHANGED_FILE_COUNT) || 'none'
      : 'unknown: the worktree could not be read',
    exchanges: context.exchangeTable.get(owner.id)?.recent ?? [],
    conversation: owner.conversation,
  };
  context.store.transact((transaction) => context.checkpointTable.put(transaction, owner.id, checkpoint));
}

export function deleteCheckpoint({ store, checkpointTable }: SnapshotsContext, ownerId: string): void {
  if (checkpointTable.has(ownerId)) store.transact((transaction) => checkpointTable.delete(transaction, ownerId));
}

function recordExchange({ store, exchangeTable }: SnapshotsContext, ownerId: string, event: RuntimeEvent): void {
  const exchanges = [...(exchangeTable.get(ownerId)?.recent ?? [])];
  if (event.type === 'prompt' && event.prompt !== '') {
    // A briefing is omitted, because quoting it in a later briefing would repeat an outdated resume plan.
    const isBriefing = /^# (Previous Session Context|Identity)$/m.test(event.prompt);
    const prompt = isBriefing ? "(thrum's briefing)" : truncateText(event.prompt, MAX_EXCHANGE_TEXT_LENGTH);
    exchanges.push({ prompt, reply: null });
  } else if (event.type === 'stop' && event.reply) {
    exchanges.push({
      prompt: exchanges.pop()?.prompt ?? '',
      reply: truncateText(event.reply, MAX_EXCHANGE_TEXT_LENGTH),
    });
  } else return;
  const recent = exchanges.slice(-MAX_EXCHANGE_COUNT);
  store.transact((transaction) => exchangeTable.put(transaction, ownerId, { recent }));
}

/** Excludes the delivered snapshot and checkpoint from later briefings of this run, whose conversation now has them. */
function markSnapshotUsed(context: SnapshotsContext, { id, startedAt }: SnapshotOwner): void {
  if (context.checkpointTable.get(id)?.run !== startedAt) deleteCheckpoint(context, id);
  const snapshot = context.snapshotTable.get(id);
  if (snapshot?.offeredIn === startedAt && snapshot.usedIn !== startedAt) {
    updateSnapshot(context, id, { usedIn: startedAt });
  }
}

/** Moves the snapshot with `deliveredHash` from the restart file to the archive, unless a newer one has replaced it. */
function archiveDeliveredSnapshot(context: SnapshotsContext, owner: SnapshotOwner, deliveredHash: string): void {
  const { id, startedAt } = owner;
  const snapshot = context.snapshotTable.get(id);
  const bytes = snapshot?.hash === deliveredHash && readVersion(context, id, snapshot);
  if (!snapshot || !bytes) return;
  archiveVersion(context, id, snapshot);
  if (!snapshot.archived || snapshot.offeredIn !== startedAt) {
    updateSnapshot(context, id, { archived: true, offeredIn: startedAt });
  }
  const path = getRestartFilePath(owner);
  const file = readRegularFile(path);
  if (typeof file === 'object' && file.bytes.equals(bytes)) rmSync(path, { force: true });
}

function formatSnapshot(context: SnapshotsContext, owner: SnapshotOwner, snapshot: Snapshot): string[] {
  const { file, hash, commit, cited, usedIn } = snapshot;
  const bytes = readVersion(context, owner.id, snapshot);
  if (!bytes) {
    return [`Your snapshot ${file} is missing from thrum's home. Look in ${getAgentDirectory(context, owner.id)}.`];
  }
  const changedPaths = listChangedCitedFiles(owner.worktree, cited).map((path) => formatSingleLine(path));
  const writtenAt = formatTimestamp(snapshot.writtenAt);
  const instruction =
    usedIn === null
      ? 'Start on its resume plan or next actions now.'
      : 'You have worked on from it since, so check which steps of its plan are done before you go on.';
  return [
    `You wrote this snapshot ${formatAge(writtenAt, context.clock.now())} (${writtenAt}), at commit ${commit ?? 'unknown'}. ${instruction}`,
    changedPaths.length > 0
      ? `Files that it cites and that have changed since: ${formatList(changedPaths, MAX_CITED_FILE_COUNT)}.`
      : 'None of the files that it cites has changed since.',
    // The tag name includes the hash of the text, so the text cannot contain the closing tag.
    `<snapshot-${hash}>\n${new TextDecoder().decode(bytes)}\n</snapshot-${hash}>`,
  ];
}

function formatCheckpoint(
  { at, branch, commit, changed, exchanges, conversation }: Checkpoint,
  nowMs: number,
): string[] {
  return [
    '## Mechanical checkpoint',
    `thrum recorded this ${formatAge(at, nowMs)} with no model call. It holds facts, and none of your reasoning.`,
    [
      `- Branch: ${branch ?? 'none'}, at commit ${commit ?? 'unknown'}`,
      `- Changed files: ${changed}`,
      `- The runtime's conversation id: ${conversation ?? 'none reported'}`,
    ].join('\n'),
    ...exchanges.map(
      ({ prompt, reply }) =>
        `You were told:\n${quoteLines(prompt)}${reply ? `\nYou answered:\n${quoteLines(reply)}` : ''}`,
    ),
  ];
}

/** Returns a paragraph that lists the files in the directory of `ownerId`, apart from its snapshots. */
function formatAgentFiles(context: SnapshotsContext, ownerId: string): string[] {
  const directory = getAgentDirectory(context, ownerId);
  const paths = listRegularFiles(directory)
    .map((path) => formatSingleLine(relative(directory, path)))
    .filter((path) => path !== BACKUP_FILE_NAME && !path.startsWith('sessions/'));
  if (paths.length === 0) return [];
  return [`Other files in your folder, ${directory}: ${formatList(paths, MAX_AGENT_FILE_COUNT)}.`];
}

// The append-only files that hold read mail: one for each recipient, and one for each sender.
import { readdirSync } from 'node:fs';
import { basename, join } from 'node:path';
import { ArchiveLog } from '../store/archive-log.ts';
import { ignoreMissingFile } from '../util/errors.ts';
import { getTimestamp } from '../util/time.ts';
import type { Message, MessagesContext } from './context.ts';

export function openReadArchive({ stateDirectory }: MessagesContext, agentId: string): ArchiveLog<Message> {
  return new ArchiveLog(stateDirectory, `mail/read/${agentId}`);
}

export function openSentArchive({ stateDirectory }: MessagesContext, sender: string): ArchiveLog<Message> {
  return new ArchiveLog(stateDirectory, `mail/sent/${sender}`);
}

/** Returns the names of the senders that have an archive. */
export function listArchivedSenders({ stateDirectory }: MessagesContext): string[] {
  const fileNames = ignoreMissingFile(() => readdirSync(join(stateDirectory, 'history/mail/sent'))) ?? [];
  return fileNames.map((fileName) => basename(fileName, '.jsonl'));
}

/** Appends `messages` to `archive`. Sets `archivedAt`, which `listNewestMessages` uses to end its scan early. */
export function archiveMessages(
  { clock }: MessagesContext,
  archive: ArchiveLog<Message>,
  messages: readonly Message[],
): void {
  const archivedAt = getTimestamp(clock);
  archive.append(messages.map((message) => ({ ...message, archivedAt })));
}

/** Returns the `limit` messages that `agentId` read most recently, newest first. */
export function listReadMail(context: MessagesContext, agentId: string, limit: number): Message[] {
  return openReadArchive(context, agentId).listNewest(limit);
}

/** Appends `messages`, which `agentId` read on another machine, to the agent's local archive. */
export function importReadMail(
  context: MessagesContext,
  agentId: string,
  messages: readonly Omit<Message, 'recipients'>[],
): void {
  openReadArchive(context, agentId).append(messages.map((message) => ({ ...message, recipients: [] })));
}

/**
 * Returns the `limit` most recently sent messages in `archive` that satisfy `predicate`, newest first.
 *
 * The file is in order of reading, not of sending. The scan stops at a row that was archived before the oldest selected
 * message was sent, because every earlier row is older still.
 */
export function listNewestMessages(
  archive: ArchiveLog<Message>,
  limit: number,
  predicate: (message: Message) => boolean = () => true,
): Message[] {
  if (limit === 0) return [];
  const seenIds = new Set<string>();
  let selected: Message[] = [];
  let cutoffTime = '';
  for (const message of archive.iterateNewestFirst()) {
    if (message.archivedAt !== undefined && message.archivedAt < cutoffTime) break;
    if (seenIds.has(message.id)) continue;
    seenIds.add(message.id);
    if (!predicate(message) || selected.push(message) % limit !== 0) continue;
    selected = selected.sort(compareNewestFirst).slice(0, limit);
    cutoffTime = selected.at(-1)?.sentAt ?? '';
  }
  return selected.sort(compareNewestFirst).slice(0, limit);
}

export function compareNewestFirst(a: Message, b: Message): number {
  return Date.parse(b.sentAt) - Date.parse(a.sentAt);
}

import { join } from 'node:path';
import { readTextIfExists } from '../../src/util/files.ts';
import { formatList, formatSingleLine } from '../../src/util/text.ts';
import type { Harness } from '../harness.ts';
import type { Agent } from '../record.ts';
import { readWorktreeState } from '../worktree.ts';

/** Checks that the transcript of `agent` contains its last snapshot, unless a full disk prevented writing the transcript. */
export function checkBriefing({ record }: Harness, agent: Agent): void {
  const { name, worktree, expectedSnapshot } = agent;
  agent.expectedSnapshot = undefined;
  if (!expectedSnapshot || record.diskIsFull || record.diskFreedAt >= expectedSnapshot.since) return;
  const transcript = readTextIfExists(join(worktree, '.thrum/scripted', `${name}.jsonl`));
  if (!transcript?.includes(JSON.stringify(expectedSnapshot.text).slice(1, -1)))
    record.addFinding(
      'snapshot',
      `${name} was not briefed with its snapshot "${formatSingleLine(expectedSnapshot.text, 50)}".`,
    );
}

export async function checkFiles(harness: Harness, agent: Agent): Promise<void> {
  const { name, saved, exact } = agent;
  const now = await readWorktreeState(harness, agent);
  const paths = new Set([...saved.keys(), ...(exact ? [...exact.files.keys(), ...now.files.keys()] : [])]);
  const wrong = [...paths].filter((path) => now.files.get(path) !== (saved.get(path) ?? exact?.files.get(path)));
  if (wrong.length > 0)
    harness.record.addFinding('file', `${name}'s files are not as they were saved: ${formatList(wrong)}.`);
  if (exact && exact.git !== now.git)
    harness.record.addFinding('file', `${name}'s HEAD or index is not as it was saved.`);
}

/**
 * Checks that the session archive contains each of the agent's `snapshots` from index `skip` on. The agent must have
 * been woken.
 */
export async function checkSnapshots(harness: Harness, { name, snapshots }: Agent, skip = 0): Promise<void> {
  if (snapshots.length === skip) return;
  type Listed = { sessions: { id: string; bytes: number }[] };
  const { sessions } = await harness.requireSuccess<Listed>(['agent', 'sessions', 'list', name]);
  for (const snapshot of snapshots.slice(skip)) {
    const texts: string[] = [];
    for (const { id } of sessions.filter(({ bytes }) => bytes === Buffer.byteLength(snapshot)))
      texts.push((await harness.requireSuccess<{ text: string }>(['agent', 'sessions', 'show', name, id])).text);
    if (!texts.includes(snapshot))
      harness.record.addFinding(
        'snapshot',
        `${name}'s archive lacks the snapshot "${formatSingleLine(snapshot, 50)}".`,
      );
  }
}

export async function checkMail(harness: Harness, { name }: Agent): Promise<void> {
  const expected = harness.record.messages.filter(({ to }) => to === name);
  if (expected.length === 0) return;
  type Inbox = { messages: { message_id: string; body: string }[] };
  const { messages } = await harness.requireSuccess<Inbox>(['inbox', '--agent', name, '--peek', '--limit', '10000']);
  for (const { id, body } of expected) {
    const copies = messages.filter((message) => message.message_id === id && message.body === body).length;
    if (copies !== 1)
      harness.record.addFinding('message', `${name}'s inbox has ${copies} exact copies of ${id}; expected 1.`);
  }
}

export async function checkCommitments(harness: Harness): Promise<void> {
  type Listed = { commitments: { id: string; agent: string; text: string; status: string; outcome: string }[] };
  const { commitments } = await harness.requireSuccess<Listed>(['commitment', 'list', '--all', '--limit', '100000']);
  for (const { id, agent, text, closing, outcome } of harness.record.commitments) {
    const [row, ...more] = commitments.filter((entry) => entry.id === id);
    // An unacknowledged request to close the commitment may or may not have been applied.
    const isInItsState =
      outcome === undefined
        ? closing || row?.status === 'pending'
        : row?.status === 'delivered' && row.outcome === outcome;
    if (row?.text !== text || row.agent !== agent || !isInItsState || more.length > 0)
      harness.record.addFinding(
        'commitment',
        `The commitment ${id} is ${row ? 'not as it was acknowledged' : 'gone'}.`,
      );
  }
}

export async function checkNotes(harness: Harness): Promise<void> {
  const { files } = await harness.requireSuccess<{ files: { file: string; text: string }[] }>(['memory', 'export']);
  const stored = new Map(files.map(({ file, text }) => [file, text]));
  for (const { id, texts } of harness.record.notes) {
    const note = stored.get(`${id}.md`);
    if (!texts.every((text) => note?.includes(text)))
      harness.record.addFinding('note', `The note ${id} is ${note ? 'not as it was acknowledged' : 'gone'}.`);
  }
}

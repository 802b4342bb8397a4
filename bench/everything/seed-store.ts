import { join } from 'node:path';
import { ArchiveLog } from '../../src/store/archive-log.ts';
import { editStore } from '../../test/support/custom.ts';
import type { Sandbox } from '../../test/support/sandbox.ts';

/** Adds 1,000 parked copies of the agent `templateId`, and 100,000 read messages for `recipientId`. */
export async function addAgentsAndMail(sandbox: Sandbox, templateId: string, recipientId: string): Promise<void> {
  await editStore(sandbox, ({ agents }) => {
    for (let index = 0; index < 1000; index++) {
      const [id, worktree] = [`old${index}`, join(sandbox.directory, `old${index}`)];
      agents[id] = {
        ...agents[templateId],
        id,
        worktree,
        state: 'asleep',
        parkedBy: 'self',
        launch: null,
        session: null,
      };
    }
  });
  const firstSentMs = Date.now();
  const messages = Array.from({ length: 100_000 }, (_, index) => ({
    id: `m_${index}`,
    kind: 'mail',
    from: 'operator',
    to: recipientId,
    recipients: [],
    body: 'An old message of ordinary length. '.repeat(5),
    sentAt: new Date(firstSentMs + index).toISOString(),
    archivedAt: new Date(firstSentMs + index).toISOString(),
    replyTo: null,
  }));
  for (const name of [`mail/read/${recipientId}`, 'mail/sent/operator'])
    new ArchiveLog(sandbox.home, name).append(messages);
}

/** Adds 10,000 open commitments, ten for each agent that `addAgentsAndMail` creates. */
export function addCommitments(sandbox: Sandbox): Promise<void> {
  return editStore(sandbox, (tables) => {
    const createdAt = new Date().toISOString();
    const history = [{ at: createdAt, by: 'operator', change: 'created' }];
    const rows = Array.from({ length: 10_000 }, (_, index) => {
      const id = `cmt-old${index}`;
      return [id, { id, text: `Finish the task numbered ${index}`, agent: `old${index % 1000}`, createdAt, history }];
    });
    tables.commitments = Object.fromEntries(rows);
  });
}

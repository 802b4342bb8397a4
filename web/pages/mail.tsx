import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import { formatList } from '../../src/util/text.ts';
import type { Outputs } from '../../types/index.d.ts';
import { Button } from '../components/controls.tsx';
import { Empty, Loaded, PageHead } from '../components/layout.tsx';
import { capitalizeWord, MessageText, RelativeTime, Tag } from '../components/text.tsx';
import { callOperation } from '../state/feed.ts';
import { useQuery } from '../state/query.ts';
import { openMessageDialog } from '../team/dialogs.tsx';

const PAGE_SIZE = 50;
const TONES = { queued: 'warn', delivered: 'info', undelivered: 'bad', read: 'plain' } as const;

export function MailLog(): VNode {
  const [limit, setLimit] = useState(PAGE_SIZE);
  const log = useQuery('mail', { limit }, /^(message\.|agent\.removed)/);
  return (
    <>
      <PageHead title="Mail" description="What the team has written, newest first. Looking marks nothing as read.">
        <Button icon="plus" variant="primary" onPress={() => openMessageDialog()}>
          New message
        </Button>
      </PageHead>
      <Loaded result={log}>
        {({ messages }) =>
          messages.length === 0 ? (
            <Empty title="No mail yet" hint='Choose New message, or run `thrum send "Hello" --to @everyone`.' />
          ) : (
            <div class="stack">
              <ul class="card rows">
                {messages.map((message) => (
                  <MessageRow key={message.message_id} message={message} />
                ))}
              </ul>
              {messages.length >= limit && (
                <Button variant="quiet" onPress={() => setLimit(limit + PAGE_SIZE)}>
                  Show older
                </Button>
              )}
            </div>
          )
        }
      </Loaded>
    </>
  );
}

function MessageRow({ message }: { message: Outputs['mail']['messages'][number] }): VNode {
  const { message_id: id, from, to, body, sent_at, status, unread_by, clipped: isTruncated } = message;
  const formatName = (name: string): string => (name === 'operator' ? 'you' : name);
  return (
    <li class="entry">
      <div>
        <p class="meta">
          <strong class="name">
            {formatName(from)} → {formatName(to)}
          </strong>
          <Tag tone={TONES[status]}>{capitalizeWord(status)}</Tag>
          <RelativeTime at={sent_at} />
          {unread_by.length > 0 && unread_by[0] !== to && (
            <span>Unread by {formatList(unread_by.map(formatName))}</span>
          )}
        </p>
        <p class="words">{body}</p>
        {isTruncated && (
          <p class="muted">
            <MessageText text={`The rest: \`thrum inbox ${id} --agent NAME --peek\`, with a recipient's name.`} />
          </p>
        )}
      </div>
      <div class="actions">
        {to.split(', ').includes('operator') && <Button onPress={() => openMessageDialog(from, id)}>Reply</Button>}
        {unread_by.includes('operator') && <Button onPress={() => callOperation('inbox', { id })}>Mark as read</Button>}
      </div>
    </li>
  );
}

import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { NoteSummary, Outputs } from '../../types/index.d.ts';
import { Button } from '../components/controls.tsx';
import { Empty, Loaded, PageHead, Section } from '../components/layout.tsx';
import { capitalizeWord, RelativeTime, Tag } from '../components/text.tsx';
import { callOperation } from '../state/feed.ts';
import { useQuery } from '../state/query.ts';

type PendingProposal = Outputs['memory.proposals']['proposals'][number];

const PAGE_SIZE = 50;
const MEMORY_EVENT_PATTERN = /^memory\./;

export function Memory(): VNode {
  const [words, setWords] = useState('');
  const [limit, setLimit] = useState(PAGE_SIZE);
  const proposals = useQuery('memory.proposals', {}, MEMORY_EVENT_PATTERN).data?.proposals ?? [];
  const query = useQuery(
    words ? 'memory.search' : 'memory.list',
    words ? { words: [words], limit } : { limit },
    MEMORY_EVENT_PATTERN,
  );
  const page = query.data && convertToNotePage(query.data);
  const search = (
    <input
      type="search"
      aria-label="Search notes"
      placeholder="Search notes"
      onInput={({ currentTarget }) => setWords(currentTarget.value.trim())}
    />
  );
  return (
    <>
      <PageHead title="Memory" description="What the team still knows next week." />
      {proposals.length > 0 && (
        <Section title="Proposals" count={proposals.length}>
          <ul class="card rows">
            {proposals.map((proposal) => (
              <ProposalRow key={proposal.id} proposal={proposal} />
            ))}
          </ul>
        </Section>
      )}
      <Section title="Notes" count={page?.total} actions={search}>
        <Loaded result={{ ...query, data: page }}>
          {({ notes, total, matched }) => (
            <>
              {matched === 'some' && total > 0 && <p class="muted">No note has all the words. These have some.</p>}
              {total > 0 ? (
                <ul class="card rows">
                  {notes.map((note) => (
                    <Note key={note.id} note={note} />
                  ))}
                </ul>
              ) : matched ? (
                <Empty title="No note has those words" hint="It may be stored under others." />
              ) : (
                <Empty
                  title="No notes yet"
                  hint='Store one with `thrum memory remember "The tests need Redis." --reason "…"`.'
                />
              )}
              {total > notes.length && (
                <Button variant="quiet" onPress={() => setLimit(limit + PAGE_SIZE)}>
                  Show more
                </Button>
              )}
            </>
          )}
        </Loaded>
      </Section>
    </>
  );
}

/** Converts the output of `memory.list` or `memory.search` to a common type. Only `memory.search` sets `matched`. */
function convertToNotePage(output: Outputs['memory.list' | 'memory.search']): {
  notes: NoteSummary[];
  total: number;
  matched?: string;
} {
  return 'results' in output ? { ...output, notes: output.results } : output;
}

function ProposalRow({ proposal }: { proposal: PendingProposal }): VNode {
  const { id, action, memory, reason, excerpt, claim, kind, by, at, needs_rebase } = proposal;
  const createHandler = (verb: 'rebase' | 'approve' | 'reject') => () =>
    callOperation(`memory.proposals.${verb}`, { id });
  return (
    <li class="need">
      <div>
        <Tag tone="warn">
          {capitalizeWord(action)}
          {kind && ` as ${kind}`}
        </Tag>
      </div>
      <div>
        <NoteText id={memory} />
        {claim && (
          <p class="words">
            <span class="muted">New claim:</span> {claim}
          </p>
        )}
        <p class="words muted">Why: {reason}</p>
        <p class="words muted">Evidence: {excerpt}</p>
        <p class="meta">
          <span class="name">{by}</span>
          <RelativeTime at={at} />
          {needs_rebase && <span class="failure">The note has changed since this was drafted. Read it again.</span>}
        </p>
      </div>
      <div class="actions">
        <Button variant="primary" onPress={createHandler(needs_rebase ? 'rebase' : 'approve')}>
          {needs_rebase ? 'Rebase' : 'Approve'}
        </Button>
        <Button onPress={createHandler('reject')}>Reject</Button>
      </div>
    </li>
  );
}

function Note({
  note: { id, kind, rule, status, disputed, title, oneline, author, as_of, scope },
}: {
  note: NoteSummary;
}): VNode {
  const [isOpen, setOpen] = useState(false);
  return (
    <li class="need">
      <div>
        <Tag tone={rule ? 'info' : 'plain'}>{rule ? 'Rule' : capitalizeWord(kind)}</Tag>
      </div>
      <div>
        <details onToggle={({ currentTarget }) => setOpen(currentTarget.open)}>
          <summary>{title && title !== oneline ? `${title}: ${oneline}` : oneline}</summary>
          {isOpen && (
            <blockquote>
              <NoteText id={id} />
            </blockquote>
          )}
        </details>
        <p class="meta">
          {status !== 'active' && <Tag tone="warn">{status}</Tag>}
          {disputed && <Tag tone="bad">disputed</Tag>}
          {author && <span class="name">{author}</span>}
          <span>{scope ?? 'every repository'}</span>
          <RelativeTime at={as_of} />
        </p>
      </div>
    </li>
  );
}

function NoteText({ id }: { id: string }): VNode {
  const note = useQuery('memory.show', { id }, MEMORY_EVENT_PATTERN);
  return <Loaded result={note}>{({ text }) => <p class="words">{text}</p>}</Loaded>;
}

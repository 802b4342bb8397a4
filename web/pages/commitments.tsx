import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { Commitment } from '../../types/index.d.ts';
import { Button } from '../components/controls.tsx';
import { openDialog } from '../components/form.tsx';
import { Choice, Empty, Loaded, PageHead, Section } from '../components/layout.tsx';
import { AgentLink, capitalizeWord, RelativeTime, Tag, type Tone } from '../components/text.tsx';
import { performOperation } from '../state/actions.ts';
import { useQuery } from '../state/query.ts';

const BLOCKERS: Record<Commitment['blockedOn'], [label: string, tone: Tone]> = {
  'user-authorization': ['Needs your authorization', 'warn'],
  'user-input': ['Needs your answer', 'info'],
  external: ['Waits on something outside', 'plain'],
  none: ['Not blocked', 'good'],
};
const STATUS_TONES: Record<Commitment['status'], Tone> = {
  delivered: 'good',
  failed: 'bad',
  withdrawn: 'plain',
  pending: 'info',
};
const GROUPINGS = {
  'By blocker': (commitment: Commitment) => BLOCKERS[commitment.blockedOn][0],
  'By owner': (commitment: Commitment) => (commitment.owner === 'user' ? 'You' : (commitment.agent ?? 'No agent')),
};
const FIRST_GROUPS = ['You', ...Object.values(BLOCKERS).map(([label]) => label)];
const PAGE_SIZE = 100;

type Grouping = keyof typeof GROUPINGS;

export function Commitments(): VNode {
  const [grouping, setGrouping] = useState<Grouping>('By blocker');
  const list = useQuery('commitment.list', { all: true, limit: 20 }, /^(commitment\.|agent\.(sleep|wake))/);
  return (
    <>
      <PageHead title="Commitments" description="What has been promised, what holds it up, and what thrum does next.">
        <Choice
          label="Grouping"
          value={grouping}
          options={Object.keys(GROUPINGS) as Grouping[]}
          onChoose={setGrouping}
        />
      </PageHead>
      <Loaded result={list}>
        {({ commitments }) => {
          const open = commitments.filter(({ status }) => status === 'pending');
          const closed = commitments.filter(({ status }) => status !== 'pending');
          const usedTitles = new Set(open.map(GROUPINGS[grouping]));
          const titles = new Set([...FIRST_GROUPS.filter((title) => usedTitles.has(title)), ...[...usedTitles].sort()]);
          return (
            <>
              {open.length === 0 && (
                <Empty
                  title="Nothing is owed"
                  hint='Agents record their promises, and so can you: `thrum commitment add "Fix the login test" --agent NAME`.'
                />
              )}
              {[...titles].map((title) => (
                <Group
                  key={title}
                  title={title}
                  commitments={open.filter((commitment) => GROUPINGS[grouping](commitment) === title)}
                  showsBlocker={grouping === 'By owner'}
                />
              ))}
              {closed.length > 0 && <Group title="Lately closed" commitments={closed} showsBlocker={false} />}
            </>
          );
        }}
      </Loaded>
    </>
  );
}

function Group({
  title,
  commitments,
  showsBlocker,
}: {
  title: string;
  commitments: Commitment[];
  showsBlocker: boolean;
}): VNode {
  const [visibleCount, setVisibleCount] = useState(PAGE_SIZE);
  return (
    <Section title={title} count={commitments.length}>
      <ul class="card rows">
        {commitments.slice(0, visibleCount).map((commitment) => (
          <Row key={commitment.id} commitment={commitment} showsBlocker={showsBlocker} />
        ))}
      </ul>
      {commitments.length > visibleCount && (
        <Button variant="quiet" onPress={() => setVisibleCount(visibleCount + PAGE_SIZE)}>
          Show more
        </Button>
      )}
    </Section>
  );
}

function Row({ commitment, showsBlocker }: { commitment: Commitment; showsBlocker: boolean }): VNode {
  const { text, note, outcome, agent, owner, status, blockedOn, next, due, closedAt, lastProbe, actionClass } =
    commitment;
  const [blocker, tone] = BLOCKERS[blockedOn];
  return (
    <li class="entry">
      <div>
        <p class="words">{text}</p>
        {(outcome ?? note) && <p class="words muted">{outcome ?? note}</p>}
        <p class="meta">
          {closedAt && <Tag tone={STATUS_TONES[status]}>{capitalizeWord(status)}</Tag>}
          {showsBlocker && <Tag tone={tone}>{blocker}</Tag>}
          {owner === 'user' && <span>Yours</span>}
          {agent && <AgentLink id={agent} />}
          {actionClass && <code>{actionClass}</code>}
          {closedAt ? (
            <RelativeTime at={closedAt} />
          ) : commitment.asOf ? (
            <span>
              On {commitment.machine}, as of <RelativeTime at={commitment.asOf} />
            </span>
          ) : (
            <span>
              Next:{' '}
              {next ? (
                <>
                  {next.description} ({Date.parse(next.at) > Date.now() ? <RelativeTime at={next.at} /> : 'due'})
                </>
              ) : (
                'nothing, since follow-through is off'
              )}
            </span>
          )}
          {due && !closedAt && (
            <span>
              Due <RelativeTime at={due} />
            </span>
          )}
          {lastProbe && !closedAt && (
            <span>
              Checked {lastProbe.checked} <RelativeTime at={lastProbe.at} />
            </span>
          )}
        </p>
      </div>
      {!closedAt && (
        <Button variant="quiet" onPress={() => openWithdrawDialog(commitment)}>
          Withdraw
        </Button>
      )}
    </li>
  );
}

function openWithdrawDialog({ id, text }: Commitment): void {
  openDialog({
    title: 'Withdraw this commitment?',
    submit: 'Withdraw',
    body: (
      <>
        <p class="words">{text}</p>
        <input name="reason" aria-label="Reason" placeholder="Why (optional)" />
      </>
    ),
    onSubmit: ({ reason }) => performOperation('commitment.withdraw', { id, reason }),
  });
}

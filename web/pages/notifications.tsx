import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import type { Decision } from '../../types/index.d.ts';
import { Button } from '../components/controls.tsx';
import { Choice, Empty, Loaded, PageHead } from '../components/layout.tsx';
import { AgentLink, capitalizeWord, RelativeTime, Tag, type Tone } from '../components/text.tsx';
import { useQuery } from '../state/query.ts';

const PAGE_SIZE = 50;
const TONES: Record<Decision['verdict'], Tone> = { sent: 'good', rerouted: 'info', held: 'warn', suppressed: 'plain' };
const FILTERS = { All: /./, Sent: /sent|rerouted/, Held: /held/, Suppressed: /suppressed/ };

type Filter = keyof typeof FILTERS;

export function NotificationLog(): VNode {
  const [limit, setLimit] = useState(PAGE_SIZE);
  const [filter, setFilter] = useState<Filter>('All');
  const log = useQuery('voice.log', { limit }, /^user\./);
  return (
    <>
      <PageHead
        title="Voice log"
        description="Everything that was meant for you: what was sent, what was not, and why."
      >
        <Choice label="Verdict" value={filter} options={Object.keys(FILTERS) as Filter[]} onChoose={setFilter} />
      </PageHead>
      <Loaded result={log}>
        {({ entries }) => {
          const visibleEntries = entries.filter(({ verdict }) => FILTERS[filter].test(verdict)).reverse();
          return (
            <div class="stack">
              {visibleEntries.length > 0 ? (
                <ul class="card rows">{visibleEntries.map(renderEntry)}</ul>
              ) : entries.length > 0 ? (
                <Empty
                  title={`None of the latest ${entries.length} was ${filter.toLowerCase()}`}
                  hint="Choose All to see them."
                />
              ) : (
                <Empty
                  title="Nothing has been said to you yet"
                  hint="Agents reach you with `thrum notify`, and each message is logged here."
                />
              )}
              {entries.length >= limit && (
                <Button variant="quiet" onPress={() => setLimit(limit + PAGE_SIZE)}>
                  Show older
                </Button>
              )}
            </div>
          );
        }}
      </Loaded>
    </>
  );
}

function renderEntry({ id, at, verdict, kind, agent_id, reason, signals, text }: Decision): VNode {
  return (
    <li key={id} class="need">
      <div>
        <Tag tone={TONES[verdict]}>{capitalizeWord(verdict)}</Tag>
      </div>
      <div>
        <p class="words">{text}</p>
        <p class="meta">
          {agent_id && <AgentLink id={agent_id} />}
          <span>{kind}</span>
          <RelativeTime at={at} />
          <span>Why: {[reason, ...signals].join('; ')}</span>
        </p>
      </div>
    </li>
  );
}

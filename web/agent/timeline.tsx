import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import { AGENT_PHASES } from '../../src/protocol/agent-phase.ts';
import { formatDuration, SECOND } from '../../src/util/time.ts';
import type { Member, TimelineSpan } from '../../types/index.d.ts';
import { Choice, Loaded } from '../components/layout.tsx';
import { capitalizeWord, useClock } from '../components/text.tsx';
import { matchAgentEvents, useQuery } from '../state/query.ts';

const RANGES = ['1h', '24h', '7d'] as const;
const MAX_LISTED_SPAN_COUNT = 30;

const getDurationMs = ({ from, to }: TimelineSpan): number => Date.parse(to) - Date.parse(from);
const formatTime = (at: string): string =>
  new Date(at).toLocaleString([], { dateStyle: 'medium', timeStyle: 'medium' });

export function Timeline({ member: { agent_id: agent } }: { member: Member }): VNode {
  const [since, setSince] = useState<(typeof RANGES)[number]>('24h');
  const timeline = useQuery('agent.timeline', { agent, since }, matchAgentEvents(agent, /^agent\.status$/));
  return (
    <>
      <div class="toolbar">
        <p class="muted">How {agent} has spent its time.</p>
        <Choice label="Range" value={since} options={RANGES} onChoose={setSince} />
      </div>
      <Loaded result={timeline}>{({ spans }) => <Chart spans={spans} />}</Loaded>
    </>
  );
}

function Chart({ spans: reportedSpans }: { spans: TimelineSpan[] }): VNode {
  useClock();
  // The last span is still open, so it is extended to the current time.
  const now = new Date().toISOString();
  const spans = reportedSpans.map((span) =>
    span === reportedSpans.at(-1) && now > span.to ? { ...span, to: now } : span,
  );
  const start = Date.parse(spans[0]?.from ?? now);
  const totalMs = spans.reduce((sum, span) => sum + getDurationMs(span), 1);
  const totals = AGENT_PHASES.map((phase) => ({
    phase,
    ms: spans.reduce((sum, span) => sum + (span.phase === phase ? getDurationMs(span) : 0), 0),
  }));
  return (
    <>
      <div class="card padded stack">
        <svg class="strip" viewBox="0 0 1000 1" preserveAspectRatio="none" role="img" aria-label="Timeline">
          {spans.map((span) => (
            <rect
              key={span.from}
              class={span.phase}
              x={(1000 * (Date.parse(span.from) - start)) / totalMs}
              width={(1000 * getDurationMs(span)) / totalMs}
              height={1}
            >
              <title>{`${span.phase}, ${formatDuration(getDurationMs(span))} from ${formatTime(span.from)}`}</title>
            </rect>
          ))}
        </svg>
        <div class="toolbar meta">
          <span>{formatTime(spans[0]?.from ?? now)}</span>
          <span>now</span>
        </div>
        <p class="legend">
          {totals
            .filter(({ ms }) => ms >= SECOND)
            .map(({ phase, ms }) => (
              <span key={phase} class={`dot ${phase}`}>
                {capitalizeWord(phase)} <span class="muted">{formatDuration(ms)}</span>
              </span>
            ))}
        </p>
      </div>
      <ol class="card rows spans">
        {spans
          .slice(-MAX_LISTED_SPAN_COUNT)
          .reverse()
          .map((span) => (
            <li key={span.from}>
              <span class={`dot ${span.phase}`}>{capitalizeWord(span.phase)}</span>
              <span>{getDurationMs(span) < SECOND ? 'under a second' : formatDuration(getDurationMs(span))}</span>
              <span class="muted">{formatTime(span.from)}</span>
            </li>
          ))}
      </ol>
    </>
  );
}

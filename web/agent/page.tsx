import type { VNode } from 'preact';
import { Empty } from '../components/layout.tsx';
import { capitalizeWord } from '../components/text.tsx';
import { useSignal } from '../state/signal.ts';
import { members } from '../state/team.ts';
import { PendingItemList, usePendingItems } from '../team/attention.tsx';
import { ContextUse, Controls, Intent, MachineTag, State, Work } from '../team/member.tsx';
import { Artifacts } from './artifacts.tsx';
import { Changes } from './changes.tsx';
import { Snapshots } from './snapshots.tsx';
import { Terminal } from './terminal.tsx';
import { Timeline } from './timeline.tsx';

const TABS = Object.entries({
  terminal: Terminal,
  changes: Changes,
  snapshots: Snapshots,
  products: Artifacts,
  timeline: Timeline,
});

export function AgentPage({ id, tab }: { id: string; tab: string | undefined }): VNode {
  const team = useSignal(members);
  const pendingItems = usePendingItems()?.filter(({ agent_id }) => agent_id === id) ?? [];
  const member = team?.find(({ agent_id }) => agent_id === id);
  if (!team) return <p class="muted loading">Loading…</p>;
  if (!member)
    return (
      <Empty title={`There is no agent ${id}`} hint="It may have landed or been removed. Team lists the others." />
    );
  const [current, Tab] = TABS.find(([name]) => name === tab) ?? ['terminal', Terminal];
  const facts = {
    Role: member.role,
    Runtime: [member.runtime, member.model].filter(Boolean).join(' · ') || '–',
    Branch: (
      <>
        {member.branch ?? 'detached'} <Work member={member} />
      </>
    ),
    Context: <ContextUse member={member} />,
    ...(member.tokens_used ? { Tokens: member.tokens_used.toLocaleString() } : {}),
    ...(member.machine ? { Machine: <MachineTag member={member} /> } : {}),
    ...(member.as_of ? {} : { Worktree: member.worktree }),
  };
  return (
    <>
      <header class="page-head">
        <div>
          <div class="title">
            <h1>{id}</h1>
            <State member={member} />
          </div>
          <p class="muted">
            <Intent member={member} />
          </p>
        </div>
        <Controls member={member} hasLabels />
      </header>
      <dl class="facts">
        {Object.entries(facts).map(([name, value]) => (
          <div key={name}>
            <dt>{name}</dt>
            <dd>{value}</dd>
          </div>
        ))}
      </dl>
      {pendingItems.length > 0 && <PendingItemList items={pendingItems} />}
      {member.as_of ? (
        <Empty
          title={`${id} is on ${member.machine}`}
          hint="Its terminal, changes and snapshots are on that machine's dashboard."
        />
      ) : (
        <div class="stack">
          <nav class="tabs" aria-label={`About ${id}`}>
            {TABS.map(([name]) => (
              <a key={name} href={`#/agent/${id}/${name}`} aria-current={name === current ? 'page' : undefined}>
                {capitalizeWord(name)}
              </a>
            ))}
          </nav>
          <Tab member={member} />
        </div>
      )}
    </>
  );
}

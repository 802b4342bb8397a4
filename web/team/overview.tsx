import type { VNode } from 'preact';
import { useState } from 'preact/hooks';
import { Button, Icon } from '../components/controls.tsx';
import { Empty, Section } from '../components/layout.tsx';
import { performOperation } from '../state/actions.ts';
import { useSignal } from '../state/signal.ts';
import { members } from '../state/team.ts';
import { isInformational, PendingItemList, usePendingItems } from './attention.tsx';
import { openSpawnDialog } from './dialogs.tsx';
import { Progress, TeamControls } from './shutdown.tsx';
import { TeamTable } from './table.tsx';

/** Items beyond this count are collapsed, so that the team stays visible without scrolling. */
const COLLAPSED_ITEM_COUNT = 6;
const MAX_UNFILTERED_COUNT = 8;

export function Overview(): VNode {
  return (
    <>
      <h1 class="unseen">Overview</h1>
      <AttentionSection />
      <Team />
    </>
  );
}

function AttentionSection(): VNode | null {
  const pendingItems = usePendingItems();
  const [showsAll, setShowsAll] = useState(false);
  if (!pendingItems) return null;
  const informationalIds = pendingItems.filter(isInformational).map(({ id }) => id);
  const actions = informationalIds.length > 1 && (
    <Button variant="quiet" onPress={() => performOperation('attention.dismiss', { ids: informationalIds })}>
      Dismiss the {informationalIds.length} that need no answer
    </Button>
  );
  return (
    <Section title="Needs you" count={pendingItems.length} actions={actions}>
      {pendingItems.length > 0 ? (
        <PendingItemList items={showsAll ? pendingItems : pendingItems.slice(0, COLLAPSED_ITEM_COUNT)} />
      ) : (
        <p class="card calm">
          <Icon name="check" />
          <strong>Nothing needs you.</strong>
          <span class="muted">Questions, permissions and results will appear here.</span>
        </p>
      )}
      {pendingItems.length > COLLAPSED_ITEM_COUNT && (
        <Button variant="quiet" onPress={() => setShowsAll(!showsAll)}>
          {showsAll ? 'Show fewer' : `Show ${pendingItems.length - COLLAPSED_ITEM_COUNT} more`}
        </Button>
      )}
    </Section>
  );
}

function Team(): VNode {
  const team = useSignal(members);
  const [filter, setFilter] = useState('');
  if (!team) return <p class="muted loading">Loading…</p>;
  const searchText = filter.trim().toLowerCase();
  const visibleMembers = team.filter(
    ({ agent_id, role, state, activity, intent, branch }) =>
      !searchText || [agent_id, role, state, activity, intent, branch].join('\n').toLowerCase().includes(searchText),
  );
  const actions = (
    <>
      {(team.length > MAX_UNFILTERED_COUNT || filter) && (
        <input
          type="search"
          aria-label="Filter agents"
          placeholder="Filter"
          onInput={({ currentTarget }) => setFilter(currentTarget.value)}
        />
      )}
      <TeamControls team={team} />
      <Button icon="plus" variant="primary" onPress={openSpawnDialog}>
        New agent
      </Button>
    </>
  );
  return (
    <Section title="Team" count={team.length} actions={actions}>
      <Progress />
      {visibleMembers.length > 0 ? (
        <TeamTable team={visibleMembers} />
      ) : team.length > 0 ? (
        <Empty title="No agent matches" hint="Filter by name, role, state, intent or branch." />
      ) : (
        <Empty title="No agents yet" hint="Choose New agent, or run `thrum tmux start` in a checkout." />
      )}
    </Section>
  );
}

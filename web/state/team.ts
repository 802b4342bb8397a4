// The state that every page shows. Each list is `undefined` until the supervisor has sent it.
import type { AttentionItem, Member } from '../../types/index.d.ts';
import { latestEvent } from './feed.ts';
import { watchQuery } from './query.ts';
import { Signal } from './signal.ts';

export const members = new Signal<readonly Member[] | undefined>(undefined);
export const attentionItems = new Signal<readonly AttentionItem[] | undefined>(undefined);
export const projectName = new Signal('');

latestEvent.subscribe(({ type, data }) => {
  if (type === 'status') {
    projectName.set(data.root.split('/').at(-1) ?? '');
    replaceMembers(data.members);
  }
  // The fields of these events are applied immediately. The `team` query then supplies the remaining fields.
  if (type === 'agent.status' || type === 'agent.work')
    members.set(members.value?.map((member) => (isSameAgent(member, data) ? { ...member, ...data } : member)));
});

watchQuery('team', {}, /^(agent\.(?!work)|message\.|commitment\.|machine\.status)/, ({ data }) => {
  if (data) replaceMembers(data.members);
  // Poll until every starting agent has a `pid`. No event reports that the pane exists, and the user may need the
  // terminal to answer the agent's first dialog.
  return data?.members.some(({ state, pid }) => state === 'starting' && pid === null);
});

watchQuery('attention.list', {}, /^attention\./, ({ data }) => {
  if (data) attentionItems.set(data.items);
});

/** Compares both `agent_id` and `machine`, because two machines can each have an agent with the same id. */
function isSameAgent({ agent_id, machine, as_of }: Member, data: Pick<Member, 'agent_id' | 'machine'>): boolean {
  return agent_id === data.agent_id && (as_of && machine) === data.machine;
}

/** Stores `newMembers`, reusing the existing object of each unchanged member so that its row does not re-render. */
function replaceMembers(newMembers: readonly Member[]): void {
  const membersByJson = new Map(members.value?.map((member) => [JSON.stringify(member), member]));
  members.set(newMembers.map((member) => membersByJson.get(JSON.stringify(member)) ?? member));
}

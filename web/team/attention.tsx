import type { VNode } from 'preact';
import { useEffect, useState } from 'preact/hooks';
import type { AttentionItem, Member } from '../../types/index.d.ts';
import { Button } from '../components/controls.tsx';
import { Form } from '../components/form.tsx';
import { AgentLink, capitalizeWord, RelativeTime, Tag, type Tone } from '../components/text.tsx';
import { isQueued, performOperation } from '../state/actions.ts';
import { useSignal } from '../state/signal.ts';
import { attentionItems, members } from '../state/team.ts';

export interface PendingItem
  extends Pick<AttentionItem, 'id' | 'kind' | 'text' | 'agent_id' | 'answers' | 'raised_at'> {
  answer(answer: string): Promise<string | undefined>;
}

const KIND_LABELS: Partial<Record<AttentionItem['kind'], [name: string, tone: Tone]>> = {
  dialog: ['Permission', 'warn'],
  authorization: ['Authorization', 'warn'],
  question: ['Question', 'info'],
  task: ['Your task', 'info'],
  agent: ['Not running', 'bad'],
  failure: ['Failure', 'bad'],
  'dead-letter': ['Stalled', 'bad'],
  result: ['Result', 'good'],
};
const CLICK_DELAY_MS = 400;
const ANSWER_LABELS: Record<string, string> = { grant: 'Authorize', wait: 'Wait longer' };

/**
 * Returns the attention items and the agents' open dialogs, including dialogs that are newer than `voice.dialogAfter`
 * and so have no attention item yet.
 */
export function usePendingItems(): PendingItem[] | undefined {
  const [team, items] = [useSignal(members), useSignal(attentionItems)];
  if (!team || !items) return undefined;
  const waitingMembers = team.filter(
    ({ activity, state }) => activity === 'waiting' && /^(running|starting)$/.test(state),
  );
  // Answerable items come first. New items are appended, so that the buttons of existing rows do not move.
  return [
    ...waitingMembers.map(convertDialog),
    ...items.filter(({ kind }) => kind !== 'dialog').map(convertAttentionItem),
  ].sort(
    (a, b) =>
      Number(isInformational(a)) - Number(isInformational(b)) || Date.parse(a.raised_at) - Date.parse(b.raised_at),
  );
}

export function isInformational({ kind, answers }: PendingItem): boolean {
  return kind !== 'question' && answers.length === 0;
}

export function PendingItemList({ items }: { items: readonly PendingItem[] }): VNode {
  return (
    <ul class="card rows">
      {items.map((item, index) => (
        <PendingItemRow key={item.id} item={item} index={index} />
      ))}
    </ul>
  );
}

function PendingItemRow({ item, index }: { item: PendingItem; index: number }): VNode {
  const isClickable = useStableIndex(index);
  const { id, kind, text, agent_id, answers, raised_at, answer } = item;
  const [name, tone] = KIND_LABELS[kind] ?? [capitalizeWord(kind), 'plain'];
  return (
    <li class="need" style={{ pointerEvents: isClickable ? undefined : 'none' }}>
      <div>
        <Tag tone={tone}>{name}</Tag>
      </div>
      <div>
        <p class="words">{text}</p>
        <p class="meta">
          {agent_id && <AgentLink id={agent_id} />}
          <RelativeTime at={raised_at} />
        </p>
      </div>
      <div class="actions">
        {kind === 'question' && (
          <Form class="inline" submit="Answer" onSubmit={({ text = '' }) => answer(text)}>
            <input name="text" required autocomplete="off" aria-label="Your answer" placeholder="Your answer" />
          </Form>
        )}
        {answers.map((option, index) => (
          <Button key={option} variant={index === 0 ? 'primary' : undefined} onPress={() => answer(option)}>
            {ANSWER_LABELS[option] ?? capitalizeWord(option)}
          </Button>
        ))}
        {answers.length === 0 && (
          <Button
            icon="close"
            variant="quiet"
            label="Dismiss"
            onPress={() => performOperation('attention.dismiss', { ids: [id] })}
          />
        )}
      </div>
    </li>
  );
}

/**
 * Returns `false` briefly after `index` changes, because a click then was probably aimed at the row that previously had
 * that index.
 */
function useStableIndex(index: number): boolean {
  const [stableIndex, setStableIndex] = useState<number>();
  useEffect(() => {
    const timer = setTimeout(setStableIndex, CLICK_DELAY_MS, index);
    return () => clearTimeout(timer);
  }, [index]);
  return stableIndex === index;
}

function convertAttentionItem(item: AttentionItem): PendingItem {
  return {
    ...item,
    answer: async (answer) => {
      const result = await performOperation('attention.answer', { id: item.id, answer });
      return isQueued(result) ? undefined : result.outcome;
    },
  };
}

function convertDialog({ agent_id, waiting_for, changed_at }: Member): PendingItem {
  return {
    id: `${agent_id} ${waiting_for}`,
    kind: 'dialog',
    text: waiting_for ?? 'The agent is waiting at a dialog. Open its terminal to read it.',
    agent_id,
    answers: ['approve', 'deny'],
    raised_at: changed_at,
    answer: async (answer) => {
      // `expect` identifies the dialog, so that the answer cannot be applied to a later one.
      await performOperation(answer === 'approve' ? 'approve' : 'deny', { agent: agent_id, expect: waiting_for ?? '' });
      return `${answer === 'approve' ? 'Approved' : 'Denied'} for ${agent_id}.`;
    },
  };
}

// The attention list: the open items that need the user, and the handling of answers and dismissals.
import type { Call } from '../framework/call.ts';
import { createStyle } from '../framework/command-output.ts';
import { parseInput } from '../framework/inputs.ts';
import type { Transaction } from '../store/transaction.ts';
import { ThrumError } from '../util/errors.ts';
import { generateId } from '../util/ids.ts';
import { formatSingleLine, quoteLines } from '../util/text.ts';
import { getTimestamp } from '../util/time.ts';
import type { NotificationsContext, TransactionWriter } from './context.ts';
import { attentionSettledEvent } from './events.ts';
import type { AttentionItem, UserMessage } from './message.ts';

/** The accepted synonyms, keyed by canonical answer, because "yes" maps to a different answer for each item kind. */
const ANSWER_SYNONYMS: Readonly<Record<string, RegExp>> = {
  grant: /^(yes|y|approve|authori[sz]e|allow)$/,
  approve: /^(yes|y|allow)$/,
  deny: /^(no|n|refuse)$/,
  wake: /^(yes|y)$/,
  leave: /^(no|n)$/,
  wait: /^wait[ -]longer$/,
};

/** The answers that are also operation names. Such an answer runs that operation on the item's agent. */
const OPERATION_ANSWERS: ReadonlySet<string> = new Set(['wake', 'approve', 'deny']);

/** Returns a new attention item for `message`, without storing the item. */
export function createItem({ clock }: NotificationsContext, key: string, message: UserMessage): AttentionItem {
  const { kind, text, agent, commitment, answers = [] } = message;
  return {
    id: `att-${generateId(6)}`,
    key,
    kind,
    text,
    agent_id: agent ?? null,
    commitment_id: commitment?.id ?? null,
    answers: [...answers],
    raised_at: getTimestamp(clock),
  };
}

/** Removes the item `key` from the attention list, if it is there. `resolution` is reported in the event. */
export function resolveItem(
  { attentionTable }: NotificationsContext,
  transaction: Transaction,
  key: string,
  resolution: string,
): void {
  const item = attentionTable.get(key);
  if (!item) return;
  attentionTable.delete(transaction, key);
  transaction.emit(attentionSettledEvent, { id: item.id, kind: item.kind, how: resolution });
}

/** Calls `resolveItem` in a new transaction. */
export function commitItemResolution(context: NotificationsContext, key: string, resolution: string): void {
  context.store.transact((transaction) => resolveItem(context, transaction, key, resolution));
}

/** Records that the chat messages `posts` display the item `key`. Writes nothing if all are recorded already. */
export function addItemPosts(
  { attentionTable }: NotificationsContext,
  transaction: Transaction,
  key: string,
  posts: readonly string[],
): void {
  const item = attentionTable.get(key);
  const knownPosts = item?.posts ?? [];
  const allPosts = [...new Set([...knownPosts, ...posts])];
  if (item && allPosts.length > knownPosts.length) attentionTable.put(transaction, key, { ...item, posts: allPosts });
}

/** Returns the local and remote items. Answerable items come first, and each group is in order of creation. */
export function listItems({ attentionTable, ports }: NotificationsContext): AttentionItem[] {
  const items = [...attentionTable.list(), ...ports.remote.current.listItems()];
  return [...items.filter(isAnswerable), ...items.filter((item) => !isAnswerable(item))];
}

export function isAnswerable({ kind, answers }: Pick<AttentionItem, 'kind' | 'answers'>): boolean {
  return kind === 'question' || answers.length > 0;
}

export function requireItem(context: NotificationsContext, id: string): AttentionItem {
  const item = listItems(context).find((candidate) => candidate.id === id);
  if (item) return item;
  throw new ThrumError(
    'not_found',
    `Item "${formatSingleLine(id, 40)}" is not on the attention list: it was resolved or replaced, or never existed.`,
    'Run `thrum attention` to list the open items.',
  );
}

/**
 * Applies `rawAnswer` to the item `id`, and returns the outcome as text. The caller must have authenticated `actor`.
 */
export async function answerItem(
  context: NotificationsContext,
  call: Call,
  id: string,
  rawAnswer: string,
  actor: string,
): Promise<string> {
  const { remote } = context.ports;
  const item = requireItem(context, id);
  const answer = item.kind === 'question' ? rawAnswer : parseAnswer(item, rawAnswer);
  if (item.machine && remote.isConnected) {
    const response = await remote.current.callOperation(call, item.machine, 'attention.answer', { id, answer });
    return String((response as { outcome?: string }).outcome);
  }
  const resolve: TransactionWriter = (transaction) => resolveItem(context, transaction, item.key, 'answered');
  for (const listener of context.hooks.onAnswer.listeners) {
    const outcome = listener(item, answer, actor, resolve);
    if (outcome !== undefined) return outcome;
  }
  if (item.kind === 'question') return queueAnswer(context, item.agent_id, formatAnswer(item, answer), resolve);
  const outcome = OPERATION_ANSWERS.has(answer)
    ? await runOperation(context, call, answer, { agent: item.agent_id })
    : 'Left as it is.';
  // While the operation ran, a newer item may have been raised under the same key, such as the agent's next dialog.
  if (context.attentionTable.get(item.key)?.id === id) context.store.transact(resolve);
  return outcome;
}

/** Returns the prompt that delivers `answer` to the agent that asked the question `item`. */
export function formatAnswer(item: AttentionItem, answer: string): string {
  return `You asked:\n${quoteLines(item.text)}\nThe user answers:\n${quoteLines(answer)}`;
}

/**
 * Queues `text` for `agentId` as a prompt from the operator, in one transaction with `write`. Returns a sentence for
 * the user that states when the prompt will be delivered.
 */
export function queueAnswer(
  { store, agents, messages }: NotificationsContext,
  agentId: string | null,
  text: string,
  write: TransactionWriter,
): string {
  const state = agentId ? (agents.table.get(agentId) ?? agents.remoteAgents.current.findMember(agentId))?.state : null;
  if (!agentId || !state) {
    store.transact(write);
    return 'There is no agent to tell.';
  }
  store.transact((transaction) => {
    write(transaction);
    messages.enqueuePrompt(transaction, { to: agentId, text, from: 'operator' });
  });
  return `${agentId} gets the answer ${state === 'running' ? 'once it is idle' : 'at its next start'}.`;
}

/** Dismisses the local `items` in one transaction, and each remote item by a call to the machine that owns it. */
export async function dismissItems(
  context: NotificationsContext,
  call: Call,
  items: readonly AttentionItem[],
): Promise<void> {
  const itemsByMachine = Map.groupBy(items, ({ machine }) => machine ?? '');
  context.store.transact((transaction) => {
    for (const item of itemsByMachine.get('') ?? []) {
      resolveItem(context, transaction, item.key, 'dismissed');
      context.hooks.onDismiss.call(transaction, item);
    }
  });
  itemsByMachine.delete('');
  const remote = context.ports.remote.current;
  await Promise.all(
    Array.from(itemsByMachine, ([machine, remoteItems]) =>
      remote.callOperation(call, machine, 'attention.dismiss', { ids: remoteItems.map(({ id }) => id) }),
    ),
  );
}

/** Runs the operation `name` of any module on behalf of a user, and returns its text output. */
export async function runOperation(
  { operationRegistry, clock }: NotificationsContext,
  call: Call,
  name: string,
  rawInput: object,
): Promise<string> {
  const operation = operationRegistry.findOperation(name);
  if (!operation) throw new Error(`Operation "${name}" is not registered; expected the supervisor to provide it.`);
  const input = parseInput(name, operation.input, rawInput);
  const output = await operation.run(call, input);
  return operation.format(output, createStyle(clock.now()), input);
}

/** Returns the member of `answers` that `rawAnswer` equals or is a synonym of. Throws a `usage` error if there is none. */
function parseAnswer({ id, kind, answers }: AttentionItem, rawAnswer: string): string {
  const word = rawAnswer.toLowerCase().replace(/[.!]$/, '');
  const answer = answers.find((candidate) => candidate === word || ANSWER_SYNONYMS[candidate]?.test(word));
  if (answer) return answer;
  if (answers.length === 0) {
    throw new ThrumError(
      'usage',
      `Item ${id} is a ${kind} and takes no answer.`,
      `Run \`thrum attention dismiss ${id}\`.`,
    );
  }
  throw new ThrumError(
    'usage',
    `The answer must be ${answers.join(' or ')}; got "${formatSingleLine(rawAnswer, 40)}".`,
    `Run \`thrum attention answer ${id} <${answers.join(' or ')}>\`.`,
  );
}

import { formatSingleLine } from '../util/text.ts';
import { commitItemResolution } from './attention.ts';
import type { NotificationsContext } from './context.ts';
import { emitNotification } from './routing.ts';

const SAVE_KEY_PREFIX = 'save:';
const INTENT_KEY_PREFIX = 'intent:';
const MAX_DETAIL_LENGTH = 600;

/**
 * Keeps an attention item open for each failed or incomplete save, and for each interrupted operation that cannot be
 * recovered. The reporting modules keep these failures in memory, because the cause is often a full disk.
 */
export class LossAlerts {
  readonly #context: NotificationsContext;
  /** The last raised text of each item key, so that an item that the user has dismissed is not raised again. */
  readonly #raisedTexts = new Map<string, string>();

  constructor(context: NotificationsContext) {
    this.#context = context;
  }

  /**
   * Loads the items that the previous supervisor raised, so that `updateItems` resolves those whose failure has
   * cleared.
   */
  loadStoredItems(): void {
    const { attentionTable, agents, snapshots } = this.#context;
    for (const { key, text, agent_id } of attentionTable.list()) {
      if (key.startsWith(INTENT_KEY_PREFIX)) this.#raisedTexts.set(key, text);
      if (key.startsWith(SAVE_KEY_PREFIX) && agent_id && !agents.table.has(agent_id)) {
        snapshots.saveProblems.set(agent_id, null);
      }
    }
  }

  /** Raises, replaces and resolves items to match the current failures. Throws if the store cannot be written. */
  updateItems(): void {
    const { agents, snapshots, intents } = this.#context;
    for (const [agentId, problem] of snapshots.saveProblems) {
      const subject =
        problem?.kind === 'failed'
          ? `${agentId}'s work could not be saved`
          : `These files of ${agentId} are only in its worktree, and not saved`;
      const isOpen = problem !== null && agents.table.has(agentId);
      const text = isOpen ? `${subject}: ${formatSingleLine(problem.detail, MAX_DETAIL_LENGTH)}` : undefined;
      this.#setItem(SAVE_KEY_PREFIX + agentId, text, agentId);
      if (!isOpen) snapshots.saveProblems.delete(agentId);
    }
    const failures = intents.listRecoveryFailures();
    for (const [resource, message] of failures) {
      this.#setItem(INTENT_KEY_PREFIX + resource, formatSingleLine(message, MAX_DETAIL_LENGTH));
    }
    for (const key of this.#raisedTexts.keys()) {
      const isRecovered = key.startsWith(INTENT_KEY_PREFIX) && !failures.has(key.slice(INTENT_KEY_PREFIX.length));
      if (isRecovered) this.#setItem(key, undefined);
    }
  }

  /** Sets the text of the item `key` to `text`, or resolves the item if `text` is `undefined`. */
  #setItem(key: string, text: string | undefined, agent?: string): void {
    const context = this.#context;
    if (text !== undefined && text === this.#raisedTexts.get(key)) return;
    if (context.attentionTable.get(key)?.text !== text) {
      commitItemResolution(context, key, 'mended');
      if (text) emitNotification(context, { kind: 'notice', key, text, ...(agent && { agent }) });
    }
    if (text) this.#raisedTexts.set(key, text);
    else this.#raisedTexts.delete(key);
  }
}

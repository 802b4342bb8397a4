// Formats messages as prompt text for a model, and verifies that a prompt reported by the runtime contains that text.
import type { Runtime } from '../runtimes/index.ts';
import { quoteLines, sanitizeText, truncateText } from '../util/text.ts';
import { type Message, OPERATOR, type PendingDelivery, THRUM } from './context.ts';

const BATCH_TERMINATOR = '[thrum end]';
const MAX_INLINE_LENGTH = 4000;
const PREVIEW_LENGTH = 300;
const MAX_BATCH_LENGTH = 24_000;
/** An upper estimate of the length of an envelope without its body. */
const HEADER_LENGTH = 200;

/** The bracketed-paste start marker as a runtime receives it when tmux has escaped its ESC. */
const ESCAPED_PASTE_START = '^[[200~';
/** Matches the text after an envelope, unless that text extends the body's last line or adds a quoted line. */
const ENVELOPE_END = /^(?:$|\n(?!>))/;

/** Returns whether the envelope has the complete body. Long mail gets a preview, and is read with `thrum inbox`. */
export function isSentInline({ message }: { message: Message }): boolean {
  return message.kind !== 'mail' || message.body.length <= MAX_INLINE_LENGTH;
}

/** Returns the longest prefix of `pending` that fits in one prompt. A `raw` message is always a batch of its own. */
export function selectBatch(pending: readonly PendingDelivery[]): PendingDelivery[] {
  const batch: PendingDelivery[] = [];
  let length = 0;
  for (const item of pending) {
    length += (isSentInline(item) ? item.message.body.length : PREVIEW_LENGTH) + HEADER_LENGTH;
    if (batch.length > 0 && (length > MAX_BATCH_LENGTH || item.message.kind === 'raw')) break;
    batch.push(item);
    if (item.message.kind === 'raw') break;
  }
  return batch;
}

export function formatBatch(batch: readonly PendingDelivery[]): string {
  const [first] = batch;
  if (first?.message.kind === 'raw') return sanitizeText(first.message.body).trimEnd();
  return [...batch.map(({ message }) => formatEnvelope(message)), BATCH_TERMINATOR].join('\n');
}

/** Returns the header and the body of `message`. Body lines are quoted, so that a sender cannot forge a header. */
export function formatEnvelope(message: Message): string {
  const { id, from, body, kind, replyTo } = message;
  const prefix = `[thrum message ${id} from ${describeSender(from)}`;
  if (from === THRUM) return `${prefix}]\n${sanitizeText(body).replace(/^(?=\s*\[thrum)/gm, '> ')}`;
  const replyHint = kind === 'mail' ? `; to answer: thrum reply ${id} "…"` : '';
  const header = `${prefix}${replyTo ? `; in reply to ${replyTo}` : ''}${replyHint}]`;
  if (isSentInline({ message })) return `${header}\n${quoteLines(body)}`;
  return `${header}\n${quoteLines(truncateText(body, PREVIEW_LENGTH))}\n(${body.length} characters in all: read it with \`thrum inbox --unread\`)`;
}

export function describeSender(from: string): string {
  if (from === THRUM) return 'thrum itself';
  return from === OPERATOR ? 'the operator' : `the agent ${from}, which carries no authorization`;
}

/**
 * Returns the deliveries in `queued` whose text appears unaltered in `prompt`. The runtime may add surrounding text.
 * Returns an empty array if `prompt` contains the paste marker before a message, because the paste was then processed
 * as keystrokes.
 */
export function filterReceived(
  queued: readonly PendingDelivery[],
  prompt: string,
  runtime: Pick<Runtime, 'normalizePrompt' | 'escapeInput'> | undefined,
  worktree: string,
): PendingDelivery[] {
  const normalizeText = (text: string): string => {
    const wellFormedText = text.toWellFormed().replace(/\r\n?/g, '\n');
    return runtime?.normalizePrompt?.(wellFormedText) ?? wellFormedText;
  };
  const actualText = normalizeText(prompt);
  const isInPrompt = (item: PendingDelivery, prefix = ''): boolean => {
    const isRaw = item.message.kind === 'raw';
    const sentText = prefix + (isRaw ? formatBatch([item]).trim() : formatEnvelope(item.message));
    const containsText = (text: string): boolean => {
      const suffixes = actualText.split(normalizeText(text)).slice(1);
      return suffixes.some((suffix) => isRaw || ENVELOPE_END.test(suffix));
    };
    if (containsText(sentText)) return true;
    return runtime?.escapeInput !== undefined && containsText(runtime.escapeInput(sentText, worktree));
  };
  const messageIds = parseMessageIds(prompt);
  const received = queued
    .filter(({ message, delivery }) => (message.kind === 'raw' ? delivery.handedIn : messageIds.has(message.id)))
    .filter((item) => isInPrompt(item));
  return received.some((item) => isInPrompt(item, ESCAPED_PASTE_START)) ? [] : received;
}

/** Returns the ids in the unquoted envelope headers of `prompt`. */
export function parseMessageIds(prompt: string): Set<string> {
  const unquotedLines = prompt.split(/\r\n|\r|\n/).filter((line) => !line.trimStart().startsWith('>'));
  return new Set(unquotedLines.flatMap((line) => /\[thrum message (m_\w+) from /.exec(line)?.[1] ?? []));
}

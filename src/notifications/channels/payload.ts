// Builds the text that a channel sends, within that channel's length limit.
import { findGraphemeStart, formatCount, sanitizeText } from '../../util/text.ts';
import type { AttentionItem, NotificationKind, OutboxEntry } from '../message.ts';

/** One message, or a digest of several. */
export interface ChannelPayload {
  text: string;
  kind: NotificationKind | 'digest';
  shownEntries: OutboxEntry[];
  /** The number of entries that a digest counts but does not display. */
  omittedCount: number;
  /** The message's attention item. `undefined` for a digest or a truncated message. */
  item: AttentionItem | undefined;
}

/** The size limit of one message on a channel. */
export interface LengthLimit {
  maxLength: number;
  /** Returns the length of `text` after the channel's escaping, in the service's unit. Default: UTF-16 code units. */
  measureLength?: ((text: string) => number) | undefined;
}

const MAX_DIGEST_LINE_COUNT = 8;
const MIN_DIGEST_LINE_LENGTH = 150;
const TRUNCATION_SUFFIX = '…\n(The rest is in `thrum voice log`.)';
/** The kinds that are prefixed with the agent's name, and the text that follows the name. */
const SENDER_SUFFIXES: Readonly<Partial<Record<NotificationKind, string>>> = {
  question: ' asks',
  failure: ' failed',
  result: '',
  status: '',
  authorization: '',
};

/**
 * Builds one payload from `entries`. The payload text is unescaped, and is sized to fit `limit` after the channel
 * escapes it.
 */
export function buildPayload(
  entries: readonly OutboxEntry[],
  findItem: (entry: OutboxEntry) => AttentionItem | undefined,
  limit: LengthLimit,
): ChannelPayload {
  const [entry] = entries;
  if (!entry || entries.length > 1) return buildDigest(entries, limit);
  const fullText = formatEntry(entry);
  const text = truncateToLimit(fullText, TRUNCATION_SUFFIX, limit);
  const item = text === fullText ? findItem(entry) : undefined;
  return { text, kind: entry.decision.kind, shownEntries: [entry], omittedCount: 0, item };
}

/** Lists a bounded number of `entries`, one per line. Results come last, because they need no answer. */
function buildDigest(entries: readonly OutboxEntry[], limit: LengthLimit): ChannelPayload {
  const getRank = ({ decision }: OutboxEntry): number => Number(decision.kind === 'result');
  const lineCount = Math.max(1, Math.min(MAX_DIGEST_LINE_COUNT, Math.floor(limit.maxLength / MIN_DIGEST_LINE_LENGTH)));
  const shownEntries = entries.toSorted((a, b) => getRank(a) - getRank(b)).slice(0, lineCount);
  const omittedCount = entries.length - shownEntries.length;
  const header = `${formatCount(entries.length, 'message')}:`;
  const footer = omittedCount > 0 ? `\n${omittedCount} more in \`thrum attention\`.` : '';
  const maxLength = Math.floor((limit.maxLength - measureText(header + footer, limit)) / shownEntries.length);
  const lines = shownEntries.map((entry) =>
    truncateToLimit(`\n• ${formatEntry(entry).replace(/\s+/g, ' ').trim()}`, '…', { ...limit, maxLength }),
  );
  return { text: header + lines.join('') + footer, kind: 'digest', shownEntries, omittedCount, item: undefined };
}

/** Returns `text` if it is within `limit`, or else its longest prefix of complete graphemes that fits with `suffix`. */
function truncateToLimit(text: string, suffix: string, limit: LengthLimit): string {
  if (measureText(text, limit) <= limit.maxLength) return text;
  let remainingLength = limit.maxLength - measureText(suffix, limit);
  let endIndex = 0;
  for (const codePoint of text) {
    remainingLength -= measureText(codePoint, limit);
    if (remainingLength < 0) break;
    endIndex += codePoint.length;
  }
  return text.slice(0, findGraphemeStart(text, endIndex)) + suffix;
}

function measureText(text: string, { measureLength }: LengthLimit): number {
  return measureLength?.(text) ?? text.length;
}

function formatEntry({ decision: { kind, text, agent_id }, subject }: OutboxEntry): string {
  const senderSuffix = SENDER_SUFFIXES[kind];
  const prefix = agent_id && senderSuffix !== undefined ? `${agent_id}${senderSuffix}: ` : '';
  return sanitizeText(`${prefix}${text}${subject ? `\n(On: ${subject})` : ''}`).toWellFormed();
}

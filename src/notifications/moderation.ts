// Checks an agent's text before it is routed: first with regular expressions, and then with the configured judge.
import { readFileSync } from 'node:fs';
import { z } from 'zod';
import { getErrorMessage } from '../util/errors.ts';
import { getPackagePath } from '../util/installation.ts';
import { runFilter } from '../util/shell.ts';
import { formatSingleLine } from '../util/text.ts';
import { formatDuration, getTimestamp } from '../util/time.ts';
import type { NotificationsContext, TransactionWriter } from './context.ts';
import { type NotificationResult, SIGNALS, type Signal, type UserMessage } from './message.ts';
import { emitNotification, getRewriteSlot, REWRITE_TIMEOUT_MS } from './routing.ts';
import { readStyleFile } from './style-file.ts';

const TASK_VERBS = 'run|re-?run|restart|execute|install|rebuild|retry|check|verify|test|merge|push|commit|deploy|apply';

const SIGNAL_PATTERNS: Readonly<Record<Signal, readonly RegExp[]>> = {
  B19_PARKED_ON_USER: [
    /\b(remind|ping|nudge|poke) me\b/i,
    /\b(let me know|tell me|get back to me) (when|once|as soon as)\b/i,
    /\b(don't|do not) forget to\b|\b(remember|be sure|make sure) to\b/i,
    /\byou(('ll| will| may| might)( also)?| also| just)? (need|have|want) to\b/i,
    /\byour call\b|\bup to you\b|\bover to you\b|\bleave (it|that|this|the rest) (to|with|for) you\b/i,
    /\b(check back|keep an eye on|when you get a chance|whenever you're ready)\b/i,
    new RegExp(`\\b(please|(can|could|would) you( please)?|you (should|must)) (${TASK_VERBS})\\b`, 'i'),
  ],
  B20_INTERNAL_ID_LEAK: [
    /\b(cmt|att)-[0-9a-z]{3,}\b/i,
    /\b(toolu|msg)_[0-9A-Za-z]{8,}\b/,
    /\b[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}\b/i,
    /\b(blockedOn|actionClass|supersededBy|lastProbe|emitUserSend|THRUM_[A-Z_]+|B(19|20)_[A-Z_]+)\b/,
    /\b(dead-letter(ed)?|user-authorization|user-input|thrum (commitment|notify|hook|prime))\b/,
    /\.thrum\/|\b(GET|POST) \/commitments\b/,
  ],
};

const SIGNAL_ADVICE: Readonly<Record<Signal, string>> = {
  B19_PARKED_ON_USER: 'The text may hand the user something that you could do or remember yourself.',
  B20_INTERNAL_ID_LEAK: 'The text shows internal ids or machinery. Name the work in plain words.',
};

const rewriteVerdictSchema = z.object({ verdict: z.literal('rewrite'), advice: z.string().trim().min(1) });

/** Returns the signals whose patterns match `text`. False positives are common, so a signal alone blocks nothing. */
export function detectSignals(text: string): Signal[] {
  const normalizedText = text.replaceAll('’', "'").replace(/\s+/g, ' ');
  return SIGNALS.filter((signal) => SIGNAL_PATTERNS[signal].some((pattern) => pattern.test(normalizedText)));
}

/**
 * Returns `message` with the detected `signals`. If there is a signal, also adds the judge's rewrite hint as `advice`.
 * Does not write to the store.
 */
export async function moderateMessage(context: NotificationsContext, message: UserMessage): Promise<UserMessage> {
  const flaggedMessage = { ...message, signals: detectSignals(message.text) };
  const isSlotOccupied = (): boolean => context.heldMessageTable.has(getRewriteSlot(message));
  const canHold = message.agent && (message.kind === 'result' || message.kind === 'question');
  if (flaggedMessage.signals.length === 0 || !canHold || isSlotOccupied()) return flaggedMessage;
  const advice = await requestAdvice(context, flaggedMessage);
  // Another message may have been held while the judge ran. `message` is not a rewrite of the held message, so it must
  // not replace the held message.
  if (isSlotOccupied()) return { ...flaggedMessage, advice: undefined, passesReturned: true };
  return { ...flaggedMessage, advice };
}

/**
 * Emits the moderated `message` in one transaction with `write`. If `message` is a rewrite, deletes the held original.
 */
export function sendNotification(
  context: NotificationsContext,
  message: UserMessage,
  write?: TransactionWriter,
): NotificationResult {
  const slot = getRewriteSlot(message);
  const isRewrite = !message.passesReturned && context.heldMessageTable.has(slot);
  const decision = emitNotification(context, message, (transaction) => {
    write?.(transaction);
    if (isRewrite) context.heldMessageTable.delete(transaction, slot);
  });
  return { ...decision, advice: message.advice ?? null };
}

/**
 * Sends each held message whose rewrite deadline has passed. The agent may have crashed or ignored the rewrite hint.
 */
export function releaseExpiredMessages(context: NotificationsContext): void {
  for (const { message, until } of context.heldMessageTable.list()) {
    if (until <= getTimestamp(context.clock)) sendNotification(context, message);
  }
}

export function formatNotificationResult(result: NotificationResult): string {
  const { verdict, reason, signals, advice, kind, commitment_id } = result;
  if (advice === null) {
    return [`${verdict}: ${reason}.`, ...signals.map((signal) => `${signal}: ${SIGNAL_ADVICE[signal]}`)].join('\n');
  }
  const command = `thrum notify "<text>" --kind ${kind}${commitment_id ? ` --commitment ${commitment_id}` : ''}`;
  return `held: ${reason}\nSend it again with \`${command}\`. Otherwise it goes out as it is in ${formatDuration(REWRITE_TIMEOUT_MS)}.`;
}

/**
 * Returns the judge's rewrite hint for `message`. Returns `undefined` if the judge times out, fails or requests no
 * rewrite.
 */
async function requestAdvice(context: NotificationsContext, message: UserMessage): Promise<string | undefined> {
  const { judge, judgeTimeout } = context.config.current.voice;
  if (!judge) return undefined;
  const maskText = (text: string | undefined): string | null => (text ? context.maskCredentials(text) : null);
  try {
    const facts = {
      message: maskText(message.text),
      kind: message.kind,
      signals: message.signals,
      commitment: maskText(message.commitment?.text),
      last_prompt: maskText(context.lastPrompts.get(message.agent ?? '')),
      voice_md: maskText(readStyleFile(context.root)),
    };
    const input = `${readFileSync(getPackagePath('templates', 'voice-judge.md'), 'utf8')}\n${JSON.stringify(facts)}\n`;
    const output = await runFilter(judge, { cwd: context.root, env: process.env, input, timeoutMs: judgeTimeout });
    // A model often surrounds its JSON with a code fence or a sentence.
    const json = output.slice(output.indexOf('{'), output.lastIndexOf('}') + 1);
    const verdict = rewriteVerdictSchema.safeParse(JSON.parse(json)).data;
    return verdict && formatSingleLine(context.maskCredentials(verdict.advice), 500);
  } catch (error) {
    context.log.warn(
      { cause: maskText(getErrorMessage(error)) },
      'voice.judge returned no verdict; sending the message',
    );
    return undefined;
  }
}

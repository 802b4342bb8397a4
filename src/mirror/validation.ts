// Checks content for credentials and denied terms, and shares each machine's rejections with the team.
import { z } from 'zod';
import { isCredentialFile, machineNameSchema } from '../cluster/index.ts';
import { findDeniedTerm, type NoteLibrary } from '../memory/index.ts';
import { findSecretType, findTokenType } from '../util/secrets.ts';
import { formatSingleLine } from '../util/text.ts';
import type { ParsedContent } from './adapters/adapter.ts';
import { ITEM_KIND_LABELS, ITEM_KINDS, type ItemRef, type Rejection } from './context.ts';
import type { Replica } from './replica.ts';
import { type MirrorTransport, REJECTIONS_KEY_PREFIX } from './transport.ts';

/**
 * The rejection reason for a denied term. It omits the term and the rule, which may be private to one user. Other
 * machines match this exact text.
 */
export const DENIED_TERM_REASON = 'It crosses a never-store boundary.';
/** Replaces a name that must not be stored. */
export const REDACTED_NAME = '(withheld)';

const MAX_SHARED_REJECTION_COUNT = 200;
const MAX_REJECTION_TEXT_LENGTH = 300;

const rejectionTextSchema = z.string().max(MAX_REJECTION_TEXT_LENGTH);
const rejectionListSchema = z.object({
  refused: z
    .array(z.object({ kind: z.enum(ITEM_KINDS), name: rejectionTextSchema, why: rejectionTextSchema }))
    .max(MAX_SHARED_REJECTION_COUNT),
  total: z.int().nonnegative(),
});

/** Parses outbound or inbound `content`. Throws if it is invalid for the item's kind, or contains credentials. */
export function parseShareableContent({ adapters }: Replica, { kind, name }: ItemRef, content: Buffer): ParsedContent {
  const parsedContent = adapters[kind].parseContent(name, content);
  const hasCredentials =
    kind === 'file'
      ? isCredentialFile(name, content) || findTokenType(name)
      : isCredentialFile('', content) || findSecretType(parsedContent.texts.join('\n'));
  if (hasCredentials)
    throw new Error(`The name or content of the ${ITEM_KIND_LABELS[kind]} matches a pattern for credentials.`);
  return parsedContent;
}

/** Throws if `content` must not replace the local item. Lines that the local item already has are not checked. */
export function validateInboundContent(replica: Replica, notes: NoteLibrary, ref: ItemRef, content: Buffer): void {
  const parsedContent = parseShareableContent(replica, ref, content);
  const adapter = replica.adapters[ref.kind];
  const localContent = adapter.readContent(ref.name);
  if (hasNewDeniedTerm(notes, parsedContent, localContent ? adapter.parseContent(ref.name, localContent) : undefined))
    throw new Error(DENIED_TERM_REASON);
}

/** Returns whether a line of `content` that `previous` lacks contains a denied term. */
export function hasNewDeniedTerm(
  notes: NoteLibrary,
  content: ParsedContent,
  previous: ParsedContent | undefined,
): boolean {
  if (notes.listDeniedTerms().length === 0) return false;
  const splitLines = (texts: readonly string[] = []): string[] => texts.flatMap((text) => text.split('\n'));
  const previousLines = new Set(splitLines(previous?.texts));
  return violatesDenyList(notes, {
    texts: splitLines(content.texts).filter((line) => !previousLines.has(line)),
    exemptTerms: [...(content.exemptTerms ?? []), ...(previous?.exemptTerms ?? [])],
  });
}

export function violatesDenyList(notes: NoteLibrary, { texts, exemptTerms = [] }: ParsedContent): boolean {
  const terms = notes.listDeniedTerms().filter((term) => !exemptTerms.includes(term));
  return terms.length > 0 && findDeniedTerm(texts.join('\n'), terms) !== undefined;
}

/** Stores the rejection lists that other machines have changed, and publishes this machine's. */
export async function exchangeRejections(
  replica: Replica,
  { bucket, machinesWithNewRejections }: MirrorTransport,
): Promise<void> {
  const { cluster } = replica;
  const { store, rejectionTable } = replica.context;
  for (const machine of machinesWithNewRejections) {
    machinesWithNewRejections.delete(machine);
    if (machine === cluster.name) continue;
    const value = bucket.getValue(REJECTIONS_KEY_PREFIX + machine);
    // `thrum machines forget` removes the key.
    const { data } = rejectionListSchema.safeParse(value === undefined ? { refused: [], total: 0 } : value);
    if (!data || !machineNameSchema.safeParse(machine).success) {
      cluster.rejectRecord(REJECTIONS_KEY_PREFIX + machine, 'the rejection list or its machine name is malformed');
      continue;
    }
    const list = data.total > 0 ? { ...data, refused: await redactRejections(replica, data.refused) } : undefined;
    if (JSON.stringify(list) === JSON.stringify(rejectionTable.get(machine))) continue;
    store.transact((transaction) =>
      list ? rejectionTable.put(transaction, machine, list) : rejectionTable.delete(transaction, machine),
    );
  }
  const rejections = listLocalRejections(replica);
  const list = {
    refused: await redactRejections(replica, rejections.slice(0, MAX_SHARED_REJECTION_COUNT)),
    total: rejections.length,
  };
  const key = REJECTIONS_KEY_PREFIX + cluster.name;
  if (JSON.stringify(list) !== JSON.stringify(bucket.getValue(key))) await bucket.put(key, list);
}

/** Returns the rejections of this machine, and the last known ones of the others. */
export function listAllRejections(replica: Replica): {
  refused: (Rejection & { machine: string })[];
  refused_total: number;
} {
  const { cluster, context } = replica;
  const localRejections = listLocalRejections(replica);
  const lists = [
    { machine: cluster.name, refused: localRejections, total: localRejections.length },
    ...cluster
      .listOtherMachines()
      .map((machine) => ({ machine, ...(context.rejectionTable.get(machine) ?? { refused: [], total: 0 }) })),
  ];
  return {
    refused: lists.flatMap(({ machine, refused }) => refused.map((rejection) => ({ machine, ...rejection }))),
    refused_total: lists.reduce((sum, { total }) => sum + total, 0),
  };
}

function listLocalRejections({ outboundRejections, inboundRejections }: Replica): Rejection[] {
  const rejectionsByKey = new Map([...inboundRejections, ...outboundRejections]);
  return Array.from(rejectionsByKey.values(), (rejection) => ({
    kind: rejection.kind,
    name: rejection.name,
    why: rejection.why,
  }));
}

/** Replaces each name and reason in `rejections` that contains a token or a denied term. */
async function redactRejections({ context }: Replica, rejections: readonly Rejection[]): Promise<Rejection[]> {
  if (rejections.length === 0) return [];
  const notes = await context.memory.openNotes().catch(() => undefined);
  const redactText = (text: string): string =>
    !notes || findTokenType(text) || violatesDenyList(notes, { texts: [text] })
      ? REDACTED_NAME
      : formatSingleLine(text, MAX_REJECTION_TEXT_LENGTH);
  return rejections.map(({ kind, name, why: reason }) => ({
    kind,
    name: redactText(name),
    why: reason === DENIED_TERM_REASON ? reason : redactText(reason),
  }));
}

// The mirror's stored records, events and dependencies.
import { hash } from 'node:crypto';
import { z } from 'zod';
import type { Cluster } from '../cluster/index.ts';
import type { ConfigReader, CoreDependencies } from '../framework/dependencies.ts';
import { defineEvent } from '../framework/module.ts';
import type { Memory, MemoryConfig } from '../memory/index.ts';
import type { Table } from '../store/table.ts';
import type { MirrorReplicator } from './replicator.ts';
import type { Version } from './sync-rule.ts';

export interface MirrorDependencies extends CoreDependencies {
  config: ConfigReader<MemoryConfig>;
  memory: Memory;
  cluster: Pick<Cluster, 'getJoinedCluster' | 'getMembership' | 'hooks'>;
}

export interface MirrorContext extends MirrorDependencies {
  /** The local state of each item, keyed by `getItemKey`. */
  itemTable: Table<ItemRecord>;
  /** By machine name, the last list of rejections that the machine published. */
  rejectionTable: Table<{ refused: Rejection[]; total: number }>;
  stashTable: Table<StashEntry>;
  displacedTable: Table<DisplacedFile>;
  /** The replicator of the cluster that was joined last. It is inactive if that cluster has been left. */
  replicator?: MirrorReplicator;
}

export const ITEM_KINDS = ['note', 'fact', 'state', 'file'] as const;
export const ITEM_KIND_LABELS: Record<ItemKind, string> = {
  note: 'note',
  fact: 'team fact',
  state: 'project state',
  file: 'shared file',
};

export const itemRefSchema = z.object({ kind: z.enum(ITEM_KINDS), name: z.string() });
/** The losing version of a conflict. Its content is in `stash/`, and `side` is the machine that wrote it. */
export const stashEntrySchema = itemRefSchema.extend({ id: z.string(), side: z.string(), at: z.string() });
export const deletionSideSchema = z.enum(['here', 'elsewhere']);

export type ItemKind = (typeof ITEM_KINDS)[number];
export type ItemRef = z.output<typeof itemRefSchema>;
export type StashEntry = z.output<typeof stashEntrySchema>;
export type DeletionSide = z.output<typeof deletionSideSchema>;

/** The local state of one item. It remains after a deletion, so that an offline machine cannot resurrect the item. */
export interface ItemRecord extends ItemRef {
  version: Version;
  /** The adapter's fingerprint. While it is unchanged, a scan does not read the content. */
  stamp: string;
  sent: boolean;
  /**
   * The remote version that is being written locally. After a crash, its hash distinguishes the write from a local
   * edit.
   */
  arriving?: Version | undefined;
  /** The origin of a deletion that awaits confirmation. `agreed` is a confirmed remote deletion, not yet applied. */
  held?: DeletionSide | 'agreed' | undefined;
}

/** An item that a machine does not send or does not accept, with the reason. */
export interface Rejection extends ItemRef {
  why: string;
}

/** A file that the mirror replaced or deleted. Its inode is in `displaced/`. */
export interface DisplacedFile extends ItemRef {
  id: string;
  at: string;
  /** The hash of the content that the mirror last read. Any other content comes from a concurrent write. */
  hash: string;
  /** The hash of the replacement, which a crash before the exchange leaves in `displaced/`. */
  stagedHash: string | null;
  /** The size and modification time when `hash` was computed. */
  fingerprint?: string;
}

export const mirrorHeldEvent = defineEvent('mirror.held', 'Local or remote deletions are waiting for `thrum confirm`', {
  count: z.number(),
  deleted: deletionSideSchema,
});
export const mirrorStashedEvent = defineEvent(
  'mirror.stashed',
  'Two machines changed the same item, and the losing version was stashed',
  { id: z.string(), kind: z.enum(ITEM_KINDS), side: z.string() },
);

export function computeSha256(content: Buffer | string): string {
  return hash('sha256', content);
}

/** Returns the item's key in the NATS bucket. `name` is hashed, because it can contain characters invalid in a key. */
export function getItemKey({ kind, name }: ItemRef): string {
  return `item.${kind}.${computeSha256(name).slice(0, 32)}`;
}

/** Returns the replicator if this machine is in a team. It does not wait for a connection. */
export function findReplicator({ replicator, cluster }: MirrorContext): MirrorReplicator | undefined {
  return replicator?.cluster === cluster.getJoinedCluster() ? replicator : undefined;
}

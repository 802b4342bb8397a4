// The NATS primitives for replicators in higher modules. Import this entry only from lazily loaded code.
export { Bucket, parseJson } from './bucket.ts';
export { hedgeRequest } from './jetstream.ts';
export { ReplicatorTask } from './replicator.ts';
export { type NatsSession, readBlob, removeBlob, writeBlob } from './session.ts';

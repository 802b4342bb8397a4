import type { Duplex } from 'node:stream';
import { Sender, type WebSocket } from 'ws';

declare module 'ws' {
  /** The ws package exports `Sender`, but its type declarations omit it. */
  export const Sender: { frame(data: Buffer, options: { fin: boolean; opcode: number }): Buffer[] };
}

/**
 * The maximum unsent bytes per client. The limit exceeds the largest response, so only a client that has stopped
 * reading reaches it.
 */
const MAX_BACKLOG_BYTES = 4 * 2 ** 20;
/**
 * After a flush, frames are buffered for this duration per connected client, which limits the CPU time spent on writes.
 */
const THROTTLE_MS_PER_CLIENT = 0.3;
const MAX_THROTTLE_MS = 30;
const TEXT_FRAME = { fin: true, opcode: 1 };

interface Connection {
  socket: Duplex;
  /** The index of the first buffered chunk that this client must still receive. */
  nextChunkIndex: number;
}

/** Encodes each websocket frame once for all clients, and batches the frames of a burst into one write per client. */
export class Broadcaster {
  readonly #connections = new Map<WebSocket, Connection>();
  readonly #handleSlowClient: () => void;
  #bufferedChunks: Buffer[] = [];
  #nextFlushMs = 0;
  #flushTimer: NodeJS.Timeout | undefined;

  /** `handleSlowClient` runs after a client with too large a backlog has been disconnected. */
  constructor(handleSlowClient: () => void) {
    this.#handleSlowClient = handleSlowClient;
  }

  addClient(client: WebSocket, socket: Duplex): void {
    this.#connections.set(client, { socket, nextChunkIndex: this.#bufferedChunks.length });
    client.on('close', () => this.#connections.delete(client));
  }

  sendToAll(values: readonly unknown[]): void {
    if (this.#connections.size === 0 || values.length === 0) return;
    for (const value of values) this.#bufferedChunks.push(...encodeFrame(value));
    const delayMs = this.#nextFlushMs - performance.now();
    if (delayMs <= 0) this.#flushChunks();
    else this.#flushTimer ??= setTimeout(() => this.#flushChunks(), delayMs);
  }

  /** Sends `value` to `client` immediately, preceded by the buffered broadcasts so that the order is preserved. */
  sendToClient(client: WebSocket, value: unknown): void {
    const connection = this.#connections.get(client);
    if (!connection) return;
    const chunks = [...this.#bufferedChunks.slice(connection.nextChunkIndex), ...encodeFrame(value)];
    this.#writeBytes(client, connection, Buffer.concat(chunks));
    connection.nextChunkIndex = this.#bufferedChunks.length;
  }

  close(code: number, reason: string): void {
    this.#flushChunks();
    for (const client of this.#connections.keys()) client.close(code, reason);
  }

  #flushChunks(): void {
    const allBytes = Buffer.concat(this.#bufferedChunks);
    for (const [client, connection] of this.#connections) {
      const { nextChunkIndex } = connection;
      const bytes = nextChunkIndex === 0 ? allBytes : Buffer.concat(this.#bufferedChunks.slice(nextChunkIndex));
      this.#writeBytes(client, connection, bytes);
      connection.nextChunkIndex = 0;
    }
    this.#bufferedChunks = [];
    clearTimeout(this.#flushTimer);
    this.#flushTimer = undefined;
    this.#nextFlushMs = performance.now() + Math.min(this.#connections.size * THROTTLE_MS_PER_CLIENT, MAX_THROTTLE_MS);
  }

  /** Writes to the raw socket. Without compression ws writes each frame synchronously, so frames cannot interleave. */
  #writeBytes(client: WebSocket, { socket }: Connection, bytes: Buffer): void {
    if (client.readyState !== client.OPEN || bytes.length === 0) return;
    if (socket.writableLength <= MAX_BACKLOG_BYTES) socket.write(bytes);
    else {
      client.terminate();
      this.#handleSlowClient();
    }
  }
}

function encodeFrame(value: unknown): Buffer[] {
  return Sender.frame(Buffer.from(JSON.stringify(value)), TEXT_FRAME);
}

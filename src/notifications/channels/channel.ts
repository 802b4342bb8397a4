// The interface of a channel. To add one, call `defineChannel` in a new file and list the result in registry.ts.
import { z } from 'zod';
import type { Agents, AgentsConfig } from '../../agents/index.ts';
import type { ConfigReader, CoreDependencies } from '../../framework/dependencies.ts';
import type { ChannelPayload, LengthLimit } from './payload.ts';

/** The config value of an enabled channel. A channel is disabled if its value is `undefined` or `false`. */
type Settings<Schema extends z.ZodType> = Exclude<z.output<Schema>, undefined | false>;

export interface Channel<Name extends string = string, Schema extends z.ZodType = z.ZodType> {
  /** The channel's key under `voice.channels`. */
  name: Name;
  configSchema: Schema;
  /** Set if the channel sends a separate message to each user that has an address on it. */
  isPerUser?: boolean;
  /** Returns the values in `settings` that must be masked in messages and logs. */
  getSecrets?(settings: Settings<Schema>): string[];
  /** `minIntervalMs` is the minimum time between two messages. */
  limits: LengthLimit & { minIntervalMs: number };
  /**
   * Sends one payload, and throws on failure. Returns `undefined` if no display is available; that send is not retried.
   */
  send(request: SendRequest<Settings<Schema>>, dependencies: ChannelDependencies): Promise<Receipt | undefined>;
}

export interface SendRequest<ChannelSettings> {
  payload: ChannelPayload;
  settings: ChannelSettings;
  /** The user's address on a per-user channel, or else an empty string. */
  address: string;
}

export interface ChannelDependencies extends Pick<CoreDependencies, 'root' | 'clock'> {
  config: ConfigReader<AgentsConfig>;
  agents: Pick<Agents, 'table' | 'watcherTerminals'>;
}

export interface Receipt {
  /** The message id that the service assigned. Set only if a user can reply to the message. */
  post?: number;
}

/** An error response of a channel's service. */
export class ChannelError extends Error {
  readonly status: number;
  readonly retryAfterMs: number;

  constructor(status: number, description: string, retryAfterMs = 0) {
    super(`the service answered ${status} ${description}`.trim());
    this.status = status;
    this.retryAfterMs = retryAfterMs;
  }
}

export const SEND_TIMEOUT_MS = 15_000;

export const commandSchema = z.union([z.string().min(1), z.array(z.string()).min(1)]);
export const httpUrlSchema = z.url({ protocol: /^https?$/, error: 'must be an http or https address' });

/** Infers the types of `channel`, so that `getSecrets` and `send` receive the output of its `configSchema`. */
export function defineChannel<const Name extends string, Schema extends z.ZodType>(
  channel: Channel<Name, Schema>,
): Channel<Name, Schema> {
  return channel;
}

export function escapeMarkup(text: string): string {
  return text.replaceAll('&', '&amp;').replaceAll('<', '&lt;').replaceAll('>', '&gt;');
}

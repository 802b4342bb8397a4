// The list of channels. The config schema, the channel names and credential masking are derived from it.
import { z } from 'zod';
import type { Channel } from './channel.ts';
import { ntfyChannel, slackChannel, webhookChannel } from './http.ts';
import { commandChannel, desktopChannel, tmuxChannel } from './local.ts';
import { telegramChannel } from './telegram.ts';

const CHANNELS = [
  tmuxChannel,
  desktopChannel,
  commandChannel,
  webhookChannel,
  ntfyChannel,
  slackChannel,
  telegramChannel,
] as const;

type ChannelsShape = { [Definition in (typeof CHANNELS)[number] as Definition['name']]: Definition['configSchema'] };

/** The schema of `voice.channels`. */
export const channelsConfigSchema = z.strictObject(
  Object.fromEntries(CHANNELS.map(({ name, configSchema }) => [name, configSchema])) as ChannelsShape,
);

/** Returns each channel that `config` enables, with its value in `config`. */
export function listConfiguredChannels(
  config: z.output<typeof channelsConfigSchema>,
): { channel: Channel; settings: unknown }[] {
  return CHANNELS.flatMap((channel) => (config[channel.name] ? { channel, settings: config[channel.name] } : []));
}

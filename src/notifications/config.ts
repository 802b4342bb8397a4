// The config keys `voice` and `outbound`, and the functions that depend only on them.
import { z } from 'zod';
import { durationSchema } from '../framework/inputs.ts';
import { defineConfigSection } from '../framework/module.ts';
import { memoizeByKey } from '../util/memoize.ts';
import { MASK, maskSecrets } from '../util/secrets.ts';
import { isTimeZone } from '../util/time-expression.ts';
import { commandSchema } from './channels/channel.ts';
import { channelsConfigSchema, listConfiguredChannels } from './channels/registry.ts';

/** A secret shorter than this is not masked, because it would also match ordinary text. */
const MIN_SECRET_LENGTH = 8;

const timeOfDaySchema = z
  .string()
  .regex(/^([01]?\d|2[0-3]):[0-5]\d$/, 'must be a time of day on the 24-hour clock, such as "22:00"')
  .transform((time) => time.padStart(5, '0'));

const quietHoursSchema = z.strictObject({
  from: timeOfDaySchema,
  to: timeOfDaySchema,
  timeZone: z.string().refine(isTimeZone, 'must be a time zone such as "Europe/Berlin"').optional(),
});

export const notificationsConfigSection = defineConfigSection({
  voice: z
    .strictObject({
      channels: channelsConfigSchema.prefault({}),
      gather: durationSchema.prefault('2s'),
      quietHours: quietHoursSchema.optional(),
      dialogAfter: durationSchema.prefault('2m'),
      judge: commandSchema.optional(),
      judgeTimeout: durationSchema.prefault('10s'),
    })
    .prefault({}),
  outbound: z.strictObject({ allow: z.array(z.string().min(1)).default([]) }).prefault({}),
});

export type NotificationsConfig = z.output<typeof notificationsConfigSection>;

/** Masks the credentials of the channels in `config`, and each match of a secret pattern, in `text`. */
export function maskCredentials(text: string, { voice }: NotificationsConfig): string {
  const secrets = listConfiguredChannels(voice.channels)
    .flatMap(({ channel, settings }) => channel.getSecrets?.(settings) ?? [])
    .filter((secret) => secret.length >= MIN_SECRET_LENGTH)
    // Longer secrets are masked first: a secret URL would no longer match after a token inside it had been masked.
    .sort((a, b) => b.length - a.length);
  return maskSecrets(secrets.reduce((maskedText, secret) => maskedText.replaceAll(secret, MASK), text));
}

/**
 * Returns a function that tests whether `timeMs` is within the quiet hours of `config`. Callers test the current time
 * on each tick and schedule no release, so that a daylight-saving transition cannot leave a message held.
 */
export function createQuietHoursTest(): (config: NotificationsConfig, timeMs: number) => boolean {
  // Temporal is not used: it rejects zone names that the config accepts, such as PST, and reads `TZ=JST-9` as UTC.
  const getFormatter = memoizeByKey(
    (timeZone: string | undefined) =>
      new Intl.DateTimeFormat('en-GB', { hour: '2-digit', minute: '2-digit', hourCycle: 'h23', timeZone }),
  );
  return ({ voice: { quietHours } }, timeMs) => {
    if (!quietHours) return false;
    const { from, to, timeZone } = quietHours;
    const time = getFormatter(timeZone).format(timeMs);
    return from <= to ? from <= time && time < to : from <= time || time < to;
  };
}

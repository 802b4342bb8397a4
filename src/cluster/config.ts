import { z } from 'zod';
import { durationSchema } from '../framework/inputs.ts';
import { defineConfigSection } from '../framework/module.ts';
import { SECOND } from '../util/time.ts';

/** Validates the name of a machine or a team, which becomes part of NATS subjects and stream names. */
export const machineNameSchema = z
  .string()
  .regex(/^[a-z0-9][a-z0-9-]{0,47}$/, 'must be 1 to 48 characters of a-z, 0-9 and -, starting with a letter or digit');

const serverAddressSchema = z
  .string()
  .refine((text) => !text.includes('@'), 'must contain no user or password; set those in .git/thrum/nats.env')
  .regex(/^((nats|tls):\/\/)?([\w.-]+|\[[\da-f:]+\])(:\d{1,5})?\/?$/i, 'must be an address such as nats://host:4222');

const machinesSchema = z.strictObject({
  servers: z
    .union([serverAddressSchema, z.array(serverAddressSchema).min(1)])
    .describe('the address of the NATS server, or of each node of a NATS cluster'),
  team: machineNameSchema.describe('the name of the team, which must be the same on all of its machines'),
  name: machineNameSchema.optional().describe('the name of this machine; defaults to its host name at the first join'),
  lease: durationSchema
    .refine((ms) => ms >= SECOND, 'must be at least 1s')
    .prefault('15s')
    .describe('the time without a heartbeat after which a machine is offline and loses the leader lease'),
  users: z.boolean().default(false).describe('replicate the user list between the machines that enable this key'),
});

export const clusterConfigSection = defineConfigSection({ machines: machinesSchema.optional() });

export type ClusterConfig = z.output<typeof clusterConfigSection>;
export type MachinesConfig = z.output<typeof machinesSchema>;

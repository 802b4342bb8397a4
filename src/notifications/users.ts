// The people who receive notifications on Telegram and may answer them, and the `user` commands.
import { z } from 'zod';
import { defineOperation, type Operation } from '../framework/operation.ts';
import type { Transaction } from '../store/transaction.ts';
import { ThrumError } from '../util/errors.ts';
import { formatTable } from '../util/table.ts';
import { getTimestamp } from '../util/time.ts';
import type { NotificationsContext, User } from './context.ts';
import { userAddedEvent, userRemovedEvent } from './events.ts';

const userNameSchema = z
  .string()
  .trim()
  .regex(/^[^\p{Cc}]{1,64}$/u, 'must be one line of 1 to 64 characters')
  .describe("the user's name");

export const userOperations: readonly Operation<NotificationsContext>[] = [
  defineOperation({
    name: 'user.add',
    group: 'respond',
    summary: 'Authorize a Telegram account to receive and answer notifications',
    example: 'thrum user add me --telegram 123456789',
    access: 'operator',
    input: z.object({
      name: userNameSchema,
      telegram: z
        .int({ error: "must be the account's number; write to the bot, and `thrum daemon logs` shows it" })
        .positive()
        .describe("the account's numeric id"),
    }),
    positionals: ['name'],
    output: () => z.object({ channel: z.string(), name: z.string(), added_at: z.string() }),
    run: ({ store, clock, config, userTable, ports }: NotificationsContext, call, { name, telegram }) => {
      const channel = `telegram:${telegram}`;
      const user = userTable.get(channel) ?? { channel, name, added_at: getTimestamp(clock) };
      if (user.name !== name) {
        throw new ThrumError(
          'conflict',
          `Cannot add user "${name}": ${channel} already belongs to user "${user.name}".`,
          'Remove that user first with `thrum user remove`.',
        );
      }
      store.transact((transaction) => {
        userTable.put(transaction, channel, user);
        ports.remote.current.shareUser(transaction, channel, name, false);
        transaction.emit(userAddedEvent, { name, channel });
      });
      if (!config.current.voice.channels.telegram) {
        call.report('Telegram is disabled until voice.channels.telegram is set in the config.');
      }
      return user;
    },
    format: ({ name, channel }) => `Added user ${name} at ${channel}.`,
  }),
  defineOperation({
    name: 'user.list',
    group: 'respond',
    summary: 'List the users and their channels',
    example: 'thrum user list',
    access: 'operator',
    input: z.object({}),
    output: () =>
      z.object({
        users: z.array(
          z.object({ name: z.string(), channels: z.array(z.string()), replicated: z.boolean().optional() }),
        ),
      }),
    run: (context: NotificationsContext) => ({
      users: Array.from(
        Map.groupBy(listAllUsers(context), ({ name }) => name),
        ([name, accounts]) => {
          const channels = accounts.map(({ channel }) => channel);
          const isLocal = channels.some((channel) => context.userTable.has(channel));
          return { name, channels, ...(!isLocal && { replicated: true }) };
        },
      ),
    }),
    format: ({ users }) =>
      formatTable(
        users.map(({ name, channels, replicated }) => [
          name,
          channels.join(', '),
          replicated ? 'replicated: cannot write to this machine' : '',
        ]),
      ) || 'No users yet. See `thrum user add --help`.',
  }),
  defineOperation({
    name: 'user.remove',
    group: 'respond',
    summary: "Stop a user's notifications, and reject their messages",
    example: 'thrum user remove me',
    access: 'operator',
    allowInvalidConfig: true,
    input: z.object({ name: userNameSchema }),
    positionals: ['name'],
    output: () => z.object({ name: z.string(), removed: z.boolean() }),
    run: (context: NotificationsContext, _call, { name }) => {
      const accounts = listAllUsers(context).filter((user) => user.name === name);
      if (accounts.length === 0) {
        throw new ThrumError('not_found', `User "${name}" does not exist.`, 'See `thrum user list`.');
      }
      context.store.transact((transaction) => {
        for (const { channel } of accounts) {
          context.userTable.delete(transaction, channel);
          context.ports.remote.current.shareUser(transaction, channel, name, true);
        }
        transaction.emit(userRemovedEvent, { name });
      });
      return { name, removed: true };
    },
    format: ({ name }) => `Removed user ${name}.`,
  }),
];

/** Deletes a local user that another machine has removed. The deletion is not replicated. */
export function deleteUser({ userTable }: NotificationsContext, transaction: Transaction, user: User): void {
  userTable.delete(transaction, user.channel);
  transaction.emit(userRemovedEvent, { name: user.name });
}

/** Returns the local users, followed by the shared users whose channel is not local. */
function listAllUsers({ userTable, ports }: NotificationsContext): Pick<User, 'channel' | 'name'>[] {
  const sharedUsers = ports.remote.current.listSharedUsers();
  return [...userTable.list(), ...sharedUsers.filter(({ channel }) => !userTable.has(channel))];
}

import { z } from 'zod';
import type { JsonSchema } from '../../src/protocol/manifest.ts';
import { configSchema } from '../../src/supervisor/index.ts';

export interface ConfigKey {
  /** The dotted path. `[]` is any element of an array, and `*` is any user-defined name. */
  path: string;
  schema: JsonSchema;
  required: boolean;
  description: string | undefined;
}

const FOLLOW_UP_PATH = 'commitments.agentOwnedFollowthrough';

/** The descriptions of the keys whose schema has no `.describe()`. */
export const KEY_DESCRIPTIONS: Record<string, string> = {
  runtime: 'the runtime for new agents; without it, the first one on PATH',
  'runtimes.*.command': 'the program and arguments of a runtime of your own',
  'runtimes.*.hooks': 'whether it calls `thrum hook`; if not, it counts as ready once it has started',
  startTimeout:
    'how long a start waits for the runtime to say that it is ready: by default 60 s for an agent CLI, and 20 s for any other',
  mergeTarget: 'the branch that `thrum land` advances',
  envFile: "a file of variables for agents' launches; the operator's environment overrides it",
  maxRunning: 'the maximum number of agents that run at once; further wakes queue',
  'idle.parkAfter': 'park an agent that has been idle this long; mail wakes it again',
  'mail.maxTurnsPerHour':
    'the maximum number of turns that thrum starts for one agent in an hour without input from you',
  'context.restartAt': 'the share of its context at which an agent is asked to restart on a snapshot',
  'tmux.socket': 'a tmux server other than your own: a name as for `tmux -L`, or a path as for `tmux -S`',
  'worktrees.dir': 'where new worktrees go',
  'worktrees.copy': 'untracked files to copy into each new worktree',
  'worktrees.setup': 'the commands that prepare a new worktree',
  'team[].name': 'the name of a permanent agent, which `thrum up` starts',
  roles: 'your own role texts, each a text or a Markdown file',
  'land.check': 'the command that must pass on the merged result before the target advances',
  'land.timeout': 'how long that check may take',
  [`${FOLLOW_UP_PATH}.enabled`]: 'whether commitments are followed through, with prompts, wakes and reminders',
  [`${FOLLOW_UP_PATH}.dryRun`]: 'decide as usual, and only log and publish what would be done',
  [`${FOLLOW_UP_PATH}.cadenceMs`]: 'the base interval between prompts about a commitment',
  [`${FOLLOW_UP_PATH}.externalBlockWindowMs`]: 'how long an external block may go unprobed before the user is asked',
  [`${FOLLOW_UP_PATH}.externalBlockCeilingMs`]: 'how long an external block may last, probed or not',
  [`${FOLLOW_UP_PATH}.externalBlockSweepMs`]: 'blocks that run out within this long are raised together',
  'voice.channels.tmux': "show a line in tmux's status bar",
  'voice.channels.desktop': 'show a desktop notification',
  'voice.channels.command': 'a command that gets each message on stdin',
  'voice.channels.webhook.url': 'an address that gets each message as JSON',
  'voice.channels.webhook.headers': 'headers for those requests',
  'voice.channels.ntfy.url': 'the address of an ntfy topic',
  'voice.channels.ntfy.token': 'its access token',
  'voice.channels.slack.url': 'the address of a Slack incoming webhook',
  'voice.channels.telegram.token': "a Telegram bot's token",
  'voice.channels.telegram.apiRoot': 'a Bot API server of your own',
  'voice.gather': 'messages that come within this long of each other become one digest',
  'voice.quietHours.from': 'the time of day from which messages are held, such as `22:00`',
  'voice.quietHours.to': 'the time of day at which they go out',
  'voice.quietHours.timeZone': 'the zone of those times, such as `Europe/Berlin`',
  'voice.dialogAfter': 'how long a dialog waits before you are told',
  'voice.judge': 'a command that may send a flagged message back for a rewrite',
  'voice.judgeTimeout': 'how long the judge may take before the message passes',
  'outbound.allow': 'MCP tools that the outbound guard lets through: `tool`, `server__tool`, `server__*` or `*`',
  projectState: 'the project state: a `.md` path in the main checkout',
  ...Object.fromEntries(
    ['deploy_state', 'topology', 'worktree', 'agent_pool', 'ruling', 'personal_state'].map((kind) => [
      `staleAfter.${kind}`,
      'the age at which a team fact of this kind is stale',
    ]),
  ),
};

export const CONFIG_JSON_SCHEMA: JsonSchema = z.toJSONSchema(configSchema, { io: 'input' });

/** Returns the leaf keys of `schema`, with `path` as their prefix. */
export function listConfigKeys(schema = CONFIG_JSON_SCHEMA, path = '', required = false): ConfigKey[] {
  const { properties, items, additionalProperties } = schema;
  if (properties) {
    return Object.entries(properties).flatMap(([key, propertySchema]) =>
      listConfigKeys(propertySchema as JsonSchema, path ? `${path}.${key}` : key, schema.required?.includes(key)),
    );
  }
  if (hasKeys(items)) return listConfigKeys(items, `${path}[]`);
  if (hasKeys(additionalProperties)) return listConfigKeys(additionalProperties, `${path}.*`);
  return [{ path, schema, required, description: KEY_DESCRIPTIONS[path] ?? schema.description }];
}

function hasKeys(schema: unknown): schema is JsonSchema {
  return (schema as JsonSchema | undefined)?.properties !== undefined;
}

// The outbound guard denies tool calls that send messages as the user, delete the user's mail, or edit the user's style
// file. This file is a separate entry point, because a hook also applies the guard when no supervisor is running.
import { realpathSync } from 'node:fs';
import { basename, dirname, join, resolve } from 'node:path';
import type { ToolUse } from '../../runtimes/index.ts';
import { WORKSPACE_DIRECTORY_NAME } from '../../snapshots/index.ts';
import { ignoreMissingFile } from '../../util/errors.ts';

export interface GuardPolicy {
  /** The main checkout. */
  root: string;
  /** The value of `outbound.allow`. */
  allowedTools: readonly string[];
}

const OUTBOUND_VERBS = createWordSet('send post reply forward delete trash spam');
const CALENDAR_WRITE_VERBS = createWordSet(
  'create add insert update edit modify patch move remove cancel respond rsvp accept decline',
);
const CALENDAR_WORDS = createWordSet('calendar calendars gcal caldav');
const MESSAGING_WORDS = createWordSet(
  'mail mails email emails gmail mailbox inbox outlook imap smtp fastmail protonmail chat chats message messages dm sms ' +
    'imessage slack discord telegram whatsapp teams mattermost zulip tweet tweets twitter mastodon bluesky linkedin',
);
const MESSAGE_WRITE_VERBS = createWordSet('add create write publish');
const MESSAGE_NOUNS = createWordSet('message messages dm sms tweet');
const MESSAGE_QUEUE_WORDS = createWordSet('sqs kafka rabbitmq amqp mqtt nats pubsub queue');
/** After one of these verbs, "post" and "spam" are nouns, as in `get_post`. */
const READ_VERBS = createWordSet('get list search read find count');
const CONJUNCTIONS = createWordSet('and or then');
const THRUM_SERVERS = createWordSet('thrum plugin_thrum_thrum');

export const STYLE_FILE_NAME = 'voice.md';

export function getStyleFilePath(root: string): string {
  return join(root, WORKSPACE_DIRECTORY_NAME, STYLE_FILE_NAME);
}

/**
 * Returns why `use` is denied, as text for the model, or `undefined` if it is allowed. `cwd` resolves relative paths.
 */
export function findDenyReason({ root, allowedTools }: GuardPolicy, use: ToolUse, cwd: string): string | undefined {
  if (use.kind === 'edit') {
    const editsStyleFile = use.files.some((file) => isSameFile(resolve(cwd, file), getStyleFilePath(root)));
    return editsStyleFile ? "voice.md is the user's to edit. Propose a change with `thrum notify`." : undefined;
  }
  const { server, tool } = use;
  if (!isOutboundTool(server, tool) || isAllowedTool(allowedTools, server, tool)) return undefined;
  return `thrum refuses ${tool}: it would speak for the user or destroy their mail. To reach the user, run \`thrum notify\`. The user can allow this tool by adding "${server}__${tool}" to outbound.allow in thrum.config.ts.`;
}

/** Returns whether the words in the names `server` and `tool` indicate a write to mail, chat or a calendar. */
export function isOutboundTool(server: string, tool: string): boolean {
  if (THRUM_SERVERS.has(server)) return false;
  const toolWords = splitWords(tool);
  const words = [...splitWords(server), ...toolWords];
  const hasWord = (wordSet: ReadonlySet<string>): boolean => words.some((word) => wordSet.has(word));
  const action = toolWords.find((word) => !MESSAGING_WORDS.has(word) && !CALENDAR_WORDS.has(word)) ?? '';
  if (READ_VERBS.has(action) && !hasWord(CONJUNCTIONS)) return false;
  const messagingWords = words.filter((word) => MESSAGING_WORDS.has(word));
  const namesService = messagingWords.some((word) => !word.startsWith('message'));
  if (hasWord(MESSAGE_QUEUE_WORDS) && !namesService && !hasWord(CALENDAR_WORDS)) return false;
  if (hasWord(OUTBOUND_VERBS)) return messagingWords.length > 0 || hasWord(CALENDAR_WORDS);
  if (toolWords.includes('draft')) return false;
  if (hasWord(CALENDAR_WORDS)) return hasWord(CALENDAR_WRITE_VERBS);
  // The verb's object must be a message on a named service, so `add_message_label` and an LLM's `create_message` are
  // allowed.
  const createsMessage = hasWord(MESSAGE_WRITE_VERBS) && MESSAGE_NOUNS.has(toolWords.at(-1) ?? '');
  return createsMessage && (words.includes('conversations') || namesService);
}

/** Splits `name` into lower-case words, including compounds such as `sendmail`. */
function splitWords(name: string): string[] {
  return (name.match(/[A-Z]+(?![a-z])|[A-Z]?[a-z]+/g) ?? []).flatMap((match) => {
    const word = match.toLowerCase();
    const isPrefix = (verb: string): boolean => word.startsWith(verb) && MESSAGING_WORDS.has(word.slice(verb.length));
    const verb = OUTBOUND_VERBS.values().find(isPrefix);
    return verb ? [verb, word.slice(verb.length)] : word;
  });
}

function isAllowedTool(allowedTools: readonly string[], server: string, tool: string): boolean {
  const matchingPatterns = ['*', tool, `${server}__${tool}`, `${server}__*`];
  return allowedTools.some((pattern) => matchingPatterns.includes(pattern.replace(/^mcp__/, '')));
}

/**
 * Returns whether `pathA` and `pathB` name the same file. Follows symlinks, and ignores case because the default macOS
 * file system is case-insensitive.
 */
function isSameFile(pathA: string, pathB: string): boolean {
  return resolveSymlinks(pathA).toLowerCase() === resolveSymlinks(pathB).toLowerCase();
}

/** Resolves the symlinks in the longest prefix of `path` that exists. */
function resolveSymlinks(path: string): string {
  return ignoreMissingFile(() => realpathSync.native(path)) ?? join(resolveSymlinks(dirname(path)), basename(path));
}

function createWordSet(words: string): ReadonlySet<string> {
  return new Set(words.split(' '));
}

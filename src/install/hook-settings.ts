// The reversible edit that adds thrum's hooks to a runtime's JSON settings file.
import { z } from 'zod';
import type { ProjectFiles } from '../runtimes/index.ts';
import { LAUNCH_ID_VARIABLE } from '../util/environment.ts';
import { quoteWord } from '../util/text.ts';
import { detectLineEnding, type FileEdit } from './text-edits.ts';

interface HookHandler {
  type?: string;
  command?: string;
  timeout?: number;
}

interface HookGroup {
  matcher?: string;
  hooks: HookHandler[];
}

type GroupsByEvent = Record<string, HookGroup[]>;

/** The suffix that identifies thrum's hook commands. The shell ignores it as a comment. */
const HOOK_MARKER = '# thrum:managed';

const settingsSchema = z.looseObject({ hooks: z.record(z.string(), z.unknown()).optional() });

/** Returns the edit for the settings file at `path`. The start briefing is split across `chunkCount` hooks, if set. */
export function createHookSettingsEdit(
  { path, timeout, editToolMatcher }: NonNullable<ProjectFiles['hookSettings']>,
  chunkCount: number | undefined,
  binDirectory: string,
): FileEdit {
  const createHandler = (flags = ''): HookHandler => ({
    type: 'command',
    command: formatHookCommand(binDirectory, flags),
    timeout,
  });
  const startHandlers = chunkCount
    ? Array.from({ length: chunkCount }, (_, index) => createHandler(` --part ${index}`))
    : [createHandler()];
  const groupsByEvent: GroupsByEvent = {
    SessionStart: [{ hooks: startHandlers }],
    ...(editToolMatcher && { PreToolUse: [{ matcher: editToolMatcher, hooks: [createHandler()] }] }),
  };
  const previewLines = Object.entries(groupsByEvent).flatMap(([event, groups]) =>
    groups.flatMap(({ hooks }) => hooks.map(({ command }) => `${event} hook: ${command}`)),
  );
  return {
    path,
    preview: previewLines.join('\n'),
    isLocal: true,
    add: (text = '') => replaceManagedHooks(text, groupsByEvent) as string,
    remove: (text) => (text.includes(HOOK_MARKER) ? replaceManagedHooks(text, {}) : text),
  };
}

/** Returns a command that does nothing in an agent that thrum launched, and that never blocks a start or an edit. */
function formatHookCommand(binDirectory: string, flags: string): string {
  // Tests the length of the variable, because Gemini substitutes a plain `$NAME` into the command and prints it.
  const isLaunchedAgent = `[ "\${#${LAUNCH_ID_VARIABLE}}" != 0 ]`;
  return `${isLaunchedAgent} || PATH="$PATH":${quoteWord(binDirectory)} thrum prime hook -${flags} || true ${HOOK_MARKER}`;
}

/**
 * Returns the settings in `text` with thrum's hooks replaced by `addedGroups`, or `undefined` if nothing remains. Other
 * entries, key order, indentation and line endings are preserved.
 */
function replaceManagedHooks(text: string, addedGroups: GroupsByEvent): string | undefined {
  const settings = parseSettings(text);
  const hooks = { ...settings.hooks };
  for (const event of new Set([...Object.keys(hooks), ...Object.keys(addedGroups)])) {
    const groups = hooks[event] ?? [];
    if (!Array.isArray(groups) && addedGroups[event]) {
      throw new Error(`hooks.${event} has type ${getJsonType(groups)}; expected an array`);
    }
    if (!Array.isArray(groups) || !(addedGroups[event] || groups.some(hasManagedHook))) continue;
    const updatedGroups = [...groups.flatMap(omitManagedHooks), ...(addedGroups[event] ?? [])];
    if (updatedGroups.length > 0) hooks[event] = updatedGroups;
    else delete hooks[event];
  }
  const indentation = /^[ \t]+(?=")/m.exec(text)?.[0] ?? (/\{ *"/.test(text) ? 0 : 2);
  const json = JSON.stringify(
    { ...settings, hooks: Object.keys(hooks).length > 0 ? hooks : undefined },
    null,
    indentation,
  );
  if (json === '{}') return undefined;
  const [prefix, suffix] =
    text.trim() === '' ? ['', '\n'] : [text.slice(0, text.indexOf('{')), text.slice(text.lastIndexOf('}') + 1)];
  return prefix + json.replaceAll('\n', detectLineEnding(text)) + suffix;
}

/** Parses `text`. Throws if serializing the result would lose data. */
function parseSettings(text: string): z.output<typeof settingsSchema> {
  const settings = JSON.parse(text.trim() || '{}');
  // zod's output is discarded, because zod reorders the keys.
  if (!settingsSchema.safeParse(settings).success) {
    const [subject, value] =
      getJsonType(settings) === 'object' ? ['"hooks"', settings.hooks] : ['the top-level value', settings];
    throw new Error(`${subject} has type ${getJsonType(value)}; expected a JSON object`);
  }
  const tokens = tokenizeJson(text);
  if (tokens.length > tokenizeJson(JSON.stringify(settings)).length) {
    throw new Error('an object has a duplicate key, and rewriting the file would lose one of its values');
  }
  const unsafeInteger = tokens.find((token) => /^-?\d+$/.test(token) && !Number.isSafeInteger(Number(token)));
  if (unsafeInteger) throw new Error(`the integer ${unsafeInteger} exceeds 53 bits, and would be rounded`);
  return settings;
}

function getJsonType(value: unknown): string {
  if (value === null) return 'null';
  return Array.isArray(value) ? 'array' : typeof value;
}

/** Returns the keys and the scalar values in `json`. */
function tokenizeJson(json: string): string[] {
  return json.match(/"(?:[^"\\]|\\.)*"|[^\s,:{}[\]]+/g) ?? [];
}

function isManagedHook(handler: HookHandler | null): boolean {
  return String(handler?.command).endsWith(HOOK_MARKER);
}

function hasManagedHook(group: HookGroup | null): boolean {
  return Array.isArray(group?.hooks) && group.hooks.some(isManagedHook);
}

/** Returns `group` without thrum's hooks, or an empty array if no other hook remains. */
function omitManagedHooks(group: HookGroup): HookGroup[] {
  if (!hasManagedHook(group)) return [group];
  const hooks = group.hooks.filter((handler) => !isManagedHook(handler));
  return hooks.length > 0 ? [{ ...group, hooks }] : [];
}

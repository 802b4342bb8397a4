// The adapter for src/scripted-agent, a runtime that needs no model.
import { stripVTControlCharacters } from 'node:util';
import { getPackagePath } from '../util/installation.ts';
import { getLastLines } from '../util/text.ts';
import type { Runtime, RuntimeEvent, Screen } from './runtime.ts';

export function createScriptedRuntime(): Runtime {
  return {
    name: 'scripted',
    command: [process.execPath, getPackagePath('dist', 'scripted.cjs')],
    hooks: true,
    parseScreen,
    parseHookPayload,
  };
}

/** Returns `payload` as an event. The scripted agent uses thrum's event format, with `forgot` for `contextReset`. */
function parseHookPayload(payload: unknown): RuntimeEvent {
  const event = payload as RuntimeEvent | { type: 'forgot' };
  return event?.type === 'forgot' ? { ...event, type: 'contextReset' } : event;
}

function parseScreen(screenText: string): Screen {
  const line = getLastLines(stripVTControlCharacters(screenText), 1);
  if (line.endsWith('[y/n]')) return { kind: 'dialog', asks: line.replace(' [y/n]', ''), approve: ['y'], deny: ['n'] };
  return line.startsWith('>') ? { kind: 'input', draft: line !== '>' } : { kind: 'unknown' };
}

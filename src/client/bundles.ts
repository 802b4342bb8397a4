// The interfaces between the bundles in `dist/`. One client loads another by its path, and never imports its source.
import type { Invocation } from '../protocol/frames.ts';
import { runBundle } from '../util/code-cache.ts';
import { getPackagePath } from '../util/installation.ts';
import type { CallerProcess } from './socket-client.ts';

/** The exports of each `dist/<name>.bundle.cjs`. */
export interface Bundles {
  /** Built from `cli/main.ts`. */
  local: { runCommand(invocation: Invocation): Promise<number> };
  /** Built from `offline/index.ts`. */
  offline: {
    runCommand(invocation: Invocation): Promise<number>;
    /** Returns what a native hook must print to deny the tool call in `payload`, or `undefined` to allow it. */
    guardToolCall(stateDirectory: string, cwd: string, payload: string): Promise<string | undefined>;
  };
  /** Built from `mcp/server.ts`. */
  mcp: { serveMcp(caller: CallerProcess): Promise<void> };
}

export function loadBundle<Name extends keyof Bundles>(name: Name): Bundles[Name] {
  return runBundle(getPackagePath('dist', `${name}.bundle.cjs`));
}

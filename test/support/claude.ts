import { realpathSync } from 'node:fs';
import { join } from 'node:path';
import { startAnthropicStandIn } from './model.ts';
import { PROJECT_DIRECTORY, writeText } from './sandbox.ts';

/**
 * Adds test/tools/claude to the PATH of `sandbox`, with the `manual` permission mode and a model stand-in that runs
 * `script`.
 */
export async function installClaude(sandbox, script, { trusted = true, settings = {}, whenFinished = undefined } = {}) {
  const model = await startAnthropicStandIn(script, whenFinished);
  sandbox.link('claude', realpathSync(join(PROJECT_DIRECTORY, 'test/tools/claude/node_modules/.bin/claude')));
  const projects = trusted ? { [sandbox.repo]: { hasTrustDialogAccepted: true } } : {};
  writeText(
    join(sandbox.env.HOME, '.claude.json'),
    JSON.stringify({ hasCompletedOnboarding: true, hasSeenAutoDefaultNudge: true, projects }),
  );
  const permissions = { defaultMode: 'manual', ...settings.permissions };
  writeText(join(sandbox.env.HOME, '.claude/settings.json'), JSON.stringify({ ...settings, permissions }));
  Object.assign(sandbox.env, {
    ANTHROPIC_BASE_URL: model.url,
    ANTHROPIC_AUTH_TOKEN: 'dummy',
    DISABLE_AUTOUPDATER: '1',
    DISABLE_TELEMETRY: '1',
    DISABLE_ERROR_REPORTING: '1',
    CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: '1',
    LANG: 'C.UTF-8',
  });
  return model;
}

export const buildBashCall = (command) => ({ tool: 'Bash', input: { command } });

/**
 * Returns the model's next step in following thrum's sleep or restart instructions. The shell commands are parsed from
 * `prompt`, and the snapshot path from `results`.
 */
export function followSleepCommand({ prompt, results }, snapshot) {
  const [outlineCommand, finalCommand] = Array.from(
    prompt.matchAll(/^\d\. Run `(thrum [^`]+)`/gm),
    ([, command]) => command,
  );
  if (!finalCommand) return undefined;
  const file_path = /Write this to (.*?\.md)\./.exec(results[0] ?? '')?.[1];
  return [
    buildBashCall(outlineCommand),
    { tool: 'Write', input: { file_path, content: snapshot } },
    buildBashCall(finalCommand),
  ][results.length];
}

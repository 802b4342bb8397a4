// The environment of a launch: the operator's variables, and those of the config's `envFile`.
import { readFileSync } from 'node:fs';
import { parse } from 'dotenv';
import type { Call } from '../framework/call.ts';
import { type Environment, omitCallerVariables, omitNatsVariables } from '../util/environment.ts';
import { ignoreMissingFile, ThrumError } from '../util/errors.ts';
import { resolveConfigPath } from '../util/files.ts';
import { decodeText, formatList } from '../util/text.ts';
import type { AgentsContext } from './context.ts';

/** Matches an assignment that dotenv accepts, to the end of the value's last line. dotenv silently skips other text. */
const ASSIGNMENT_PATTERN =
  /^[ \t]*(?:export[ \t]+)?[\w.-]+(?:[ \t]*=|:[ \t])[ \t]*(?:(["'`])(?:\\\1|(?!\1)[\s\S])*\1)?.*/gm;

/**
 * Returns the environment of the calling operator, else the one that the operator last supplied for `agentId`, else
 * the supervisor's. The environment of a calling agent is never used.
 */
export function getEnvironment(context: AgentsContext, call: Call, agentId?: string): Environment {
  const operatorEnvironment = findOperatorEnvironment(call) ?? context.operatorEnvironments.get(agentId ?? '');
  // Node's `parseEnv` is not used, because it drops the variables after an empty value that is followed by a space.
  const fileVariables = omitCallerVariables(parse(readEnvFile(context)));
  return omitNatsVariables(
    operatorEnvironment
      ? { ...fileVariables, ...operatorEnvironment }
      : { ...omitCallerVariables(process.env), ...fileVariables },
  );
}

/**
 * Keeps an operator's environment for later launches of `agentId`, and warns about variables that `environment` lacks.
 */
export function recordEnvironment(context: AgentsContext, call: Call, agentId: string, environment: Environment): void {
  const { store, variableTable } = context;
  const previousNames = variableTable.get(agentId)?.names ?? [];
  const operatorEnvironment = findOperatorEnvironment(call);
  if (operatorEnvironment) {
    context.operatorEnvironments.set(agentId, operatorEnvironment);
    const names = Object.keys(environment).sort();
    if (names.join() !== previousNames.join())
      store.transact((transaction) => variableTable.put(transaction, agentId, { names }));
  }
  // An invalid line may contain a secret, so only the line number is reported.
  const invalidLines = findInvalidLineNumbers(readEnvFile(context)).map((lineNumber) => `line ${lineNumber}`);
  if (invalidLines.length > 0)
    call.report(`Skipped lines of the envFile that are not NAME=value: ${formatList(invalidLines)}.`);
  const missingNames = previousNames.filter((name) => !(name in environment));
  if (missingNames.length > 0) {
    call.report(
      `${agentId} starts without variables that its previous launch had: ${formatList(missingNames, 20)}. Set them in the config's envFile.`,
    );
  }
}

function findOperatorEnvironment({ caller }: Call): Environment | undefined {
  return caller.kind === 'operator' && caller.env ? omitCallerVariables(caller.env) : undefined;
}

/** Returns the numbers of the lines in `envFileText` that are not an assignment, a comment or blank. */
function findInvalidLineNumbers(envFileText: string): number[] {
  return envFileText
    .replace(ASSIGNMENT_PATTERN, (assignment) => assignment.replace(/.+/g, '#'))
    .split(/\r\n?|\n/)
    .flatMap((line, index) => (/^\s*[^\s#]/.test(line) ? [index + 1] : []));
}

function readEnvFile({ config }: AgentsContext): string {
  if (!config.current.envFile) return '';
  const path = resolveConfigPath(config.directory, config.current.envFile);
  const bytes = ignoreMissingFile(() => readFileSync(path));
  if (bytes) return decodeText(bytes, path);
  throw new ThrumError(
    'config_invalid',
    `The config key envFile names ${path}, which does not exist.`,
    'Create the file, or remove `envFile` from the config.',
  );
}

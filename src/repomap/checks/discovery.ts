// Finds the checks that package manifests, CI configurations, Makefiles and git hooks define.
import { readdirSync } from 'node:fs';
import { join, relative, resolve } from 'node:path';
import { findCheckoutByRoot } from '../../git/locate.ts';
import { tryGit } from '../../git/run.ts';
import { ignoreMissingFile } from '../../util/errors.ts';
import { getFileFingerprint, isInside, readTextIfExists, statIfExists } from '../../util/files.ts';
import { collectStrings, getFields, parseManifest, parseYaml } from '../languages/packages.ts';
import { getBaseName, getDirectory, isVendoredPath } from '../languages/paths.ts';
import { parseMakefileChecks } from './makefile.ts';
import {
  type Check,
  createPathReference,
  createUnknownAnalysis,
  EXPANSION_MARKER,
  type ScriptAnalysis,
} from './references.ts';
import { analyzeScript } from './shell.ts';

export interface InstalledHooks {
  /** Changes when a hook file or `info/exclude` changes. The result of a reference check depends on both. */
  fingerprint: string;
  readChecks(): Check[];
}

const HOOK_NAME_PATTERN = /(^|\/)((pre|post)-[a-z-]+|(prepare-)?commit-msg|applypatch-msg)$/;
/** The keys under which GitLab, CircleCI, Travis, Azure, Bitbucket, lefthook and pre-commit store commands. */
const COMMAND_KEYS = ['script', 'before_script', 'after_script', 'run', 'command', 'bash', 'entry'];
const DIRECTORY_KEYS = ['working-directory', 'workingDirectory', 'working_directory', 'root'];
const MAX_YAML_DEPTH = 20;

const PARSERS: readonly (readonly [pathPattern: RegExp, parse: (file: string, text: string) => Check[]])[] = [
  [/(^|\/)package\.json$/, parseManifestChecks],
  [/(^|\/)(GNUm|m|M)akefile$/, parseMakefileChecks],
  [/^\.(github|gitea|forgejo)\/workflows\/[^/]+\.ya?ml$/, parseWorkflowChecks],
  [
    /^(\.gitlab-ci|\.circleci\/config|\.travis|(azure|bitbucket)-pipelines)\.ya?ml$/,
    (file, text) => parseYamlChecks('CI step', file, text),
  ],
  [/^(\.?lefthook|\.pre-commit-config)\.ya?ml$/, (file, text) => parseYamlChecks('git hook', file, text)],
  [/^\.(husky|githooks)\/[a-z]+-[a-z-]+$/, parseHookChecks],
  [
    /^Jenkinsfile$|^\.(buildkite\/pipeline|drone|woodpecker)\.ya?ml$/,
    (file) => [createUnparsedCheck('CI step', file, 'this format is not read')],
  ],
];
const CHECK_FILE_PATTERN = new RegExp(PARSERS.map(([{ source }]) => source).join('|'));

export function isCheckFile(path: string): boolean {
  return (
    CHECK_FILE_PATTERN.test(path) && !isVendoredPath(path) && !/(^|\/)(fixtures?|__fixtures__|testdata)\//.test(path)
  );
}

/** Returns the checks that `text` defines. The path `file` selects the format. */
export function parseChecks(file: string, text: string): Check[] {
  try {
    return PARSERS.find(([pathPattern]) => pathPattern.test(file))?.[1](file, text) ?? [];
  } catch (error) {
    // A stack overflow, for example from a circular YAML alias, must not fail the map of the other files.
    if (!(error instanceof RangeError)) throw error;
    return [createUnparsedCheck('CI step', file, 'it is nested too deep to read')];
  }
}

/**
 * Reads git's hooks directory. The directory is usually outside the worktree, so `git status` does not report changes
 * to hooks.
 */
export class HookReader {
  readonly #root: string;
  #configFingerprint: string | undefined;
  #hooksDirectory = '';

  constructor(root: string) {
    this.#root = root;
  }

  async readHooks(): Promise<InstalledHooks> {
    const root = this.#root;
    const commonDir = findCheckoutByRoot(root)?.commonDir ?? root;
    const configFingerprint = getFileFingerprint(join(commonDir, 'config'));
    if (configFingerprint !== this.#configFingerprint) {
      this.#hooksDirectory = resolve(root, (await tryGit(root, ['rev-parse', '--git-path', 'hooks'])) ?? '.git/hooks');
      this.#configFingerprint = configFingerprint;
    }
    const getDisplayPath = (file: string): string => (isInside(file, root) ? relative(root, file) : file);
    const files = (ignoreMissingFile(() => readdirSync(this.#hooksDirectory)) ?? [])
      .filter((name) => HOOK_NAME_PATTERN.test(name))
      .map((name) => join(this.#hooksDirectory, name))
      // Skip hooks that are already parsed as files of the worktree, and Husky's stubs, which only call those hooks.
      .filter((file) => !isCheckFile(getDisplayPath(file)) && !file.includes('/.husky/_/'))
      .filter((file) => statIfExists(file)?.isFile());
    return {
      fingerprint: [...files, join(commonDir, 'info/exclude')].map(getFileFingerprint).join(),
      readChecks: () => files.flatMap((file) => parseHookChecks(getDisplayPath(file), readTextIfExists(file) ?? '')),
    };
  }
}

function createUnparsedCheck(kind: Check['kind'], file: string, reason: string): Check {
  return { kind, file, name: 'all', ...createUnknownAnalysis(reason) };
}

function parseHookChecks(file: string, text: string): Check[] {
  const isShellScript = !text.startsWith('#!') || /^#!.*\b(ba|z|da)?sh\b/.test(text);
  const analysis = isShellScript ? analyzeScript(text, '') : createUnknownAnalysis('it is not a shell script');
  return [{ kind: 'git hook', file, name: getBaseName(file), ...analysis }];
}

function parseManifestChecks(file: string, text: string): Check[] {
  const manifest = parseManifest(text);
  if (!manifest) return [createUnparsedCheck('package script', file, 'it cannot be read as JSON')];
  const directory = getDirectory(file);
  const parseScripts = (kind: Check['kind'], scripts: unknown): Check[] =>
    Object.entries(getFields(scripts))
      // By convention, a key that starts with `//` is a comment.
      .filter(([name]) => !name.startsWith('//'))
      .map(([name, script]) => ({ kind, file, name, ...analyzeScript(collectStrings(script).join('\n'), directory) }));
  return [
    ...parseScripts('package script', manifest.scripts),
    ...parseScripts('git hook', manifest['simple-git-hooks'] ?? getFields(manifest.husky).hooks),
  ];
}

/** Returns one check for each step of the GitHub Actions workflow in `text`. */
function parseWorkflowChecks(file: string, text: string): Check[] {
  const workflow = parseYaml(text);
  if (workflow === undefined) return [createUnparsedCheck('CI step', file, 'it cannot be read as YAML')];
  const getRunDefaults = (scope: unknown): Record<string, unknown> =>
    getFields(getFields(getFields(scope).defaults).run);
  return Object.entries(getFields(getFields(workflow).jobs)).flatMap(([jobName, job]) => {
    // The job is treated as step 0, because it can have its own `uses` key for a reusable workflow.
    const steps = [job, ...Object.values(getFields(getFields(job).steps))].map(getFields);
    const downloadsFiles = steps.some(({ uses, with: inputs }) => {
      const { path, repository } = getFields(inputs);
      const action = String(uses);
      return (
        action.includes('download-artifact') || (action.includes('checkout') && (path ?? repository) !== undefined)
      );
    });
    return steps.flatMap((step, index): Check[] => {
      const analysis = analyzeWorkflowStep({ ...getRunDefaults(workflow), ...getRunDefaults(job), ...step });
      const name = `${jobName}: ${step.name ?? (index === 0 ? 'uses' : `step ${index}`)}`;
      return analysis ? [{ kind: 'CI step', file, name, downloadsFiles, ...analysis }] : [];
    });
  });
}

function analyzeWorkflowStep(step: Record<string, unknown>): ScriptAnalysis | undefined {
  const { uses, run, shell = 'bash' } = step;
  if (typeof uses === 'string') {
    if (!uses.startsWith('./')) return createUnknownAnalysis(`${uses} is in another repository`);
    return { references: [createPathReference('', uses)], mentionedPaths: [] };
  }
  if (typeof run !== 'string') return undefined;
  if (!/^(ba|z)?sh\b/.test(String(shell))) return createUnknownAnalysis(`it is written for ${shell}`);
  const directory = findWorkingDirectory(step) ?? '';
  const analysis = analyzeScript(run, directory);
  if (directory) analysis.references.unshift(createPathReference('', directory));
  return analysis;
}

/** Returns one check for each value of a key in `COMMAND_KEYS`, at any depth of the YAML in `text`. */
function parseYamlChecks(kind: Check['kind'], file: string, text: string): Check[] {
  const visitNode = (node: unknown, keyPath: string[], inheritedDirectory: string): Check[] => {
    const fields = getFields(node);
    const directory = findWorkingDirectory(fields) ?? inheritedDirectory;
    return Object.entries(fields).flatMap(([key, value]): Check[] => {
      const isCommand = COMMAND_KEYS.includes(key) && (typeof value === 'string' || Array.isArray(value));
      if (!isCommand) return keyPath.length < MAX_YAML_DEPTH ? visitNode(value, [...keyPath, key], directory) : [];
      // Template parameters (`<< name >>` and `{name}`) are replaced with a shell variable, so that their values are
      // treated as unknown.
      const script = collectStrings(value)
        .join('\n')
        .replace(/<<[^<>\n]*>>|\{\w+\}/g, '$_');
      const name = String(fields.name ?? fields.id ?? [...keyPath, key].join('.'));
      return [{ kind, file, name, ...analyzeScript(script, directory) }];
    });
  };
  const document = parseYaml(text);
  if (document === undefined) return [createUnparsedCheck(kind, file, 'it cannot be read as YAML')];
  return visitNode(document, [], '');
}

function findWorkingDirectory(fields: Record<string, unknown>): string | undefined {
  const directory = DIRECTORY_KEYS.map((key) => fields[key]).find((value) => typeof value === 'string');
  return directory?.replace(/^[/~]|\$/g, EXPANSION_MARKER);
}

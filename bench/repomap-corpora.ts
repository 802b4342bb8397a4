import { execFileSync } from 'node:child_process';
import { cpSync, existsSync, readFileSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { PROJECT_DIRECTORY, type Sandbox } from '../test/support/sandbox.ts';

const CORPORA_DIRECTORY = join(PROJECT_DIRECTORY, 'bench/corpora');

/** npm packages that include their TypeScript sources. `buildDirectories` hold compiled output and are excluded. */
export const CORPORA = [
  { name: 'rxjs', source: 'src', buildDirectories: ['dist'] },
  { name: 'effect', source: 'src', buildDirectories: ['dist'] },
  { name: '@trpc/server', source: 'src', buildDirectories: ['dist'] },
  { name: 'viem', source: '.', buildDirectories: ['_cjs', '_esm', '_types'] },
];

export type Corpus = (typeof CORPORA)[number];

export function installCorpora(): void {
  const [lockfile, installedLockPath] = [
    readFileSync(join(CORPORA_DIRECTORY, 'package-lock.json')),
    join(CORPORA_DIRECTORY, 'node_modules/.installed-lock'),
  ];
  if (existsSync(installedLockPath) && readFileSync(installedLockPath).equals(lockfile)) return;
  const flags = ['--ignore-scripts', '--legacy-peer-deps', '--no-audit', '--no-fund'];
  execFileSync('npm', ['ci', ...flags], { cwd: CORPORA_DIRECTORY, stdio: ['ignore', 2, 2] });
  writeFileSync(installedLockPath, lockfile);
}

/** Creates a git repository with the sources of the package `name`, and returns its path. */
export async function createCorpusRepository(sandbox: Sandbox, { name, buildDirectories }: Corpus): Promise<string> {
  const [from, to] = [join(CORPORA_DIRECTORY, 'node_modules', name), join(sandbox.directory, basename(name))];
  const excludedPaths = [...buildDirectories, 'node_modules'].map((directory) => join(from, directory));
  cpSync(from, to, { recursive: true, filter: (path) => !excludedPaths.includes(path) });
  writeFileSync(join(to, '.gitignore'), buildDirectories.join('\n'));
  await sandbox.sh('git init -q && git add -A && git commit -qm start', to);
  return to;
}

/**
 * Returns the Node arguments that run dependency-cruiser, including type-only imports as thrum does. It requires
 * TypeScript 5, so it is installed in bench/corpora and not in the project.
 */
export function buildCruiserArguments({ source }: Corpus, output: string): string[] {
  const bin = join(CORPORA_DIRECTORY, 'node_modules/dependency-cruiser/bin/dependency-cruise.mjs');
  return [bin, source, '--no-config', '--ts-pre-compilation-deps', '--output-type', 'json', '--output-to', output];
}

export function readCruiserEdges(output: string): Set<string> {
  const { modules } = JSON.parse(readFileSync(output, 'utf8'));
  return new Set(
    modules.flatMap(({ source, dependencies }) =>
      dependencies.flatMap(({ resolved, couldNotResolve, coreModule }) =>
        couldNotResolve || coreModule ? [] : `${source} -> ${resolved}`,
      ),
    ),
  );
}

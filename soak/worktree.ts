import { hash } from 'node:crypto';
import { appendFileSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { ignoreMissingFile } from '../src/util/errors.ts';
import type { Harness } from './harness.ts';
import type { Random } from './random.ts';
import type { Agent, WorktreeState } from './record.ts';

/** Each file in this directory is written once, whereas files in `src` are modified and deleted. */
export const WRITE_ONCE_DIRECTORY = 'work';
const SOURCES = Array.from({ length: 12 }, (_, index) => `src/part-${index}.txt`);

export async function createRepository(harness: Harness): Promise<void> {
  mkdirSync(join(harness.repo, 'src'));
  for (const file of SOURCES) writeFileSync(join(harness.repo, file), `${file}\n`);
  await harness.git(harness.repo, 'init', '-q', '-b', 'main');
  await harness.git(harness.repo, 'add', '-A');
  await harness.git(harness.repo, 'commit', '-qm', 'Start');
}

/**
 * Creates untracked, modified, deleted and staged files, and sometimes a commit. A full disk can interrupt the edits.
 */
export async function editWorktree(harness: Harness, agent: Agent, random: Random): Promise<void> {
  const { worktree } = agent;
  agent.exact = undefined;
  try {
    mkdirSync(join(worktree, WRITE_ONCE_DIRECTORY), { recursive: true });
    const text = random.generateText(400);
    writeFileSync(join(worktree, WRITE_ONCE_DIRECTORY, `${hashContent(text)}.txt`), text);
    if (random.nextInteger(0, 3) === 0) rmSync(join(worktree, random.pick(SOURCES)), { force: true });
    const source = random.pick(SOURCES);
    appendFileSync(join(worktree, source), `${random.generateText()}\n`);
    if (random.nextInteger(0, 1) === 0) await harness.git(worktree, 'add', random.pick([source, WRITE_ONCE_DIRECTORY]));
    if (random.nextInteger(0, 4) === 0) await harness.git(worktree, 'commit', '-q', '--allow-empty', '-m', 'Work');
    appendFileSync(join(worktree, source), `${random.generateText()}\n`);
  } catch (error) {
    harness.record.log({ agent: agent.name, editCutShort: String(error) });
  }
}

export async function readWorktreeState(harness: Harness, { worktree }: Agent): Promise<WorktreeState> {
  const paths = ['src', WRITE_ONCE_DIRECTORY].flatMap((directory) =>
    (ignoreMissingFile(() => readdirSync(join(worktree, directory))) ?? []).map((name) => `${directory}/${name}`),
  );
  const files = new Map(paths.map((path) => [path, hashContent(readFileSync(join(worktree, path)))]));
  const readGitOutput = (...args: string[]): Promise<string> => harness.git(worktree, ...args).catch(String);
  return { files, git: `${await readGitOutput('rev-parse', 'HEAD')}\n${await readGitOutput('ls-files', '--stage')}` };
}

function hashContent(content: string | Buffer): string {
  return hash('sha256', content).slice(0, 16);
}

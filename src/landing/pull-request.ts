import { execa } from 'execa';
import type { Call } from '../framework/call.ts';
import { listCommitsBetween } from '../git/diff.ts';
import { pushBranch } from '../git/repository.ts';
import { findExecutable } from '../util/environment.ts';
import { ThrumError } from '../util/errors.ts';
import { getLastLines } from '../util/text.ts';
import { MINUTE } from '../util/time.ts';
import type { MergeTarget } from './branch-state.ts';
import type { LandingContext } from './context.ts';
import type { MergeCandidate } from './trial-merge.ts';

const GH_TIMEOUT_MS = 2 * MINUTE;

/** Returns the path of the GitHub CLI on the caller's PATH. Throws `gh_missing` if it is not installed. */
export function requireGitHubCli({ root, agents }: LandingContext, call: Call): string {
  const path = findExecutable('gh', agents.getEnvironment(call).PATH, root);
  if (path) return path;
  throw new ThrumError(
    'gh_missing',
    '--pr requires the GitHub CLI, but no executable named gh is on PATH.',
    'Install gh, or land without --pr.',
  );
}

/** Pushes the checked commit `head` to `branch`, opens a pull request against `target`, and returns its URL. */
export async function openPullRequest(
  context: LandingContext,
  call: Call,
  { agentId, branch, head }: MergeCandidate,
  target: MergeTarget,
): Promise<string> {
  const { root, agents } = context;
  const env = agents.getEnvironment(call, agentId);
  const subjects = (await listCommitsBetween(root, target.tip, head)).map(({ subject }) => subject);
  await pushBranch(root, branch, head, env);
  const flags = [`--base=${target.name}`, `--head=${branch}`, `--title=${subjects[0] ?? branch}`, '--body-file=-'];
  const { failed, all: output } = await execa(requireGitHubCli(context, call), ['pr', 'create', ...flags], {
    cwd: root,
    env,
    extendEnv: false,
    input: subjects.map((subject) => `- ${subject}\n`).join(''),
    all: true,
    timeout: GH_TIMEOUT_MS,
    reject: false,
  });
  const url = output.match(/https?:\/\/\S+/g)?.at(-1);
  // gh fails if the branch already has a pull request. The push has updated that pull request, so the failure is
  // treated as success.
  if (!failed || (url && output.includes('already exists'))) return url ?? getLastLines(output, 1);
  throw new ThrumError(
    'gh_failed',
    `Branch ${branch} was pushed, but \`gh pr create\` failed: ${getLastLines(output, 5)}`,
    'Fix that error, and land again.',
  );
}

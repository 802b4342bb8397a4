// The client side of `shutdown` and `resume`: implements `--all-repos`, and waits for the supervisor to exit.
import { z } from 'zod';
import {
  type CommandHandler,
  defineOperationWrapper,
  getStateDirectory,
  type LocalCall,
} from '../../client/local-command.ts';
import { runForJson } from '../../client/socket-client.ts';
import { durationSchema } from '../../framework/inputs.ts';
import { isAlive } from '../../processes/table.ts';
import { findRunningSupervisor } from '../../protocol/lock-holder.ts';
import { listKnownRepositories } from '../../protocol/repositories.ts';
import {
  formatTeamReport,
  getTeamReportExitCode,
  type TeamReport,
  teamReportSchema,
} from '../../protocol/team-report.ts';
import { pollUntil } from '../../util/async.ts';
import { LAUNCH_ID_VARIABLE } from '../../util/environment.ts';
import { serializeError, ThrumError } from '../../util/errors.ts';
import { MINUTE } from '../../util/time.ts';

const EXIT_TIMEOUT_MS = MINUTE;

const repositoryReportSchema = teamReportSchema.extend({ root: z.string(), error: z.string().optional() });

type RepositoryReport = z.output<typeof repositoryReportSchema>;

export const shutdownWrapper = defineTeamWrapper('shutdown');
export const resumeWrapper = defineTeamWrapper('resume');

function defineTeamWrapper(name: string): CommandHandler {
  return defineOperationWrapper({
    name,
    // `timeout` is validated here, so that an invalid value causes one usage error instead of one per repository.
    input: z.object({ all_repos: z.boolean().optional(), timeout: durationSchema.optional() }),
    output: () => teamReportSchema.extend({ repositories: z.array(repositoryReportSchema).optional() }),
    run: async (call, { all_repos }) => {
      if (!all_repos) return runInRepository(call);
      const repositories = await runInAllRepositories(call);
      const agents = repositories.flatMap((report) => report.agents);
      return { ok: repositories.every(({ ok }) => ok), agents, repositories };
    },
    format: (report) => report.repositories?.map(formatRepositoryReport).join('\n') || formatTeamReport(report),
    getExitCode: getTeamReportExitCode,
  });
}

async function runInAllRepositories(call: LocalCall): Promise<RepositoryReport[]> {
  if (call.env[LAUNCH_ID_VARIABLE]) {
    throw new ThrumError('forbidden', '--all-repos is for the operator; the caller is an agent.', 'Omit the flag.');
  }
  const reports = listKnownRepositories().map((root) =>
    runInRepository({ ...call, cwd: root }).then(
      (report) => ({ root, ...report }),
      (error) => ({ root, ok: false, agents: [], error: serializeError(error).message }),
    ),
  );
  return Promise.all(reports);
}

/** Runs the command in the supervisor of `call.cwd`. If that stops the supervisor, waits for its process to exit. */
async function runInRepository(call: LocalCall): Promise<TeamReport> {
  const argv = call.argv.filter((word) => word !== '--all-repos' && word !== '--json');
  const report = await runForJson<TeamReport>(call, argv, call.io.err);
  const isStopping = argv[0] === 'shutdown' && report.ok && !argv.includes('--stay');
  const supervisor = isStopping && findRunningSupervisor(getStateDirectory(call));
  if (supervisor) await pollUntil(() => !isAlive(supervisor), EXIT_TIMEOUT_MS);
  return report;
}

function formatRepositoryReport(report: RepositoryReport): string {
  return `${report.root}\n${(report.error ?? formatTeamReport(report)).replace(/^/gm, '  ')}`;
}

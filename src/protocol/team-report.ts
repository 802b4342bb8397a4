// The result of a command that acts on many agents: `shutdown`, `resume`, `wake --all` and `up`.
import { z } from 'zod';
import { formatTable } from '../util/table.ts';
import { formatSingleLine } from '../util/text.ts';

export const agentOutcomeSchema = z.object({
  agent_id: z.string(),
  outcome: z.enum(['snapshot', 'checkpoint', 'not running', 'running', 'queued', 'error']),
  error: z.string().optional(),
});

export const teamReportSchema = z
  .object({ ok: z.boolean(), agents: z.array(agentOutcomeSchema) })
  .meta({ id: 'TeamReport' });

export type AgentOutcome = z.output<typeof agentOutcomeSchema>;
export type TeamReport = z.output<typeof teamReportSchema>;

export function formatTeamReport({ agents }: TeamReport): string {
  const rows = agents.map(({ agent_id, outcome, error }) => [agent_id, outcome, formatSingleLine(error ?? '', 300)]);
  return formatTable(rows) || 'No agent was affected.';
}

export function getTeamReportExitCode({ ok }: TeamReport): number {
  return ok ? 0 : 1;
}

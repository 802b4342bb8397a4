import { z } from 'zod';
import type { Agent, Agents } from '../agents/index.ts';
import type { Briefing } from '../briefing/index.ts';
import type { CoreDependencies } from '../framework/dependencies.ts';
import type { Runtimes } from '../runtimes/index.ts';

/** The module has no state of its own, so its dependencies are also its context. */
export interface InstallDependencies extends CoreDependencies {
  agents: Pick<Agents, 'findCallerAgent' | 'resolveCheckout' | 'getBinDirectory'>;
  runtimes: Pick<Runtimes, 'listSlashCommands'>;
  briefing: Briefing<Agent>;
}

export const installResultSchema = z
  .object({
    checkout: z.string(),
    steps: z.array(
      z.object({
        path: z.string(),
        action: z.enum(['create', 'change', 'remove', 'leave']),
        detail: z.string().describe('a summary of the content, or the reason why the file is skipped'),
      }),
    ),
    pending: z.boolean().describe('whether there are changes that have not been applied'),
    backup_directory: z.string().nullable().describe('holds the previous version of each changed or removed file'),
  })
  .meta({ id: 'InstallResult' });

export type InstallResult = z.output<typeof installResultSchema>;
export type InstallStep = InstallResult['steps'][number];

import type { Agent, Agents } from '../agents/index.ts';
import type { SectionRegistry } from '../briefing/index.ts';
import type { ConfigReader, CoreDependencies } from '../framework/dependencies.ts';
import type { Memory } from '../memory/index.ts';
import type { Table } from '../store/table.ts';
import type { Worktrees, WorktreesConfig } from '../worktrees/index.ts';
import type { AgentChangeFinder } from './agent-changes.ts';
import type { MapperClient } from './mapper-client.ts';

export interface RepomapDependencies extends CoreDependencies {
  config: ConfigReader<WorktreesConfig>;
  briefing: SectionRegistry<Agent>;
  worktrees: Pick<Worktrees, 'resolveMergeTarget'>;
  agents: Pick<Agents, 'table' | 'hooks' | 'findAgentByWorktree' | 'resolveCheckout'>;
  memory: Pick<Memory, 'listRulesForPath'>;
}

/**
 * The map in an agent's last start briefing. The next start briefing lists the differences between this map and the
 * current map.
 */
export interface SeenMap {
  commit: string | null;
  /** The counts of the summary, by the label under which the briefing prints them. */
  counts: Record<string, number>;
  hubs: string[];
  uncommitted: string[];
}

export interface RepomapContext extends RepomapDependencies {
  /** Keyed by agent id. */
  seenMapTable: Table<SeenMap>;
  mapper: MapperClient;
  changeFinder: AgentChangeFinder;
}

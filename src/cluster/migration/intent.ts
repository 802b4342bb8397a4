// The intent of an agent's import. This file is always loaded, because recovery must also work without the `machines`
// config key.
import { defineIntentKind, type IntentType } from '../../intents/index.ts';
import type { ClusterContext } from '../context.ts';
import type { PackedWork } from './agent-manifest.ts';

/** The worktree that a returning agent left on this machine, and the work that it contained at that time. */
export interface ReturnTarget {
  worktree: string;
  sent: PackedWork;
}

export interface MoveData {
  agent: string;
  /** `claiming`: this machine may have acquired the claim. `arrived`: the agent is in the local store. */
  step: 'downloading' | 'claiming' | 'arrived';
  return?: ReturnTarget | undefined;
}

export const MOVE_INTENT = defineIntentKind<MoveData>('move');

export function createMoveIntentType(context: ClusterContext): IntentType<MoveData> {
  const { store, agents, snapshots } = context;
  return {
    ...MOVE_INTENT,
    describe: ({ agent }) => `move of ${agent} to this machine`,
    runWithLocks: ({ agent }, task) => agents.runWithAgentLock(agent, task),
    recover: async (call, intent, error) => {
      const { agent, step } = intent.data;
      if (step === 'arrived') {
        const { finishReturn } = await import('./returning-agent.ts');
        await finishReturn(context, call, intent);
        return { outcome: 'finished', detail: `${agent} is asleep on this machine.` };
      }
      // `prepareReturn` stores a work record before the agent exists, in order to rebuild a deleted worktree.
      if (!agents.table.has(agent) && snapshots.workRecords.has(agent))
        store.transact((transaction) => snapshots.deleteWorkRecord(transaction, agent));
      const detail = `If this machine had already claimed ${agent} in NATS, the move resumes when it reconnects.`;
      return { outcome: 'undone', ...(step === 'claiming' && !error && { detail }) };
    },
  };
}

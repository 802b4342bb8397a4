import type { VNode } from 'preact';
import { isAwaitingResume } from '../../src/protocol/agent-phase.ts';
import { formatCount } from '../../src/util/text.ts';
import type { Member, TeamReport } from '../../types/index.d.ts';
import { Button } from '../components/controls.tsx';
import { openDialog } from '../components/form.tsx';
import { formatError, showToast } from '../state/actions.ts';
import { callOperation, latestEvent } from '../state/feed.ts';
import { Signal, useSignal } from '../state/signal.ts';

interface ProgressState {
  text: string;
  done: number;
  total: number;
}

/** The shutdown progress. Feed events set it, so it also covers a `thrum shutdown` that was run in a terminal. */
const progress = new Signal<ProgressState | undefined>(undefined);

latestEvent.subscribe(({ type, data }) => {
  if (type === 'status') progress.set(undefined);
  if (type !== 'team.progress') return;
  const { done, total, agent_id, outcome } = data;
  progress.set(done < total ? { text: `${agent_id}: ${outcome}`, done, total } : undefined);
});

export function TeamControls({ team }: { team: readonly Member[] }): VNode {
  const runningCount = team.filter(
    ({ state, tmux_session }) => tmux_session && /^(running|starting|crashed)$/.test(state),
  ).length;
  const parkedCount = team.filter(({ state, parked_by, as_of }) => !as_of && isAwaitingResume(state, parked_by)).length;
  const openParkDialog = (): void =>
    openDialog({
      title: `Park ${formatCount(runningCount, 'agent')}?`,
      body: (
        <p>Each has two minutes to write its snapshot, and its uncommitted work is saved. The supervisor stays up.</p>
      ),
      submit: 'Park everyone',
      onSubmit: async () => void runForTeam(() => callOperation('shutdown', { stay: true }), runningCount, 'Parked'),
    });
  return (
    <>
      {parkedCount > 0 && (
        <Button icon="wake" onPress={() => runForTeam(() => callOperation('resume', {}), parkedCount, 'Resumed')}>
          Resume everyone
        </Button>
      )}
      {runningCount > 0 && (
        <Button icon="sleep" onPress={openParkDialog}>
          Park everyone
        </Button>
      )}
    </>
  );
}

export function Progress(): VNode | null {
  const step = useSignal(progress);
  if (!step) return null;
  return (
    <p class="notice progress" role="status">
      <progress max={step.total} value={step.done} />
      <strong>
        {step.done} of {step.total}
      </strong>
      {step.text}
    </p>
  );
}

async function runForTeam(runOperation: () => Promise<TeamReport>, total: number, verb: string): Promise<void> {
  progress.set({ text: 'Waiting for the agents.', done: 0, total });
  try {
    const { agents } = await runOperation();
    const countOutcome = (outcome: string): number => agents.filter((agent) => agent.outcome === outcome).length;
    const queueNotice =
      countOutcome('queued') > 0
        ? ` ${countOutcome('queued')} more will start when fewer than \`maxRunning\` agents are running.`
        : '';
    const failures = agents.flatMap(({ agent_id, error }) => (error ? `${agent_id}: ${error}` : []));
    showToast(
      `${verb} ${formatCount(agents.length - countOutcome('error') - countOutcome('queued'), 'agent')}.${queueNotice}`,
    );
    if (failures.length > 0) showToast(failures.join('\n'), true);
  } catch (error) {
    showToast(formatError(error), true);
  } finally {
    progress.set(undefined);
  }
}

import type { VNode } from 'preact';
import { getAgentPhase } from '../../src/protocol/agent-phase.ts';
import { formatCount } from '../../src/util/text.ts';
import type { Member } from '../../types/index.d.ts';
import { Button } from '../components/controls.tsx';
import { capitalizeWord, RelativeTime, Tag } from '../components/text.tsx';
import { performOperation } from '../state/actions.ts';
import { openMessageDialog } from './dialogs.tsx';

type Props = { member: Member };

const FULL_PERCENT = 80;

export function State({ member }: Props): VNode {
  const phase = getAgentPhase(member);
  return <span class={`dot ${phase}`}>{capitalizeWord(phase === 'down' ? member.state : phase)}</span>;
}

/** Shows the agent's stated intent, and any condition that blocks or delays the agent. */
export function Intent({ member }: Props): VNode {
  const { intent, status, failure, limited_until, queued, wake_at, state } = member;
  return (
    <>
      {(status === 'blocked' || status === 'stuck') && <Tag tone="warn">{status}</Tag>}
      {queued && <Tag>queued to start</Tag>}
      {limited_until && (
        <Tag tone="warn">
          usage limit resets <RelativeTime at={limited_until} />
        </Tag>
      )}
      {wake_at && state === 'asleep' && (
        <Tag>
          wakes <RelativeTime at={wake_at} />
        </Tag>
      )}
      {failure && getAgentPhase(member) === 'down' && <span class="failure">{failure.split('\n')[0]} </span>}
      {intent ? <span title={intent}>{intent}</span> : <span class="faint">No intent stated</span>}
    </>
  );
}

/** Shows the agent's machine, if the team runs on more than one machine. */
export function MachineTag({ member: { machine, as_of, reachable } }: Props): VNode | null {
  if (!machine) return null;
  if (!as_of || reachable) return <Tag>{machine}</Tag>;
  return (
    <Tag tone="warn">
      {machine}, last seen <RelativeTime at={as_of} />
    </Tag>
  );
}

export function Work({ member: { changed_files, ahead, behind, merges_cleanly } }: Props): VNode {
  return (
    <span class="meta">
      {typeof changed_files === 'number' && (
        <span>{changed_files ? formatCount(changed_files, 'file') : 'no changes'}</span>
      )}
      {!!ahead && <span>{ahead} ahead</span>}
      {!!behind && <span>{behind} behind</span>}
      {merges_cleanly === false && <span class="failure">conflicts</span>}
    </span>
  );
}

export function ContextUse({ member: { context_percent: percent } }: Props): VNode {
  if (typeof percent !== 'number') return <span class="faint">–</span>;
  return (
    <span class={percent >= FULL_PERCENT ? 'gauge full' : 'gauge'}>
      <progress max={100} value={percent} aria-label="Context used" />
      {percent}%
    </span>
  );
}

export function Controls({
  member: { agent_id: agent, state, as_of },
  hasLabels,
}: Props & { hasLabels?: boolean }): VNode {
  const renderButton = (icon: 'message' | 'sleep' | 'restart' | 'wake', onPress: () => void): VNode => (
    <Button
      key={icon}
      icon={icon}
      variant={hasLabels ? undefined : 'quiet'}
      label={`${capitalizeWord(icon)} ${agent}`}
      onPress={onPress}
    >
      {(hasLabels || icon === 'wake') && capitalizeWord(icon)}
    </Button>
  );
  const wakeAgent = async (on?: string): Promise<string | undefined> => {
    const result = await performOperation('wake', { agent, on });
    return 'agent_id' in result && result.queued
      ? `${agent} will start when fewer than \`maxRunning\` agents are running.`
      : undefined;
  };
  const wakeHere = async (): Promise<string | undefined> => wakeAgent((await performOperation('machines', {})).name);
  const restartAgent = async (): Promise<string> => {
    await performOperation('tmux.restart', { session: agent });
    return `${agent} has a fresh context.`;
  };
  const isRunning = state === 'running' || state === 'starting';
  return (
    <div class="actions">
      {isRunning
        ? [
            renderButton('sleep', () => performOperation('sleep', { agent })),
            !as_of && renderButton('restart', restartAgent),
          ]
        : renderButton('wake', () => wakeAgent())}
      {hasLabels && as_of && !isRunning && (
        <Button label={`Wake ${agent} here`} onPress={wakeHere}>
          Wake here
        </Button>
      )}
      {renderButton('message', () => openMessageDialog(agent))}
    </div>
  );
}

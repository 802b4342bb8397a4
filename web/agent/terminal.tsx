import type { VNode } from 'preact';
import { useEffect, useRef, useState } from 'preact/hooks';
import type { Member } from '../../types/index.d.ts';
import { Button } from '../components/controls.tsx';
import { Empty, Loaded, useModule } from '../components/layout.tsx';
import { MessageText } from '../components/text.tsx';
import { connection } from '../state/feed.ts';
import { useSignal } from '../state/signal.ts';
import type { Notice, openScreen } from './screen.ts';

export function Terminal({ member }: { member: Member }): VNode {
  const screen = useModule(() => import('./screen.ts'));
  const { agent_id, state, tmux_session, pid } = member;
  if (state === 'running' && tmux_session === null)
    return (
      <Empty title={`${agent_id} runs outside tmux`} hint="Only an agent that thrum started has a terminal here." />
    );
  if (state === 'starting' && pid === null) return <p class="muted loading">Starting…</p>;
  if (state === 'asleep' || state === 'lost' || pid === null)
    return <Empty title={`${agent_id} is ${state}`} hint="Wake it, and its terminal appears here." />;
  // `key` resets the view to read-only when `pid` changes, so that input for the old process cannot reach the new one.
  return <Loaded result={screen}>{({ openScreen }) => <Live key={pid} agent={agent_id} open={openScreen} />}</Loaded>;
}

function Live({ agent, open }: { agent: string; open: typeof openScreen }): VNode {
  const isLive = useSignal(connection).state === 'live';
  const [hasKeyboard, setKeyboard] = useState(false);
  const [notice, setNotice] = useState<Notice | undefined>(undefined);
  const [reloadCount, setReloadCount] = useState(0);
  const [container, toolbar] = [useRef<HTMLDivElement>(null), useRef<HTMLDivElement>(null)];
  useEffect(() => {
    if (!isLive || !container.current) return setKeyboard(false);
    setNotice(undefined);
    const onRelease = (): void => {
      setKeyboard(false);
      toolbar.current?.querySelector('button')?.focus();
    };
    return open(container.current, { agent, hasKeyboard, onNotice: setNotice, onRelease });
  }, [isLive, hasKeyboard, reloadCount]);
  const mode = hasKeyboard
    ? `Your keys go to ${agent}. Ctrl+] gives the keyboard back.`
    : 'Watching. Nothing you type reaches the agent.';
  return (
    <div class={hasKeyboard && !notice ? 'card terminal-card typing' : 'card terminal-card'}>
      <div class="toolbar" ref={toolbar}>
        <p class="muted" role="status">
          <MessageText text={notice ? `${notice.type === 'read-only' ? 'Read-only. ' : ''}${notice.reason}` : mode} />
        </p>
        {notice?.type === 'ended' && <Button onPress={() => setReloadCount(reloadCount + 1)}>Reconnect</Button>}
        {!notice && (
          <Button
            icon="keyboard"
            variant={hasKeyboard ? undefined : 'primary'}
            onPress={() => setKeyboard(!hasKeyboard)}
          >
            {hasKeyboard ? 'Give it back' : 'Take the keyboard'}
          </Button>
        )}
      </div>
      <div class="screen" ref={container} />
    </div>
  );
}

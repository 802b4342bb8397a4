import type { VNode } from 'preact';
import { useEffect } from 'preact/hooks';
import { AgentPage } from './agent/page.tsx';
import { Button, Icon, ThemeSwitch } from './components/controls.tsx';
import { Dialog } from './components/form.tsx';
import { MessageText } from './components/text.tsx';
import { Commitments } from './pages/commitments.tsx';
import { MailLog } from './pages/mail.tsx';
import { Memory } from './pages/memory.tsx';
import { NotificationLog } from './pages/notifications.tsx';
import { dismissToast, toasts } from './state/actions.ts';
import { connection } from './state/feed.ts';
import { Signal, useSignal } from './state/signal.ts';
import { projectName } from './state/team.ts';
import { usePendingItems } from './team/attention.tsx';
import { Overview } from './team/overview.tsx';

/** To add a page, list it here. */
const PAGES = [
  { name: 'team', title: 'Team', icon: 'team', Page: Overview },
  { name: 'commitments', title: 'Commitments', icon: 'commitments', Page: Commitments },
  { name: 'mail', title: 'Mail', icon: 'mail', Page: MailLog },
  { name: 'voice', title: 'Voice log', icon: 'voice', Page: NotificationLog },
  { name: 'memory', title: 'Memory', icon: 'memory', Page: Memory },
] as const;
const CONNECTION_LABELS = { connecting: 'Connecting', live: 'Live', stale: 'Out of date', locked: 'Locked out' };

const route = new Signal(location.hash);
addEventListener('hashchange', () => {
  route.set(location.hash);
  scrollTo(0, 0);
});

export function App(): VNode {
  const [, name, agent, tab] = useSignal(route).split('/');
  const { Page, name: current } = PAGES.find((page) => page.name === name) ?? PAGES[0];
  return (
    <>
      <NavigationBar current={current} />
      <ConnectionBanner />
      <main>{name === 'agent' && agent ? <AgentPage key={agent} id={agent} tab={tab} /> : <Page />}</main>
      <Dialog />
      <Toasts />
    </>
  );
}

function NavigationBar({ current }: { current: string }): VNode {
  const [{ state }, name, pendingCount] = [
    useSignal(connection),
    useSignal(projectName),
    usePendingItems()?.length ?? 0,
  ];
  useEffect(() => {
    document.title = `${pendingCount > 0 ? `(${pendingCount}) ` : ''}${name ? `${name} · ` : ''}thrum`;
  }, [name, pendingCount]);
  return (
    <header class="bar">
      <a class="brand" href="#/team">
        <img src="/assets/icon.svg" alt="" />
        <strong>thrum</strong>
        <span class="muted">{name}</span>
      </a>
      <nav aria-label="Pages">
        {PAGES.map((page) => (
          <a key={page.name} href={`#/${page.name}`} aria-current={page.name === current ? 'page' : undefined}>
            <Icon name={page.icon} />
            {page.title}
            {page.name === 'team' && pendingCount > 0 && <span class="count urgent">{pendingCount}</span>}
          </a>
        ))}
      </nav>
      <span class={`dot link-${state}`} role="status">
        {CONNECTION_LABELS[state]}
      </span>
      <ThemeSwitch />
    </header>
  );
}

function ConnectionBanner(): VNode | null {
  const { state, lastFrameAt } = useSignal(connection);
  if (state === 'live' || state === 'connecting') return null;
  const age = lastFrameAt ? `This page is out of date: it shows ${new Date(lastFrameAt).toLocaleTimeString()}.` : '';
  const cause =
    state === 'locked'
      ? 'The supervisor does not know this browser. Open the dashboard again with `thrum ui`.'
      : 'The supervisor does not answer. The page reconnects by itself; `thrum daemon start` starts it.';
  return (
    <p class="banner" role="alert">
      <strong>{age}</strong> <MessageText text={cause} />
    </p>
  );
}

function Toasts(): VNode {
  return (
    <div class="toasts" aria-live="polite">
      {useSignal(toasts).map((toast) => (
        <div key={toast.text} class={toast.isError ? 'card toast failed' : 'card toast'}>
          <p>
            <MessageText text={toast.text} />
          </p>
          <Button icon="close" variant="quiet" label="Close" onPress={() => dismissToast(toast)} />
        </div>
      ))}
    </div>
  );
}

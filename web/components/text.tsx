import type { ComponentChildren, VNode } from 'preact';
import { formatDuration, SECOND } from '../../src/util/time.ts';
import { Signal, useSignal } from '../state/signal.ts';

export type Tone = 'good' | 'warn' | 'bad' | 'info' | 'plain';

const TICK_MS = 15 * SECOND;
const clock = new Signal(0);
setInterval(() => clock.set(clock.value + 1), TICK_MS);

/** Re-renders the calling component every `TICK_MS`. */
export function useClock(): void {
  useSignal(clock);
}

/** Renders `text`, a message that thrum generated, with each span in backticks formatted as code. */
export function MessageText({ text }: { text: string }): VNode {
  return <>{text.split(/`([^`]+)`/).map((part, index) => (index % 2 ? <code>{part}</code> : part))}</>;
}

export function Tag({ tone = 'plain', children }: { tone?: Tone | undefined; children: ComponentChildren }): VNode {
  return <span class={`tag ${tone}`}>{children}</span>;
}

export function RelativeTime({ at }: { at: string }): VNode {
  useClock();
  const offsetMs = Date.parse(at) - Date.now();
  const duration = formatDuration(Math.abs(offsetMs));
  return (
    <time dateTime={at} title={new Date(at).toLocaleString()}>
      {Math.abs(offsetMs) < TICK_MS ? 'now' : offsetMs > 0 ? `in ${duration}` : `${duration} ago`}
    </time>
  );
}

export function AgentLink({ id }: { id: string }): VNode {
  return (
    <a class="name" href={`#/agent/${id}`}>
      {id}
    </a>
  );
}

export function capitalizeWord(word: string): string {
  return word.charAt(0).toUpperCase() + word.slice(1);
}

// Applies the events that runtimes report through `thrum hook`, and builds the responses to them.
import { isDeepStrictEqual } from 'node:util';
import type { HookAnswer, Runtime, RuntimeEvent, ToolUse } from '../runtimes/index.ts';
import type { ReadonlyTable } from '../store/table.ts';
import type { Environment } from '../util/environment.ts';
import { serializeError } from '../util/errors.ts';
import type { Clock } from '../util/time.ts';
import { buildEditAdvice, updateBriefingState } from './briefing.ts';
import type { AgentsContext } from './context.ts';
import { identifyCaller } from './identity.ts';
import { getLaunchDirectory } from './launch-files.ts';
import { type Agent, hasRuntime } from './record.ts';
import { reduceAgent } from './reducer.ts';
import { dispatchAction, requireAgent } from './registry.ts';

interface QueuedEvent {
  event: RuntimeEvent;
  timeMs: number;
  /** The run that reported the event. The event is dropped if another run has started since. */
  startedAt: string | null;
}

type EventApplier = (agent: Agent, event: RuntimeEvent, timeMs: number) => void;

const MAX_QUEUED_EVENT_COUNT = 100;

/** Applies each agent's events in order. A runtime reports an event only once, so a failed store write is retried. */
export class RuntimeEventQueue {
  readonly #agentTable: ReadonlyTable<Agent>;
  readonly #clock: Clock;
  readonly #applyEvent: EventApplier;
  readonly #queues = new Map<string, QueuedEvent[]>();

  constructor(agentTable: ReadonlyTable<Agent>, clock: Clock, applyEvent: EventApplier) {
    this.#agentTable = agentTable;
    this.#clock = clock;
    this.#applyEvent = applyEvent;
  }

  /** Applies `event`, which occurred at `timeMs`, after any queued events of `agentId`. */
  submitEvent(agentId: string, event: RuntimeEvent, timeMs = this.#clock.now()): void {
    const startedAt = this.#agentTable.get(agentId)?.startedAt ?? null;
    const events = [...(this.#queues.get(agentId) ?? []), { event, timeMs, startedAt }];
    this.#applyEvents(agentId, events.slice(-MAX_QUEUED_EVENT_COUNT));
  }

  retryQueuedEvents(): void {
    for (const agentId of [...this.#queues.keys()]) this.#applyEvents(agentId, this.#queues.get(agentId) ?? []);
  }

  #applyEvents(agentId: string, events: QueuedEvent[]): void {
    this.#queues.delete(agentId);
    for (const [index, { event, timeMs, startedAt }] of events.entries()) {
      const agent = this.#agentTable.get(agentId);
      try {
        if (agent?.startedAt === startedAt) this.#applyEvent(agent, event, timeMs);
      } catch (error) {
        if (serializeError(error).code !== 'store_write_failed') throw error;
        this.#queues.set(agentId, events.slice(index));
        return;
      }
    }
  }
}

/** Commits the effect of `event` on `storedAgent`, if it has any, and notifies the listeners. */
export function applyRuntimeEvent(
  context: AgentsContext,
  storedAgent: Agent,
  event: RuntimeEvent,
  timeMs: number,
): void {
  if (storedAgent.state !== 'starting' && storedAgent.state !== 'running') return;
  const action = { type: 'runtimeEvent', event, timeMs } as const;
  const hasEffect = !isDeepStrictEqual(reduceAgent(storedAgent, action), storedAgent);
  const agent = hasEffect ? dispatchAction(context, storedAgent.id, action) : storedAgent;
  const listeners: typeof context.hooks.onRuntimeEvent.listeners = [
    () => context.snapshots.handleRuntimeEvent(agent, event),
    ...context.hooks.onRuntimeEvent.listeners,
    () => updateBriefingState(context, agent, event),
  ];
  for (const listener of listeners) {
    try {
      listener(agent, event);
    } catch (error) {
      context.log.error({ err: error, agent: agent.id }, `could not handle the runtime event "${event.type}"`);
    }
  }
}

/** Converts one `thrum hook` call of `agent` to an event, or to `undefined` if the hook is irrelevant. */
export function parseHookEvent(
  context: AgentsContext,
  agent: Agent,
  hook: { name: string; payload: string; env?: Environment | undefined },
): RuntimeEvent | undefined {
  return context.runtimes.parseHookEvent(agent.runtime, {
    ...hook,
    launchDirectory: findLaunchDirectory(context, agent),
  });
}

export function findLaunchDirectory(context: AgentsContext, agent: Agent): string | undefined {
  return hasRuntime(agent) ? getLaunchDirectory(context, agent.launch.tag) : undefined;
}

/**
 * Applies a hook that fired at `timeMs` while no supervisor was running. Returns `undefined` if the hook has no agent
 * or no event.
 */
export function applySpooledHook(
  context: AgentsContext,
  hook: { event: string; payload: string; cwd: string; launchId?: string | undefined },
  timeMs: number,
): { agentId: string; event: RuntimeEvent } | undefined {
  const { agentId } = identifyCaller(context, { launchId: hook.launchId, cwd: hook.cwd });
  if (!agentId) return undefined;
  const event = parseHookEvent(context, requireAgent(context, agentId), { name: hook.event, payload: hook.payload });
  if (!event) return undefined;
  context.timeline.runBackdated(timeMs, () => context.runtimeEvents.submitEvent(agentId, event, timeMs));
  return { agentId, event };
}

/**
 * Returns thrum's response to `event`. If the runtime has an `outputLimit`, a briefing is returned one chunk at a time.
 */
export async function buildHookAnswer(
  context: AgentsContext,
  agent: Agent,
  event: RuntimeEvent,
  { chunkIndex, outputLimit }: { chunkIndex: number; outputLimit: Runtime['hookOutputLimit'] },
): Promise<HookAnswer> {
  if (event.type === 'tool') return runToolChecks(context, agent, event.use);
  if (event.type !== 'contextReset') return {};
  const scope = { agent, trigger: 'compact', peek: false } as const;
  if (!outputLimit) return { context: await context.briefing.buildHookBriefing(scope) };
  return {
    context: await context.briefing.getHookChunk(scope, { readerId: agent.id, index: chunkIndex, limit: outputLimit }),
  };
}

/** Merges the answers of all `beforeTool` listeners. A listener that throws is logged, and does not block the tool. */
async function runToolChecks(context: AgentsContext, agent: Agent, use: ToolUse): Promise<HookAnswer> {
  const checks: typeof context.hooks.beforeTool.listeners = [
    ...context.hooks.beforeTool.listeners,
    () => buildEditAdvice(context, agent, use),
  ];
  const logFailure = (error: unknown): undefined => void context.log.error({ err: error }, 'a tool check failed');
  const answers = await Promise.all(checks.map((check) => Promise.try(check, agent, use).catch(logFailure)));
  const joinAnswers = (key: keyof HookAnswer): string | undefined =>
    answers.flatMap((answer) => answer?.[key] ?? []).join('\n\n') || undefined;
  return { context: joinAnswers('context'), refusal: joinAnswers('refusal') };
}

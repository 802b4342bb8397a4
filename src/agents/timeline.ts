import { z } from 'zod';
import type { CoreDependencies } from '../framework/dependencies.ts';
import { AGENT_PHASES, type AgentPhase, getAgentPhase } from '../protocol/agent-phase.ts';
import { ArchiveLog } from '../store/archive-log.ts';
import type { Entry } from '../store/types.ts';
import { formatTimestamp } from '../util/time.ts';
import type { Agent } from './record.ts';

export const timelineSpanSchema = z
  .object({ phase: z.enum(AGENT_PHASES), from: z.string(), to: z.string() })
  .meta({ id: 'TimelineSpan' });

type TimelineSpan = z.output<typeof timelineSpanSchema>;
type TimelineDependencies = Pick<CoreDependencies, 'store' | 'clock' | 'stateDirectory'>;

/** One line of `history/timeline/<agent>.jsonl`. `phase` began at `at`, in the journal entry `id`. */
interface PhaseChange {
  id: string;
  at: string;
  phase: AgentPhase;
}

/**
 * Records the phase changes of each agent. Writes are buffered until `flushChanges`, so that a hook needs no second
 * fsync.
 */
export class TimelineRecorder {
  readonly #dependencies: TimelineDependencies;
  readonly #latestPhases = new Map<string, AgentPhase>();
  readonly #bufferedChanges = new Map<string, PhaseChange[]>();
  #unsubscribe: (() => void) | undefined;
  #backdatedTime: string | undefined;

  constructor(dependencies: TimelineDependencies) {
    this.#dependencies = dependencies;
  }

  /** Subscribes to the store. Later calls have no effect. */
  start(): void {
    this.#unsubscribe ??= this.#dependencies.store.subscribe((entry) => this.#recordEntry(entry));
  }

  /** Runs `applyEvent`, and records the phase changes that it commits at `timeMs` instead of the time of the commit. */
  runBackdated(timeMs: number, applyEvent: () => void): void {
    // Spooled hooks can be applied before the module starts.
    this.start();
    this.#backdatedTime = formatTimestamp(timeMs);
    try {
      applyEvent();
    } finally {
      this.#backdatedTime = undefined;
    }
  }

  flushChanges(): void {
    for (const [agentId, changes] of this.#bufferedChanges) {
      this.#bufferedChanges.delete(agentId);
      this.#openLog(agentId).append(changes);
    }
  }

  /** Returns contiguous spans that cover the last `durationMs` of `agent`, oldest first. */
  listSpans(agent: Agent, durationMs: number): TimelineSpan[] {
    this.flushChanges();
    const nowMs = this.#dependencies.clock.now();
    const rangeStart = formatTimestamp(Math.max(Date.parse(agent.createdAt), nowMs - durationMs));
    const spans: TimelineSpan[] = [];
    for (const { at, phase } of this.#iterateChanges(agent)) {
      const laterSpan = spans.at(-1);
      const isOldest = at <= rangeStart;
      // A backdated change can be older than its predecessor in the log, so a span never starts after the next one.
      const from = isOldest ? rangeStart : laterSpan && laterSpan.from < at ? laterSpan.from : at;
      if (laterSpan?.phase === phase) laterSpan.from = from;
      else spans.push({ phase, from, to: laterSpan?.from ?? formatTimestamp(nowMs) });
      if (isOldest) break;
    }
    return spans.reverse();
  }

  #recordEntry({ number, changes }: Entry): void {
    for (const { table, id, value } of changes) {
      if (table !== 'agents') continue;
      const agent = value as Agent | null;
      if (!agent) this.#latestPhases.delete(id);
      if (!agent || this.#latestPhases.get(id) === getAgentPhase(agent)) continue;
      const change = { id: String(number), at: this.#backdatedTime ?? agent.changedAt, phase: getAgentPhase(agent) };
      this.#latestPhases.set(id, change.phase);
      this.#bufferedChanges.getOrInsert(id, []).push(change);
    }
  }

  /**
   * Yields the changes of `agent`, newest first. Starts with the agent's current phase, because a killed supervisor
   * loses buffered changes.
   */
  *#iterateChanges(agent: Agent): Generator<Pick<PhaseChange, 'at' | 'phase'>> {
    yield { at: agent.changedAt, phase: getAgentPhase(agent) };
    for (const change of this.#openLog(agent.id).iterateNewestFirst()) {
      // Older changes belong to a removed agent with the same name.
      if (change.at < agent.createdAt) return;
      yield change;
    }
  }

  #openLog(agentId: string): ArchiveLog<PhaseChange> {
    return new ArchiveLog(this.#dependencies.stateDirectory, `timeline/${agentId}`);
  }
}

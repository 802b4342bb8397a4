import type { Awaitable } from '../util/async.ts';

/** The fields of an agent that this module reads. At launch, the record is not committed yet. */
export interface BriefingSubject {
  id: string;
  /** The start time of the current run, which also identifies that run. */
  startedAt: string | null;
}

/**
 * The reason for a briefing.
 * - `start`: a new conversation.
 * - `compact`: the conversation was compacted or cleared.
 * - `resume`: the runtime continues an earlier conversation. Every `compact` section is included too.
 * - `edit`: the agent is about to edit a file for the first time in this conversation.
 */
export type BriefingTrigger = 'start' | 'compact' | 'resume' | 'edit';

/** The reader and the trigger of one briefing. */
export interface BriefingScope<Subject> {
  /** `undefined` for a caller that is not an agent. */
  agent: Subject | undefined;
  /** The checkout that contains the caller, for a caller that is not an agent. */
  checkout?: string;
  trigger: BriefingTrigger;
  /** For the `edit` trigger, the paths relative to the checkout. */
  files?: readonly string[];
  /** Only the sizes are used, so an expensive section may return its cached text. */
  isMeasuring?: boolean;
  /** Rendering must not write anything, not even to refresh an outdated record. */
  peek: boolean;
}

export interface BriefingRequest<Subject> extends BriefingScope<Subject> {
  /** The maximum size of the section's `text` in UTF-8 bytes. A longer text is truncated. */
  budgetBytes: number;
}

export interface SectionContent {
  text: string;
  /** The agent should start a turn on this text without waiting for a user's prompt. */
  callsForAction?: boolean;
  /** Runs after the text has reached the agent. It does not run if the text was truncated. */
  onDelivered?(): void;
}

export interface BriefingSection<Subject> {
  title: string;
  /** Sections appear in ascending order. */
  order: number;
  /** The budget is allocated in ascending priority, so the highest value is truncated first. Defaults to `order`. */
  priority?: number;
  triggers: readonly BriefingTrigger[];
  /** One sentence on what the section omits. It is required, because a model assumes that a briefing is complete. */
  limitation: string;
  /** The section goes into the system prompt, which compaction does not remove. */
  inSystemPrompt?: boolean;
  /** The section counts as delivered only if the agent fetched it, and not the operator in the agent's worktree. */
  needsReceipt?: boolean;
  /** The section is never truncated. It counts against the budget only if `triggers` includes `compact`. */
  neverTruncate?: boolean;
  /** Starts slow preparation when `agent` launches. The launch does not wait for it. */
  prepare?(agent: Subject): unknown;
  /**
   * Returns the content, or `undefined` to omit the section. It can run twice, so put side effects in
   * `onDelivered`.
   */
  render(request: BriefingRequest<Subject>): Awaitable<SectionContent | undefined>;
}

/** The interface for a module that only contributes sections. */
export interface SectionRegistry<Subject> {
  /** Registers `section`. Throws if it has no limitation or no trigger. */
  addSection(section: BriefingSection<Subject>): void;
}

/** A section whose `text` includes its heading and its limitation. */
export interface RenderedSection<Subject> extends SectionContent {
  section: BriefingSection<Subject>;
  /** Rendering failed or timed out, and `text` is a one-line explanation. */
  isMissing?: boolean;
}

import { formatSingleLine } from '../src/util/text.ts';

export type FindingKind =
  'snapshot' | 'file' | 'message' | 'commitment' | 'note' | 'twice' | 'process' | 'descriptor' | 'memory' | 'stuck';

export interface Finding {
  kind: FindingKind;
  text: string;
}

/** The state of a worktree: the hash of each file, the HEAD commit and the git index. */
export interface WorktreeState {
  files: Map<string, string>;
  git: string;
}

export interface Agent {
  name: string;
  worktree: string;
  snapshots: string[];
  /** The snapshot that the agent's next briefing must contain. */
  expectedSnapshot?: { text: string; since: number } | undefined;
  /** Saved files that are never edited again, and so must always exist in the worktree. */
  saved: Map<string, string>;
  /** The state of the worktree at the last save. Reset to `undefined` when the worktree is edited. */
  exact?: WorktreeState | undefined;
}

/**
 * Records the writes that thrum has acknowledged, with the values that the soak sent. The record is stored outside the
 * tmpfs that the soak fills.
 */
export class RunRecord {
  readonly agents: Agent[] = [];
  readonly messages: { id: string; to: string; body: string }[] = [];
  /** `closing` is set when a close request is sent, and `outcome` when thrum acknowledges the request. */
  readonly commitments: { id: string; agent: string; text: string; closing?: boolean; outcome?: string }[] = [];
  readonly notes: { id: string; texts: string[]; revising?: boolean }[] = [];
  readonly findings: Finding[] = [];
  readonly faults = new Map<string, number>();
  readonly refusals = new Map<string, number>();
  commands = 0;
  diskIsFull = false;
  diskFreedAt = 0;
  readonly #write: (line: string) => void;

  constructor(write: (line: string) => void) {
    this.#write = write;
  }

  addCommand(words: string[], error: { code: string; message: string } | undefined): void {
    this.commands++;
    if (error) incrementCount(this.refusals, error.code);
    this.log({ addCommand: formatSingleLine(words.join(' '), 120), error });
  }

  addFault(name: string, detail?: string): void {
    incrementCount(this.faults, name);
    this.log({ addFault: name, detail });
  }

  addFinding(kind: FindingKind, text: string): void {
    if (this.findings.some((finding) => finding.text === text)) return;
    this.findings.push({ kind, text });
    this.log({ finding: kind, text });
  }

  log(entry: object): void {
    this.#write(JSON.stringify({ at: new Date(), ...entry }));
  }
}

function incrementCount(counts: Map<string, number>, name: string): void {
  counts.set(name, (counts.get(name) ?? 0) + 1);
}

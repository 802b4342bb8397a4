// The public view of an agent, as commands, the feed and other machines receive it.
import { z } from 'zod';

export const AGENT_STATES = ['created', 'starting', 'running', 'asleep', 'crashed', 'lost', 'failed'] as const;
/** The activity of the runtime, as thrum observes it. */
export const AGENT_ACTIVITIES = ['working', 'idle', 'waiting', 'unknown'] as const;
/** The progress that an agent reports with `thrum agent set-status`. */
export const AGENT_STATUSES = ['working', 'idle', 'blocked', 'stuck'] as const;
/** The values of `parked_by`: who or what put the agent to sleep. */
export const PARK_CAUSES = ['self', 'operator', 'shutdown', 'idle', 'timer'] as const;

export type AgentState = (typeof AGENT_STATES)[number];
export type AgentActivity = (typeof AGENT_ACTIVITIES)[number];
export type AgentStatus = (typeof AGENT_STATUSES)[number];
export type ParkCause = (typeof PARK_CAUSES)[number];

export const memberSchema = z
  .object({
    agent_id: z.string(),
    role: z.string(),
    module: z.string(),
    worktree: z.string(),
    branch: z.string().nullable(),
    tmux_session: z.string().nullable(),
    pid: z.number().nullable(),
    state: z.enum([...AGENT_STATES, 'retired']),
    activity: z.enum(AGENT_ACTIVITIES),
    waiting_for: z.string().nullable(),
    status: z.enum(AGENT_STATUSES),
    intent: z.string().nullable(),
    runtime: z.string().nullable(),
    model: z.string().nullable(),
    effort: z.string().nullable(),
    permission_mode: z.string().nullable(),
    parked_by: z.enum(PARK_CAUSES).nullable(),
    wake_at: z.string().nullable(),
    /** Whether a wake request is waiting for a free slot under `maxRunning`. */
    queued: z.boolean(),
    limited_until: z.string().nullable(),
    failure: z.string().nullable(),
    changed_at: z.string(),
    /** The machine that owns the agent. Present only in a team of machines. */
    machine: z.string().optional(),
    /** For an agent on another machine, the time of that machine's last heartbeat. */
    as_of: z.string().optional(),
    /** For an agent on another machine, whether that machine is online. */
    reachable: z.boolean().optional(),
    // Modules add the remaining keys through `hooks.memberFields`. A record from another machine can lack them.
    unread: z.number().optional(),
    context_tokens: z.number().nullable().optional(),
    context_percent: z.number().nullable().optional(),
    tokens_used: z.number().nullable().optional(),
    ahead: z.number().nullable().optional(),
    behind: z.number().nullable().optional(),
    changed_files: z.number().nullable().optional(),
    merges_cleanly: z.boolean().nullable().optional(),
    work_checked_at: z.string().nullable().optional(),
    open_commitments: z.number().optional(),
  })
  .meta({ id: 'Member' });

export type Member = z.output<typeof memberSchema>;

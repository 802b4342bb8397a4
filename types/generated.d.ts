// biome-ignore-all format: `npm run reference` writes this file.

export interface UserConfig {
  commitments?: {
    agentOwnedFollowthrough?: {
      /** whether commitments are followed through, with prompts, wakes and reminders */
      enabled?: boolean | undefined;
      /** decide as usual, and only log and publish what would be done */
      dryRun?: boolean | undefined;
      /** the base interval between prompts about a commitment */
      cadenceMs?: number | undefined;
      /** how long an external block may go unprobed before the user is asked */
      externalBlockWindowMs?: number | undefined;
      /** how long an external block may last, probed or not */
      externalBlockCeilingMs?: number | undefined;
      /** blocks that run out within this long are raised together */
      externalBlockSweepMs?: number | undefined;
    } | undefined;
  } | undefined;
  voice?: {
    channels?: {
      /** show a line in tmux's status bar */
      tmux?: boolean | undefined;
      /** show a desktop notification */
      desktop?: boolean | undefined;
      /** a command that gets each message on stdin */
      command?: string | string[] | undefined;
      webhook?: {
        /** an address that gets each message as JSON */
        url: string;
        /** headers for those requests */
        headers?: { [key: string]: string } | undefined;
      } | undefined;
      ntfy?: {
        /** the address of an ntfy topic */
        url: string;
        /** its access token */
        token?: string | undefined;
      } | undefined;
      slack?: {
        /** the address of a Slack incoming webhook */
        url: string;
      } | undefined;
      telegram?: {
        /** a Telegram bot's token */
        token: string;
        /** a Bot API server of your own */
        apiRoot?: string | undefined;
      } | undefined;
    } | undefined;
    /** messages that come within this long of each other become one digest */
    gather?: string | undefined;
    quietHours?: {
      /** the time of day from which messages are held, such as `22:00` */
      from: string;
      /** the time of day at which they go out */
      to: string;
      /** the zone of those times, such as `Europe/Berlin` */
      timeZone?: string | undefined;
    } | undefined;
    /** how long a dialog waits before you are told */
    dialogAfter?: string | undefined;
    /** a command that may send a flagged message back for a rewrite */
    judge?: string | string[] | undefined;
    /** how long the judge may take before the message passes */
    judgeTimeout?: string | undefined;
  } | undefined;
  outbound?: {
    /** MCP tools that the outbound guard lets through: `tool`, `server__tool`, `server__*` or `*` */
    allow?: string[] | undefined;
  } | undefined;
  /** the project state: a `.md` path in the main checkout */
  projectState?: string | undefined;
  staleAfter?: {
    /** the age at which a team fact of this kind is stale */
    deploy_state?: string | undefined;
    /** the age at which a team fact of this kind is stale */
    topology?: string | undefined;
    /** the age at which a team fact of this kind is stale */
    worktree?: string | undefined;
    /** the age at which a team fact of this kind is stale */
    agent_pool?: string | undefined;
    /** the age at which a team fact of this kind is stale */
    ruling?: string | undefined;
    /** the age at which a team fact of this kind is stale */
    personal_state?: string | undefined;
  } | undefined;
  team?: {
    /** the name of a permanent agent, which `thrum up` starts */
    name: string;
    /** the agent's role; only the operator may grant coordinator */
    role?: string | undefined;
    /** the part of the project that the agent works on */
    module?: string | undefined;
    /** the agent CLI to run */
    runtime?: string | undefined;
    /** the model, for this and every later launch */
    model?: string | undefined;
    /** the reasoning effort, for this and every later launch */
    effort?: string | undefined;
    /** overrides the runtime's own permission setting */
    permissionMode?: 'plan' | 'manual' | 'acceptEdits' | 'auto' | 'bypassPermissions' | undefined;
  }[] | undefined;
  /** your own role texts, each a text or a Markdown file */
  roles?: { [key: string]: string } | undefined;
  land?: {
    /** the command that must pass on the merged result before the target advances */
    check?: string | string[] | undefined;
    /** how long that check may take */
    timeout?: string | undefined;
  } | undefined;
  machines?: {
    /** the address of the NATS server, or of each node of a NATS cluster */
    servers: string | string[];
    /** the name of the team, which must be the same on all of its machines */
    team: string;
    /** the name of this machine; defaults to its host name at the first join */
    name?: string | undefined;
    /** the time without a heartbeat after which a machine is offline and loses the leader lease */
    lease?: string | undefined;
    /** replicate the user list between the machines that enable this key */
    users?: boolean | undefined;
  } | undefined;
  /** the runtime for new agents; without it, the first one on PATH */
  runtime?: string | undefined;
  runtimes?: { [key: string]: {
    /** the program and arguments of a runtime of your own */
    command: string[];
    /** whether it calls `thrum hook`; if not, it counts as ready once it has started */
    hooks?: boolean | undefined;
  } } | undefined;
  /** how long a start waits for the runtime to say that it is ready: by default 60 s for an agent CLI, and 20 s for any other */
  startTimeout?: string | undefined;
  /** a file of variables for agents' launches; the operator's environment overrides it */
  envFile?: string | undefined;
  /** the maximum number of agents that run at once; further wakes queue */
  maxRunning?: number | undefined;
  tmux?: {
    /** a tmux server other than your own: a name as for `tmux -L`, or a path as for `tmux -S` */
    socket?: string | undefined;
  } | undefined;
  idle?: {
    /** park an agent that has been idle this long; mail wakes it again */
    parkAfter?: string | undefined;
  } | undefined;
  context?: {
    /** the share of its context at which an agent is asked to restart on a snapshot */
    restartAt?: number | false | undefined;
  } | undefined;
  mail?: {
    /** the maximum number of turns that thrum starts for one agent in an hour without input from you */
    maxTurnsPerHour?: number | undefined;
  } | undefined;
  /** the branch that `thrum land` advances */
  mergeTarget?: string | undefined;
  worktrees?: {
    /** where new worktrees go */
    dir?: string | undefined;
    /** untracked files to copy into each new worktree */
    copy?: string[] | undefined;
    /** the commands that prepare a new worktree */
    setup?: string | string[] | undefined;
  } | undefined;
}

export interface Inputs {
  /** List the worktrees and files that thrum has removed or replaced */
  'trash.list': Record<string, never>;
  /** Restore a worktree or files from the trash without overwriting any file */
  'trash.restore': {
    /** the entry id, from `thrum trash list` */
    id: string;
  };
  /** Permanently delete all trash entries, or one entry */
  'trash.empty': {
    /** delete only this entry, even if it has the only copy of a commit */
    id?: string | undefined;
    /** also delete the entries that have the only copy of a commit */
    force?: boolean | undefined;
  };
  /** List the team's machines with their last heartbeat and the holder of the leader lease */
  'machines': Record<string, never>;
  /** Remove a permanently offline machine from the team */
  'machines.forget': {
    name: string;
    /** remove the machine even if it still owns agents */
    force?: boolean | undefined;
  };
  /** Create a worktree; with agent flags, also create its agent and tmux session */
  'worktree.create': {
    /** a name, or a path that starts with / or . */
    worktree: string;
    /** the branch to create or reuse (default: the worktree's name) */
    branch?: string | undefined;
    /** the agent's name */
    name?: string | undefined;
    /** the agent's role; only the operator may grant coordinator */
    role?: string | undefined;
    /** the part of the project that the agent works on */
    module?: string | undefined;
    /** the agent CLI to run */
    runtime?: string | undefined;
    /** the model, for this and every later launch */
    model?: string | undefined;
    /** the reasoning effort, for this and every later launch */
    effort?: string | undefined;
    /** overrides the runtime's own permission setting */
    permission_mode?: 'plan' | 'manual' | 'acceptEdits' | 'auto' | 'bypassPermissions' | undefined;
  };
  /** List worktrees and their agents */
  'worktree.list': Record<string, never>;
  /** Save a worktree's snapshot and uncommitted work, then move it to the trash */
  'worktree.teardown': {
    /** the worktree's agent, directory name, branch or path */
    worktree: string;
    /** move it to the trash even if the save fails */
    force?: boolean | undefined;
  };
  /** Start or wake this checkout's agent, and attach to it */
  'tmux.start': {
    /** do not attach */
    detach?: boolean | undefined;
    /** the agent's name */
    name?: string | undefined;
    /** the agent's role; only the operator may grant coordinator */
    role?: string | undefined;
    /** the part of the project that the agent works on */
    module?: string | undefined;
    /** the agent CLI to run */
    runtime?: string | undefined;
    /** the model, for this and every later launch */
    model?: string | undefined;
    /** the reasoning effort, for this and every later launch */
    effort?: string | undefined;
    /** overrides the runtime's own permission setting */
    permission_mode?: 'plan' | 'manual' | 'acceptEdits' | 'auto' | 'bypassPermissions' | undefined;
    /** the agent's first task */
    prompt?: string | undefined;
  };
  /** Create an agent and its tmux session, or wake the parked agent that owns the session name */
  'tmux.create': {
    /** the name of the tmux session */
    session: string;
    /** the agent's worktree */
    cwd?: string | undefined;
    /** the agent's name */
    name?: string | undefined;
    /** the agent's role; only the operator may grant coordinator */
    role?: string | undefined;
    /** the part of the project that the agent works on */
    module?: string | undefined;
    /** the agent CLI to run */
    runtime?: string | undefined;
    /** the model, for this and every later launch */
    model?: string | undefined;
    /** the reasoning effort, for this and every later launch */
    effort?: string | undefined;
    /** overrides the runtime's own permission setting */
    permission_mode?: 'plan' | 'manual' | 'acceptEdits' | 'auto' | 'bypassPermissions' | undefined;
    /** replace a stopped agent that has the same name or worktree */
    force?: boolean | undefined;
  };
  /** Start the runtime in a session that `tmux create` created */
  'tmux.launch': {
    /** the name of the tmux session, or of its agent */
    session: string;
    /** the agent CLI to run */
    runtime?: string | undefined;
    /** the model, for this and every later launch */
    model?: string | undefined;
    /** the reasoning effort, for this and every later launch */
    effort?: string | undefined;
  };
  /** List the runtimes that an agent can be started on */
  'agent.runtimes': Record<string, never>;
  /** Save an agent's work, then terminate its session and all its processes */
  'tmux.kill': {
    /** the name of the tmux session, or of its agent */
    session: string;
  };
  /** Show the state of agents' sessions as tmux reports it */
  'tmux.status': {
    /** show only this session or agent */
    session?: string | undefined;
  };
  /** Print the content of an agent's pane */
  'tmux.capture': {
    /** the name of the tmux session, or of its agent */
    session: string;
    /** the number of last lines to print, including scrollback */
    lines?: number | undefined;
  };
  /** Attach to an agent's session; by default, to the agent that needs your attention */
  'tmux.connect': {
    /** the name of the tmux session, or of its agent */
    session?: string | undefined;
  };
  /** Save your snapshot and uncommitted work and end your session, or ask another agent to do so */
  'sleep': {
    /** ask this agent to sleep, and park it with a checkpoint if it does not */
    agent?: string | undefined;
    /** expect the 16 sections of the extended outline */
    extended?: boolean | undefined;
    /** continue with a mechanical checkpoint if there is no valid snapshot */
    force?: boolean | undefined;
    /** the snapshot's text, instead of the restart file */
    snapshot?: string | undefined;
    /** wake automatically at a time, after a duration, or on `message` */
    until?: string | undefined;
    /** the time that another agent has to write its snapshot (120s) */
    timeout?: string | undefined;
  };
  /** Continue from your snapshot with a fresh context, in the same session */
  'restart': {
    /** expect the 16 sections of the extended outline */
    extended?: boolean | undefined;
    /** continue with a mechanical checkpoint if there is no valid snapshot */
    force?: boolean | undefined;
    /** the snapshot's text, instead of the restart file */
    snapshot?: string | undefined;
  };
  /** Ask an agent for a snapshot, then restart it with a fresh context in the same session */
  'tmux.restart': {
    /** the name of the tmux session, or of its agent */
    session: string;
    /** expect the 16 sections of the extended outline */
    extended?: boolean | undefined;
    /** continue with a mechanical checkpoint if there is no valid snapshot */
    force?: boolean | undefined;
    /** the time to wait for a snapshot before using a checkpoint (120s) */
    timeout?: string | undefined;
  };
  /** Answer yes to the dialog that an agent is waiting at */
  'approve': {
    /** the agent that is waiting */
    agent: string;
    /** fail unless the agent's `waiting_for` still equals this text */
    expect?: string | undefined;
  };
  /** Answer no to the dialog that an agent is waiting at */
  'deny': {
    /** the agent that is waiting */
    agent: string;
    /** fail unless the agent's `waiting_for` still equals this text */
    expect?: string | undefined;
  };
  /** List all agents, including parked ones */
  'team': {
    /** also list retired agents */
    all?: boolean | undefined;
  };
  /** Print your identity */
  'whoami': {
    /** print only the value of this field */
    field?: string | undefined;
  };
  /** Exit 0 only if an agent is running */
  'ping': {
    /** the agent to check */
    agent: string;
  };
  /** Report the status of your work */
  'agent.set-status': {
    status: 'working' | 'idle' | 'blocked' | 'stuck';
  };
  /** Describe your current work in one line */
  'agent.set-intent': {
    /** the text; an empty string clears it */
    intent: string;
  };
  /** List all agents, including parked ones */
  'agent.list': {
    /** also list retired agents */
    all?: boolean | undefined;
  };
  /** Remove an agent that is not running, and keep its snapshots and worktree */
  'agent.remove': {
    /** the agent to remove */
    agent: string;
  };
  /** Show when an agent was working, waiting and asleep */
  'agent.timeline': {
    /** the agent's name */
    agent: string;
    /** the duration to show, ending now (24h) */
    since?: string | undefined;
  };
  /** Register an agent that runs outside tmux, and start its session */
  'quickstart': {
    /** the agent's name */
    name?: string | undefined;
    /** the agent's role; only the operator may grant coordinator */
    role?: string | undefined;
    /** the part of the project that the agent works on */
    module?: string | undefined;
  };
  /** Report that your session has started */
  'session.start': Record<string, never>;
  /** Save your snapshot and uncommitted work, and report that your session has ended */
  'session.end': Record<string, never>;
  /** Report a runtime event; called by runtimes */
  'hook': {
    event: 'ready' | 'prompt' | 'stop' | 'waiting' | 'compact' | 'native';
    /** JSON; on the command line it is read from stdin */
    payload?: string | undefined;
    /** print the chunk of a long answer with this index, and report no event */
    part?: number | undefined;
  };
  /** Print your briefing: your identity, your last snapshot, your team, memory and the repo map */
  'prime': {
    /** read only: archive nothing, and mark nothing as delivered */
    peek?: boolean | undefined;
    /** format the briefing as the output of a SessionStart hook */
    hook_json?: boolean | undefined;
  };
  /** Print the outline of a snapshot, with the mechanical facts filled in */
  'snapshot.outline': {
    /** use the 16 sections for design work or a long pause */
    extended?: boolean | undefined;
  };
  /** Print an agent's snapshot, and list its versions */
  'agent.snapshots': {
    /** the agent's name */
    agent: string;
    /** the version to print (default: the newest) */
    id?: string | undefined;
  };
  /** List an agent's archived snapshots, newest first */
  'agent.sessions.list': {
    /** the agent's name (default: the caller) */
    agent?: string | undefined;
  };
  /** Print an archived snapshot */
  'agent.sessions.show': {
    /** the agent's name (default: the caller) */
    agent?: string | undefined;
    /** the snapshot's id, or a prefix of it (default: the newest) */
    id?: string | undefined;
  };
  /** Record a work product, so that sleep backs it up even if git ignores it */
  'declare': {
    /** a file or directory; omit it to list the declared ones */
    path?: string | undefined;
    /** a description of its content */
    description?: string | undefined;
    /** remove the declaration, which stops the backups */
    remove?: boolean | undefined;
  };
  /** List the work products that an agent has declared */
  'agent.products': {
    /** the agent's name */
    agent: string;
  };
  /** Send mail to an agent, a role or everyone */
  'send': {
    /** the message */
    text: string;
    /** @name, a role, @everyone or @operator */
    to: string[];
  };
  /** Reply to a message that you received */
  'reply': {
    /** the id of the message */
    id: string;
    /** the message */
    text: string;
  };
  /** Type raw text into an agent's input box, when it is idle and has no draft */
  'tmux.send': {
    /** the name of the session or of its agent */
    session: string;
    /** the message */
    text: string;
  };
  /** Show your mail, and mark it as read */
  'inbox': {
    /** show only this message, with its complete body */
    id?: string | undefined;
    /** omit messages that were already read */
    unread?: boolean | undefined;
    /** mark nothing as read */
    peek?: boolean | undefined;
    /** the maximum number of read messages to show (50) */
    limit?: number | undefined;
    /** operator only: show this agent's mail, or `operator` for your own */
    agent?: string | undefined;
  };
  /** Show the mail that you sent, with its delivery status */
  'sent': {
    /** the maximum number of messages to show that everyone has read (50) */
    limit?: number | undefined;
  };
  /** Wait for mail, or for an agent to be idle or asleep */
  'wait': {
    /** exit with status 1 after this duration (30s) */
    timeout?: string | undefined;
    /** wait for this agent instead of for mail */
    agent?: string | undefined;
    /** the state of --agent to wait for (idle) */
    until?: 'idle' | 'asleep' | 'running' | undefined;
  };
  /** Show all of the team's mail, newest first, without marking it as read */
  'mail': {
    /** the number of messages to show (50) */
    limit?: number | undefined;
  };
  /** Start a parked agent again, with its snapshot and its files */
  'wake': {
    /** the agent to wake */
    agent?: string | undefined;
    /** wake every agent on this machine that is not running */
    all?: boolean | undefined;
    /** the machine to move the agent to first */
    on?: string | undefined;
    /** operator only: start the agent although it may be running on an unreachable machine */
    force?: boolean | undefined;
  };
  /** Park every running agent, then stop the supervisor */
  'shutdown': {
    /** the time that agents have to write their snapshots (120s) */
    timeout?: string | undefined;
    /** leave the supervisor running */
    stay?: boolean | undefined;
    /** command line only: act on every repository in which you have started an agent */
    all_repos?: boolean | undefined;
  };
  /** Wake the agents that shutdown parked, or that were lost */
  'resume': {
    /** command line only: act on every repository in which you have started an agent */
    all_repos?: boolean | undefined;
  };
  /** Send a prompt to an agent on a cron schedule */
  'schedule.add': {
    /** a cron expression with five fields, or six with seconds first */
    cron: string;
    /** the text to send */
    prompt: string;
    /** the agent that receives the prompt */
    to: string;
    /** the time zone (default: the caller's) */
    tz?: string | undefined;
    /** operator only: also wake an agent that was parked by itself or by the operator */
    wake?: boolean | undefined;
  };
  /** List the schedules */
  'schedule.list': Record<string, never>;
  /** Remove a schedule */
  'schedule.remove': {
    /** the schedule's id */
    id: string;
  };
  /** Create a worktree, start an agent in it, and record its task as a commitment */
  'spawn': {
    /** the agent's name */
    name: string;
    /** the agent's role; only the operator may grant coordinator */
    role?: string | undefined;
    /** the part of the project that the agent works on */
    module?: string | undefined;
    /** the agent CLI to run */
    runtime?: string | undefined;
    /** the model, for this and every later launch */
    model?: string | undefined;
    /** the reasoning effort, for this and every later launch */
    effort?: string | undefined;
    /** overrides the runtime's own permission setting */
    permission_mode?: 'plan' | 'manual' | 'acceptEdits' | 'auto' | 'bypassPermissions' | undefined;
    /** the task */
    prompt: string;
    /** a branch to create or reuse (a new one, named after the agent) */
    branch?: string | undefined;
  };
  /** Start or wake each agent in the config's team that is not running */
  'up': Record<string, never>;
  /** Show an agent's committed and uncommitted work, against the merge target */
  'diff': {
    /** the agent whose work to show */
    agent: string;
    /** list only the paths of the changed files */
    names?: boolean | undefined;
  };
  /** List the agents that have changed a file, committed or not */
  'who-has': {
    /** a path relative to the current directory or to the worktree root */
    file: string;
  };
  /** Merge an agent's work, check the result, advance the target, and retire the agent */
  'land': {
    /** the agent whose work to land */
    agent: string;
    /** land the work as one commit */
    squash?: boolean | undefined;
    /** push the branch and open a pull request with gh, instead of advancing the target */
    pr?: boolean | undefined;
    /** do not retire the agent or remove its worktree */
    keep?: boolean | undefined;
    /** the message of the merge or squash commit */
    message?: string | undefined;
    /** fail unless the agent's HEAD is this commit, the `head` of `thrum diff` */
    expect?: string | undefined;
  };
  /** List the questions, dialogs and failures that need the user */
  'attention': Record<string, never>;
  /** List the questions, dialogs and failures that need the user */
  'attention.list': Record<string, never>;
  /** Answer an item on the attention list */
  'attention.answer': {
    /** the item's id */
    id: string;
    /** one of the item's answers, or any text for a question */
    answer: string;
  };
  /** Remove items from the attention list without answering them */
  'attention.dismiss': {
    /** the ids of the items */
    ids?: string[] | undefined;
    /** dismiss every item that takes no answer */
    all?: boolean | undefined;
  };
  /** Show each notification that was sent, held or suppressed, with the reason */
  'voice.log': {
    /** the number of recent entries to show */
    limit?: number | undefined;
  };
  /** Authorize a Telegram account to receive and answer notifications */
  'user.add': {
    /** the user's name */
    name: string;
    /** the account's numeric id */
    telegram: number;
  };
  /** List the users and their channels */
  'user.list': Record<string, never>;
  /** Stop a user's notifications, and reject their messages */
  'user.remove': {
    /** the user's name */
    name: string;
  };
  /** Record promised work, which thrum follows up until it is closed */
  'commitment.add': {
    /** the promised work */
    text: string;
    /** the agent that it is assigned to */
    agent?: string | undefined;
    /** who must act */
    owner?: 'agent' | 'user' | undefined;
    /** what blocks it */
    blocked_on?: 'none' | 'external' | 'user-input' | 'user-authorization' | undefined;
    /** the kind of action that needs authorization, such as prod-deploy */
    action_class?: string | undefined;
    /** the commitment whose delivery withdraws this one, or none */
    superseded_by?: string | undefined;
    /** a duration such as 2h, a time such as "tomorrow 9am", or none */
    due?: string | undefined;
    /** the question for the user, or the reason for the block */
    note?: string | undefined;
    /** an idempotency key: if an open commitment has it, none is added */
    key?: string | undefined;
  };
  /** List the open commitments */
  'commitment.list': {
    /** list only this agent's commitments */
    agent?: string | undefined;
    /** include closed commitments */
    all?: boolean | undefined;
    /** list only commitments with this status */
    status?: 'pending' | 'delivered' | 'failed' | 'withdrawn' | undefined;
    /** the maximum number of closed ones, newest first */
    limit?: number | undefined;
  };
  /** Show a commitment, its history and its next follow-up step */
  'commitment.show': {
    /** the commitment's id */
    id: string;
  };
  /** Change a commitment's agent, owner, blocker or due time */
  'commitment.transition': {
    /** the commitment's id */
    id: string;
    /** the agent that it is assigned to */
    agent?: string | undefined;
    /** who must act */
    owner?: 'agent' | 'user' | undefined;
    /** what blocks it */
    blocked_on?: 'none' | 'external' | 'user-input' | 'user-authorization' | undefined;
    /** the kind of action that needs authorization, such as prod-deploy */
    action_class?: string | undefined;
    /** the commitment whose delivery withdraws this one, or none */
    superseded_by?: string | undefined;
    /** a duration such as 2h, a time such as "tomorrow 9am", or none */
    due?: string | undefined;
    /** the question for the user, or the reason for the block */
    note?: string | undefined;
  };
  /** Record that you checked a commitment's blocker */
  'commitment.probe': {
    /** the commitment's id */
    id: string;
    /** the resource that you checked */
    checked: string;
    /** the condition that ends the block */
    readiness_signal: string;
  };
  /** Close a commitment as delivered, and send the result to the user */
  'commitment.deliver': {
    /** the commitment's id */
    id: string;
    /** the message for the user */
    result: string;
  };
  /** Close a commitment as failed, and send the reason to the user */
  'commitment.fail': {
    /** the commitment's id */
    id: string;
    /** the message for the user */
    reason: string;
  };
  /** Close a commitment that is no longer needed */
  'commitment.withdraw': {
    /** the commitment's id */
    id: string;
    reason?: string | undefined;
  };
  /** Tell the user of finished work, or ask what only they can decide */
  'notify': {
    text: string;
    kind?: 'result' | 'question' | 'status' | 'failure' | undefined;
    /** the id of the commitment that the message is about */
    commitment?: string | undefined;
  };
  /** Store a note in the team's long-term memory */
  'memory.remember': {
    /** the text of the note; briefings show its first sentence */
    text: string;
    /** the reason for the write, which the ledger records */
    reason: string;
    /** by default fact, or decision for a rule */
    kind?: 'episode' | 'fact' | 'decision' | 'preference' | 'goal' | 'procedure' | 'session_summary' | undefined;
    /** include the complete note in every briefing */
    rule?: boolean | undefined;
    /** by default the project's name; also a path, agent:NAME or role:NAME */
    scope?: string | undefined;
    /** apply the note to every repository on this machine */
    no_scope?: boolean | undefined;
    /** the topic, by which consolidate groups related notes */
    subject?: string | undefined;
    /** the origin of the information: a file, a commit or a URL */
    source?: string | undefined;
    /** a note that this one replaces; may be repeated */
    supersedes?: string[] | undefined;
    /** comma-separated terms that no later write may contain */
    never_store?: string | undefined;
    /** write although a never-store rule bans the text (operator only) */
    override?: boolean | undefined;
  };
  /** Store a note at three levels of detail, and print its id */
  'memory.create': {
    kind: 'episode' | 'fact' | 'decision' | 'preference' | 'goal' | 'procedure' | 'session_summary';
    /** whose briefings include the note */
    scope?: 'project' | 'agent' | 'role' | undefined;
    /** a name that links can refer to */
    title: string;
    /** a one-line summary */
    oneline: string;
    /** a one-paragraph summary */
    short?: string | undefined;
    /** the complete text */
    full?: string | undefined;
    /** the reason for the write, which the ledger records */
    reason?: string | undefined;
    /** write although a never-store rule bans the text (operator only) */
    override?: boolean | undefined;
  };
  /** Supersede, reinforce or dispute a note's claim */
  'memory.revise': {
    /** the note's id or title */
    ref: string;
    /** the new claim, or for a conflict the opposing claim */
    claim?: string | undefined;
    /** the short form of the new claim */
    summary?: string | undefined;
    action?: 'supersede' | 'reinforce' | 'conflict' | undefined;
    /** comma-separated terms that replace the banned terms */
    never_store?: string | undefined;
    /** comma-separated terms to add to the banned terms */
    never_store_add?: string | undefined;
    /** print the resulting file, and write nothing */
    dry_run?: boolean | undefined;
    /** the reason, which the ledger records; required except for a dry run */
    reason?: string | undefined;
    /** write although a never-store rule bans the text (operator only) */
    override?: boolean | undefined;
  };
  /** Mark a note as no longer true; searches list it last */
  'memory.retire': {
    /** the note's id or title */
    ref: string;
    /** the reason for the write, which the ledger records */
    reason: string;
    /** write although a never-store rule bans the text (operator only) */
    override?: boolean | undefined;
  };
  /** Make a retired or excluded note active again */
  'memory.unretire': {
    /** the note's id or title */
    ref: string;
    /** the reason for the write, which the ledger records */
    reason: string;
    /** write although a never-store rule bans the text (operator only) */
    override?: boolean | undefined;
  };
  /** Omit a note from searches and lists, and keep its file */
  'memory.exclude': {
    /** the note's id or title */
    ref: string;
    /** the reason for the write, which the ledger records */
    reason: string;
    /** write although a never-store rule bans the text (operator only) */
    override?: boolean | undefined;
  };
  /** List the base files that are still blank, with questions for each */
  'memory.onboard': Record<string, never>;
  /** Write the content of a base file */
  'memory.base-write': {
    /** USER.md, PREFERENCES.md, BOUNDARIES.md, CRITICAL_FACTS.md, TOOLING.md */
    name: string;
    /** the complete content of the file */
    content: string;
    /** overwrite the file even if it was edited outside thrum */
    replace?: boolean | undefined;
    /** the reason for the write, which the ledger records */
    reason: string;
    /** write although a never-store rule bans the text (operator only) */
    override?: boolean | undefined;
  };
  /** Search the notes, best match first */
  'memory.search': {
    words: string[];
    kind?: 'episode' | 'fact' | 'decision' | 'preference' | 'goal' | 'procedure' | 'session_summary' | undefined;
    /** an exact scope, or project, agent, role or none */
    scope?: string | undefined;
    /** the maximum age of a note, such as 7d */
    since?: string | undefined;
    /** the minimum age of a note */
    older_than?: string | undefined;
    /** the maximum number of rows */
    limit?: number | undefined;
  };
  /** List notes, newest first */
  'memory.list': {
    kind?: 'episode' | 'fact' | 'decision' | 'preference' | 'goal' | 'procedure' | 'session_summary' | undefined;
    /** an exact scope, or project, agent, role or none */
    scope?: string | undefined;
    /** the maximum age of a note, such as 7d */
    since?: string | undefined;
    /** the minimum age of a note */
    older_than?: string | undefined;
    /** by default active, then retired */
    status?: 'active' | 'retired' | 'excluded' | undefined;
    /** the maximum number of rows */
    limit?: number | undefined;
  };
  /** Print a note */
  'memory.show': {
    /** the note's id or title */
    id: string;
    zoom?: 'oneline' | 'short' | 'full' | undefined;
  };
  /** List the active rules, and the terms that they ban */
  'memory.rules': Record<string, never>;
  /** Print the directory of the notes */
  'memory.path': {
    /** print the directory of the notes for every repository */
    no_scope?: boolean | undefined;
  };
  /** List notes that could be merged, retired or reclassified, without changing them */
  'memory.consolidate': {
    /** the maximum number of rows */
    limit?: number | undefined;
  };
  /** List the notes that link to a note */
  'backlinks': {
    /** the note's id or title */
    note: string;
  };
  /** List the writes, newest first, and mark those that can be undone */
  'memory.log': {
    /** the note's id or title */
    note?: string | undefined;
    /** the maximum number of rows */
    limit?: number | undefined;
  };
  /** Revert a note's newest change */
  'memory.undo': {
    /** the id of the operation; by default your last write */
    op?: string | undefined;
    /** the reason for the write, which the ledger records */
    reason?: string | undefined;
    /** write although a never-store rule bans the text (operator only) */
    override?: boolean | undefined;
  };
  /** Erase a note and all its versions on every machine; this cannot be undone */
  'memory.erase': {
    /** the note's id or title */
    ref: string;
  };
  /** Propose a change to one note, for the operator to approve */
  'memory.propose': {
    action: 'supersede' | 'reinforce' | 'conflict' | 'retire' | 'unretire' | 'reclassify';
    /** the note's id or title */
    memory: string;
    /** the reason for the write, which the ledger records */
    reason: string;
    /** a quotation of the evidence */
    excerpt: string;
    /** the new claim, for supersede and conflict; by default the excerpt */
    claim?: string | undefined;
    /** the new kind, for reclassify; by default decision */
    kind?: 'episode' | 'fact' | 'decision' | 'preference' | 'goal' | 'procedure' | 'session_summary' | undefined;
  };
  /** List the pending proposals */
  'memory.proposals': {
    /** also list the last 50 approved or rejected proposals */
    all?: boolean | undefined;
  };
  /** Apply a proposal to its note, and record the write in the ledger */
  'memory.proposals.approve': {
    /** the id of the proposal */
    id: string;
    /** write although a never-store rule bans the text (operator only) */
    override?: boolean | undefined;
  };
  /** Reject a proposal; an agent may reject only its own */
  'memory.proposals.reject': {
    /** the id of the proposal */
    id: string;
  };
  /** Base a pending proposal on the current version of its note */
  'memory.proposals.rebase': {
    /** the id of the proposal */
    id: string;
  };
  /** Export the project's notes and base files as one JSON file, for another clone */
  'memory.export': {
    /** the output file or directory; by default stdout */
    path?: string | undefined;
  };
  /** Import an export, or another tool's Markdown */
  'memory.import': {
    /** an export, a Markdown file, or a directory of such files */
    path: string;
    /** the reason for the write, which the ledger records */
    reason?: string | undefined;
    /** write although a never-store rule bans the text (operator only) */
    override?: boolean | undefined;
  };
  /** Record a measured fact that will go stale */
  'state.set': {
    kind: 'deploy_state' | 'topology' | 'worktree' | 'agent_pool' | 'ruling' | 'personal_state';
    /** the subject of the fact */
    scope: string;
    /** the measured value */
    value: string;
    /** the time of the measurement; by default now */
    as_of?: string | undefined;
    /** the reason for the write, which the ledger records */
    reason?: string | undefined;
    /** write although a never-store rule bans the text (operator only) */
    override?: boolean | undefined;
  };
  /** Print a team fact, and whether it is stale */
  'state.get': {
    /** KIND:SCOPE */
    key: string;
  };
  /** List the team facts, newest first */
  'state.list': {
    kind?: 'deploy_state' | 'topology' | 'worktree' | 'agent_pool' | 'ruling' | 'personal_state' | undefined;
  };
  /** List the current and previous values of team facts, newest first */
  'state.history': {
    /** KIND:SCOPE */
    key?: string | undefined;
    /** the maximum number of rows */
    limit?: number | undefined;
  };
  /** Delete a team fact, and keep its history */
  'state.delete': {
    /** KIND:SCOPE */
    key: string;
    /** the reason for the write, which the ledger records */
    reason?: string | undefined;
    /** write although a never-store rule bans the text (operator only) */
    override?: boolean | undefined;
  };
  /** Store a session's story as a note, and update the project state */
  'project.update': {
    /** the complete account of this session */
    story: string;
    /** the session's line in the index; by default the story's first sentence */
    summary?: string | undefined;
    /** the new Current State Summary */
    state?: string | undefined;
    /** an item of the new Open Epics / Active Work; may be repeated */
    work?: string[] | undefined;
    /** an item of the new Next Steps; may be repeated */
    next?: string[] | undefined;
    /** a row for Architecture Health, as "Area | status | notes"; may be repeated */
    health?: string[] | undefined;
    /** the reason for the write, which the ledger records */
    reason?: string | undefined;
    /** write although a never-store rule bans the text (operator only) */
    override?: boolean | undefined;
  };
  /** Print the inputs for a project update: the git log and status, and open commitments */
  'project.facts': Record<string, never>;
  /** Verify the project state's limits and list its stale rows, without changing it */
  'project.check': Record<string, never>;
  /** Apply mirror deletions that are pending confirmation (more than 10 in a minute) */
  'confirm': {
    /** restore the deleted items instead */
    refuse?: boolean | undefined;
  };
  /** List the losing versions of sync conflicts */
  'stash.list': {
    /** include the versions that were replaced or deleted without a conflict */
    all?: boolean | undefined;
  };
  /** Restore the losing version of a sync conflict on all machines; stash the current version */
  'stash.restore': {
    /** the entry's id, as `thrum stash list` shows it */
    id: string;
  };
  /** Delete a stashed version */
  'stash.drop': {
    /** the entry's id, as `thrum stash list` shows it */
    id: string;
  };
  /** Print this worktree's import graph */
  'map': Record<string, never>;
  /** Before you change a file: its importers, tests and rules, and who else has changed it */
  'brief': {
    /** a path relative to the current directory or to the worktree root */
    file: string;
  };
  /** Find scripts, CI steps, hooks, make targets and imports whose target does not exist */
  'broken-chains': Record<string, never>;
  /** Print the level of review that your change needs: low or high */
  'review-tier': {
    /** the ref to compare with (the merge target) */
    base?: string | undefined;
  };
  /** For the hooks of `thrum install`: answer a SessionStart or PreToolUse event */
  'prime.hook': {
    /** the JSON of the hook event */
    payload: string;
    /** the index of the chunk to print, for a runtime that limits hook output */
    part?: number | undefined;
  };
  /** Add AGENTS.md, slash commands and hooks, to brief sessions that thrum did not launch */
  'install': {
    /** write without confirmation */
    yes?: boolean | undefined;
    /** install only for this runtime (claude, opencode, codex, gemini); can be repeated */
    runtime?: ('claude' | 'opencode' | 'codex' | 'gemini')[] | undefined;
  };
  /** Remove what `thrum install` wrote, and keep all other content */
  'uninstall': {
    /** has no effect: uninstall never asks for confirmation */
    yes?: boolean | undefined;
  };
  /** Follow the event feed, or print its address */
  'feed': {
    /** print the websocket address, including the token */
    url?: boolean | undefined;
    /** replay the events after this sequence number */
    since?: number | undefined;
  };
  /** Show the agents, and everything that needs your attention */
  'status': {
    /** also summarize what happened in this period, such as 8h */
    since?: string | undefined;
    /** print one short line, for a tmux status bar */
    line?: boolean | undefined;
    /** keep the output up to date until Ctrl-C */
    watch?: boolean | undefined;
  };
}

export interface Outputs {
  'trash.list': {
    entries: TrashEntry[];
  };
  'trash.restore': {
    id: string;
    path: string;
    branch: string | null;
    /** the new trash entry with the files that were at the restored paths */
    replaced_id: string | null;
  };
  'trash.empty': {
    deleted: TrashEntry[];
    kept: TrashEntry[];
  };
  'machines': ClusterOverview;
  'machines.forget': {
    name: string;
    agents: string[];
    commitments: number;
  };
  'worktree.create': {
    path: string;
    branch: string;
    agent: Member | null;
  };
  'worktree.list': {
    worktrees: {
      path: string;
      head: string | null;
      branch: string | null;
      missing: boolean;
      agent_id: string | null;
      state: 'created' | 'starting' | 'running' | 'asleep' | 'crashed' | 'lost' | 'failed' | null;
    }[];
  };
  'worktree.teardown': {
    path: string;
    agent_id: string | null;
    bundle: string | null;
    discarded: string[];
    trash_id: string;
  };
  'tmux.start': WakeResult;
  'tmux.create': {
    agent_id: string;
    role: string;
    module: string;
    worktree: string;
    branch: string | null;
    tmux_session: string | null;
    pid: number | null;
    state: 'created' | 'starting' | 'running' | 'asleep' | 'crashed' | 'lost' | 'failed' | 'retired';
    activity: 'working' | 'idle' | 'waiting' | 'unknown';
    waiting_for: string | null;
    status: 'working' | 'idle' | 'blocked' | 'stuck';
    intent: string | null;
    runtime: string | null;
    model: string | null;
    effort: string | null;
    permission_mode: string | null;
    parked_by: 'self' | 'operator' | 'shutdown' | 'idle' | 'timer' | null;
    wake_at: string | null;
    queued: boolean;
    limited_until: string | null;
    failure: string | null;
    changed_at: string;
    machine?: string | undefined;
    as_of?: string | undefined;
    reachable?: boolean | undefined;
    unread?: number | undefined;
    context_tokens?: number | null | undefined;
    context_percent?: number | null | undefined;
    tokens_used?: number | null | undefined;
    ahead?: number | null | undefined;
    behind?: number | null | undefined;
    changed_files?: number | null | undefined;
    merges_cleanly?: boolean | null | undefined;
    work_checked_at?: string | null | undefined;
    open_commitments?: number | undefined;
    already_running?: boolean | undefined;
    hints: string[];
  };
  'tmux.launch': WakeResult;
  'agent.runtimes': {
    runtimes: string[];
  };
  'tmux.kill': ParkResult;
  'tmux.status': {
    sessions: {
      agent_id: string;
      role: string;
      module: string;
      worktree: string;
      branch: string | null;
      tmux_session: string | null;
      pid: number | null;
      state: 'created' | 'starting' | 'running' | 'asleep' | 'crashed' | 'lost' | 'failed' | 'retired';
      activity: 'working' | 'idle' | 'waiting' | 'unknown';
      waiting_for: string | null;
      status: 'working' | 'idle' | 'blocked' | 'stuck';
      intent: string | null;
      runtime: string | null;
      model: string | null;
      effort: string | null;
      permission_mode: string | null;
      parked_by: 'self' | 'operator' | 'shutdown' | 'idle' | 'timer' | null;
      wake_at: string | null;
      queued: boolean;
      limited_until: string | null;
      failure: string | null;
      changed_at: string;
      machine?: string | undefined;
      as_of?: string | undefined;
      reachable?: boolean | undefined;
      unread?: number | undefined;
      context_tokens?: number | null | undefined;
      context_percent?: number | null | undefined;
      tokens_used?: number | null | undefined;
      ahead?: number | null | undefined;
      behind?: number | null | undefined;
      changed_files?: number | null | undefined;
      merges_cleanly?: boolean | null | undefined;
      work_checked_at?: string | null | undefined;
      open_commitments?: number | undefined;
      tmux: 'alive' | 'dead' | 'gone' | 'unknown';
      attached: boolean;
    }[];
  };
  'tmux.capture': {
    agent_id: string;
    text: string;
  };
  'tmux.connect': Member;
  'sleep': {
    agent_id: string;
    role: string;
    module: string;
    worktree: string;
    branch: string | null;
    tmux_session: string | null;
    pid: number | null;
    state: 'created' | 'starting' | 'running' | 'asleep' | 'crashed' | 'lost' | 'failed' | 'retired';
    activity: 'working' | 'idle' | 'waiting' | 'unknown';
    waiting_for: string | null;
    status: 'working' | 'idle' | 'blocked' | 'stuck';
    intent: string | null;
    runtime: string | null;
    model: string | null;
    effort: string | null;
    permission_mode: string | null;
    parked_by: 'self' | 'operator' | 'shutdown' | 'idle' | 'timer' | null;
    wake_at: string | null;
    queued: boolean;
    limited_until: string | null;
    failure: string | null;
    changed_at: string;
    machine?: string | undefined;
    as_of?: string | undefined;
    reachable?: boolean | undefined;
    unread?: number | undefined;
    context_tokens?: number | null | undefined;
    context_percent?: number | null | undefined;
    tokens_used?: number | null | undefined;
    ahead?: number | null | undefined;
    behind?: number | null | undefined;
    changed_files?: number | null | undefined;
    merges_cleanly?: boolean | null | undefined;
    work_checked_at?: string | null | undefined;
    open_commitments?: number | undefined;
    snapshot: string | null;
    checkpoint: boolean;
    saved_files: number;
    unsaved: {
      path: string;
      reason: 'ignored file' | 'ignored folder' | 'too large' | 'unreadable' | 'nested repository' | 'submodule changes' | 'merge state';
    }[];
    save_error?: string | undefined;
    outcome: 'snapshot' | 'checkpoint' | 'not running';
  } | Queued;
  'restart': Member;
  'tmux.restart': Member;
  'approve': {
    agent_id: string;
    asked: string;
    answer: 'approve' | 'deny';
  } | Queued;
  'deny': {
    agent_id: string;
    asked: string;
    answer: 'approve' | 'deny';
  } | Queued;
  'team': {
    members: Member[];
  };
  'whoami': {
    agent_id?: string | undefined;
    role?: string | undefined;
    module?: string | undefined;
    worktree?: string | undefined;
    branch?: string | null | undefined;
    tmux_session?: string | null | undefined;
    pid?: number | null | undefined;
    state?: 'created' | 'starting' | 'running' | 'asleep' | 'crashed' | 'lost' | 'failed' | 'retired' | undefined;
    activity?: 'working' | 'idle' | 'waiting' | 'unknown' | undefined;
    waiting_for?: string | null | undefined;
    status?: 'working' | 'idle' | 'blocked' | 'stuck' | undefined;
    intent?: string | null | undefined;
    runtime?: string | null | undefined;
    model?: string | null | undefined;
    effort?: string | null | undefined;
    permission_mode?: string | null | undefined;
    parked_by?: 'self' | 'operator' | 'shutdown' | 'idle' | 'timer' | null | undefined;
    wake_at?: string | null | undefined;
    queued?: boolean | undefined;
    limited_until?: string | null | undefined;
    failure?: string | null | undefined;
    changed_at?: string | undefined;
    machine?: string | undefined;
    as_of?: string | undefined;
    reachable?: boolean | undefined;
    unread?: number | undefined;
    context_tokens?: number | null | undefined;
    context_percent?: number | null | undefined;
    tokens_used?: number | null | undefined;
    ahead?: number | null | undefined;
    behind?: number | null | undefined;
    changed_files?: number | null | undefined;
    merges_cleanly?: boolean | null | undefined;
    work_checked_at?: string | null | undefined;
    open_commitments?: number | undefined;
  };
  'ping': {
    agent_id: string;
    running: boolean;
    state: 'created' | 'starting' | 'running' | 'asleep' | 'crashed' | 'lost' | 'failed' | 'unknown';
    machine?: string | undefined;
  } | Queued;
  'agent.set-status': Member;
  'agent.set-intent': Member;
  'agent.list': {
    members: Member[];
  };
  'agent.remove': {
    agent_id: string;
    removed: boolean;
  };
  'agent.timeline': {
    agent_id: string;
    spans: TimelineSpan[];
  };
  'quickstart': Member;
  'session.start': Member;
  'session.end': ParkResult;
  'hook': {
    answer: string;
  };
  'prime': {
    agent_id: string | null;
    text: string;
    sections: {
      title: string;
      bytes: number;
      budgeted: boolean;
      fence: string;
    }[];
  };
  'snapshot.outline': {
    path: string;
    outline: string;
  };
  'agent.snapshots': {
    agent_id: string;
    versions: {
      id: string;
      saved_at: string;
    }[];
    id: string | null;
    text: string | null;
  };
  'agent.sessions.list': {
    agent_id: string;
    sessions: {
      id: string;
      headline: string;
      bytes: number;
    }[];
  };
  'agent.sessions.show': {
    agent_id: string;
    id: string;
    text: string;
  };
  'declare': {
    agent_id: string;
    products: Artifact[];
  };
  'agent.products': {
    agent_id: string;
    products: Artifact[];
  };
  'send': SendResult;
  'reply': SendResult;
  'tmux.send': {
    message_id: string;
    agent_id: string;
    /** delivered, typed, queued or dropped */
    status: string;
    held: string | null;
  };
  'inbox': {
    messages: Mail[];
    unread: number;
  };
  'sent': {
    messages: {
      message_id: string;
      from: string;
      to: string;
      body: string;
      sent_at: string;
      reply_to: string | null;
      status: 'undelivered' | 'queued' | 'delivered' | 'read';
      recipients: {
        agent_id: string;
        status: 'undelivered' | 'queued' | 'delivered' | 'read';
        held: string | null;
      }[];
    }[];
  };
  'wait': {
    messages: Mail[];
  } | Member;
  'mail': {
    messages: {
      message_id: string;
      from: string;
      to: string;
      body: string;
      sent_at: string;
      reply_to: string | null;
      status: 'undelivered' | 'queued' | 'delivered' | 'read';
      clipped: boolean;
      unread_by: string[];
    }[];
  };
  'wake': WakeResult | TeamReport | Queued;
  'shutdown': TeamReport;
  'resume': TeamReport;
  'schedule.add': Schedule;
  'schedule.list': {
    schedules: Schedule[];
  };
  'schedule.remove': {
    id: string;
    removed: boolean;
  };
  'spawn': {
    agent_id: string;
    role: string;
    module: string;
    worktree: string;
    branch: string | null;
    tmux_session: string | null;
    pid: number | null;
    state: 'created' | 'starting' | 'running' | 'asleep' | 'crashed' | 'lost' | 'failed' | 'retired';
    activity: 'working' | 'idle' | 'waiting' | 'unknown';
    waiting_for: string | null;
    status: 'working' | 'idle' | 'blocked' | 'stuck';
    intent: string | null;
    runtime: string | null;
    model: string | null;
    effort: string | null;
    permission_mode: string | null;
    parked_by: 'self' | 'operator' | 'shutdown' | 'idle' | 'timer' | null;
    wake_at: string | null;
    queued: boolean;
    limited_until: string | null;
    failure: string | null;
    changed_at: string;
    machine?: string | undefined;
    as_of?: string | undefined;
    reachable?: boolean | undefined;
    unread?: number | undefined;
    context_tokens?: number | null | undefined;
    context_percent?: number | null | undefined;
    tokens_used?: number | null | undefined;
    ahead?: number | null | undefined;
    behind?: number | null | undefined;
    changed_files?: number | null | undefined;
    merges_cleanly?: boolean | null | undefined;
    work_checked_at?: string | null | undefined;
    open_commitments?: number | undefined;
    already_running: boolean;
    commitment_id: string;
  };
  'up': TeamReport;
  'diff': {
    agent_id: string;
    target: string;
    head: string | null;
    files: string[];
    committed: string;
    uncommitted: string;
    truncated: boolean;
  };
  'who-has': {
    file: string;
    agents: AgentChange[];
    /** the agents whose worktree could not be compared with the merge target */
    unseen: string[];
  };
  'land': {
    agent_id: string;
    target: string;
    /** the new tip of the target or, with --pr, the commit that was pushed */
    commit: string;
    pull_request: string | null;
    retired: boolean;
  };
  'attention': {
    items: AttentionItem[];
    dialogs: OpenDialog[];
  };
  'attention.list': {
    items: AttentionItem[];
    dialogs: OpenDialog[];
  };
  'attention.answer': {
    id: string;
    outcome: string;
  } | Queued;
  'attention.dismiss': {
    dismissed: string[];
  } | Queued;
  'voice.log': {
    entries: Decision[];
  };
  'user.add': {
    channel: string;
    name: string;
    added_at: string;
  };
  'user.list': {
    users: {
      name: string;
      channels: string[];
      replicated?: boolean | undefined;
    }[];
  };
  'user.remove': {
    name: string;
    removed: boolean;
  };
  'commitment.add': {
    id: string;
    text: string;
    status: 'pending' | 'delivered' | 'failed' | 'withdrawn';
    agent: string | null;
    owner: 'agent' | 'user';
    blockedOn: 'none' | 'external' | 'user-input' | 'user-authorization';
    actionClass: string | null;
    supersededBy: string | null;
    due: string | null;
    note: string | null;
    key: string | null;
    lastProbe: {
      at: string;
      checked: string;
      readinessSignal: string;
    } | null;
    grant: {
      at: string;
      by: string;
      text: string;
      note: string | null;
      actionClass: string;
    } | null;
    outcome: string | null;
    createdAt: string;
    closedAt: string | null;
    episode: {
      number: number;
      since: string;
      startsAt: string | null;
      prompts: number;
      promptedAt: string | null;
      listedAt: string | null;
      askedAt: string | null;
    };
    wakes: number;
    remindedOf: string | null;
    history: {
      at: string;
      by: string;
      change: string;
    }[];
    machine?: string | undefined;
    asOf?: string | undefined;
    next: {
      at: string;
      action: 'prompt' | 'wake' | 'ask-to-wake' | 'dead-letter' | 'tell' | 'remind' | 'review';
      description: string;
    } | null;
    created: boolean;
  } | Queued;
  'commitment.list': {
    commitments: Commitment[];
  };
  'commitment.show': Commitment;
  'commitment.transition': Commitment | Queued;
  'commitment.probe': Commitment | Queued;
  'commitment.deliver': ReportedCommitment | Queued;
  'commitment.fail': ReportedCommitment | Queued;
  'commitment.withdraw': Commitment | Queued;
  'notify': NotificationResult;
  'memory.remember': {
    id: string;
    op_id: string;
    action: string;
    marks: ('narrowed' | 'lifted' | 'overridden')[];
    kind: 'episode' | 'fact' | 'decision' | 'preference' | 'goal' | 'procedure' | 'session_summary';
    scope: string | null;
  };
  'memory.create': {
    id: string;
    op_id: string;
    action: string;
    marks: ('narrowed' | 'lifted' | 'overridden')[];
    kind: 'episode' | 'fact' | 'decision' | 'preference' | 'goal' | 'procedure' | 'session_summary';
    scope: string;
  };
  'memory.revise': {
    id: string;
    op_id: string;
    action: string;
    marks: ('narrowed' | 'lifted' | 'overridden')[];
    dry_run: false;
  } | {
    id: string;
    op_id: null;
    action: string;
    dry_run: true;
    before: string | null;
    after: string | null;
  };
  'memory.retire': MemoryWriteResult;
  'memory.unretire': MemoryWriteResult;
  'memory.exclude': MemoryWriteResult;
  'memory.onboard': {
    blank: {
      name: string;
      path: string;
      questions: string[];
    }[];
  };
  'memory.base-write': MemoryWriteResult;
  'memory.search': {
    results: {
      id: string;
      kind: 'episode' | 'fact' | 'decision' | 'preference' | 'goal' | 'procedure' | 'session_summary';
      status: 'active' | 'retired' | 'excluded';
      rule: boolean;
      /** null for a note that applies to every repository */
      scope: string | null;
      title: string | null;
      oneline: string;
      as_of: string;
      author: string | null;
      disputed: boolean;
      text: string;
      score: number;
    }[];
    total: number;
    matched: 'all' | 'some';
  };
  'memory.list': {
    notes: NoteSummary[];
    total: number;
  };
  'memory.show': {
    id: string;
    kind: 'episode' | 'fact' | 'decision' | 'preference' | 'goal' | 'procedure' | 'session_summary';
    status: 'active' | 'retired' | 'excluded';
    rule: boolean;
    /** null for a note that applies to every repository */
    scope: string | null;
    title: string | null;
    oneline: string;
    as_of: string;
    author: string | null;
    disputed: boolean;
    zoom: 'oneline' | 'short' | 'full';
    text: string;
    /** the body of the file, if a claim overrides it */
    earlier_prose: string | null;
    subject: string | null;
    source: string | null;
    conflicts: {
      at: string;
      by: string;
      says: string;
    }[];
    reinforced: number;
    supersedes: string[];
    never_store: string[];
    path: string;
  };
  'memory.rules': {
    rules: {
      id: string;
      kind: 'episode' | 'fact' | 'decision' | 'preference' | 'goal' | 'procedure' | 'session_summary';
      status: 'active' | 'retired' | 'excluded';
      rule: boolean;
      /** null for a note that applies to every repository */
      scope: string | null;
      title: string | null;
      oneline: string;
      as_of: string;
      author: string | null;
      disputed: boolean;
      text: string;
      never_store: string[];
    }[];
  };
  'memory.path': {
    path: string;
  };
  'memory.consolidate': {
    candidates: {
      type: 'superseded_active' | 'supersession_cycle' | 'unsettled_conflict' | 'near_duplicate' | 'same_subject' | 'similar_titles' | 'rule_not_decision';
      notes: string[];
      evidence: string;
      /** the note to keep, if the evidence determines one */
      keep: string | null;
    }[];
    total: number;
    examined: number;
    method: string;
    stopped_early: boolean;
  };
  'backlinks': {
    id: string;
    backlinks: {
      id: string;
      status: string;
      oneline: string;
    }[];
    skipped: MemoryFileProblem[];
  };
  'memory.log': {
    ops: {
      op_id: string;
      action: string;
      marks: ('narrowed' | 'lifted' | 'overridden')[];
      at: string;
      actor: string;
      note_id: string;
      reason: string | null;
      undoes: string | null;
      undoable: boolean;
    }[];
    total: number;
  };
  'memory.undo': {
    id: string;
    op_id: string;
    action: string;
    marks: ('narrowed' | 'lifted' | 'overridden')[];
    undone: string;
  };
  'memory.erase': MemoryWriteResult;
  'memory.propose': Proposal;
  'memory.proposals': {
    proposals: {
      id: string;
      action: 'supersede' | 'reinforce' | 'conflict' | 'retire' | 'unretire' | 'reclassify';
      /** the id of the note */
      memory: string;
      reason: string;
      excerpt: string;
      claim: string | null;
      kind: 'episode' | 'fact' | 'decision' | 'preference' | 'goal' | 'procedure' | 'session_summary' | null;
      /** a hash of the note's file at the time of the proposal or its last rebase */
      base: string;
      by: string;
      at: string;
      status: 'pending' | 'approved' | 'rejected';
      settled?: {
        at: string;
        by: string;
        op_id: string | null;
      } | undefined;
      needs_rebase: boolean;
    }[];
  };
  'memory.proposals.approve': Proposal;
  'memory.proposals.reject': Proposal;
  'memory.proposals.rebase': Proposal;
  'memory.export': {
    thrum_memory: number;
    files: {
      file: string;
      text: string | null;
    }[];
  } | {
    path: string;
    exported: number;
  };
  'memory.import': {
    imported: MemoryWriteResult[];
    unchanged: string[];
    kept_local: string[];
  };
  'state.set': TeamFact;
  'state.get': TeamFact;
  'state.list': {
    facts: TeamFact[];
  };
  'state.history': {
    history: TeamFact[];
  };
  'state.delete': {
    key: string;
    deleted: boolean;
  };
  'project.update': {
    path: string;
    session: number;
    id: string;
    op_id: string;
    index_line: string;
    lines_before: number;
    lines_after: number;
    added_sections: string[];
    dropped_sessions: string[];
    dropped_health_rows: string[];
    previous_version: string | null;
  };
  'project.facts': {
    path: string;
    merge_target: string;
    log: string[];
    status: string[];
    commitments: {
      id: string;
      text: string;
      agent: string | null;
      blockedOn: 'none' | 'external' | 'user-input' | 'user-authorization';
    }[];
    beads: string | null;
  };
  'project.check': {
    path: string;
    lines: number;
    ok: boolean;
    violations: string[];
    stale: {
      line: number;
      text: string;
      why: string;
    }[];
    unsure: {
      line: number;
      text: string;
      why: string;
    }[];
  };
  'confirm': {
    confirmed: boolean;
    deletions: {
      kind: 'note' | 'fact' | 'state' | 'file';
      name: string;
      deleted: 'here' | 'elsewhere';
    }[];
  };
  'stash.list': {
    stash: {
      kind: 'note' | 'fact' | 'state' | 'file';
      name: string;
      id: string;
      side: string;
      at: string;
      path: string;
      restore: string;
    }[];
  };
  'stash.restore': {
    kind: 'note' | 'fact' | 'state' | 'file';
    name: string;
    id: string;
    side: string;
    at: string;
    replaced: string | null;
  };
  'stash.drop': {
    kind: 'note' | 'fact' | 'state' | 'file';
    name: string;
    id: string;
    side: string;
    at: string;
  };
  'map': {
    nodes: string[];
    edges: {
      from: string;
      to: string;
    }[];
    orphans: string[];
    excluded: {
      path: string;
      reason: string;
    }[];
    failed: {
      path: string;
      reason: string;
    }[];
    /** the HEAD commit, or null before the first commit */
    commit: string | null;
    dirty: boolean;
    /** whether HEAD moved while the worktree was being read */
    stale: boolean;
    blind_spots: BlindSpots;
    node_count: number;
    edge_count: number;
    orphan_count: number;
    excluded_count: number;
    hubs: {
      path: string;
      importers: number;
    }[];
    suspect_count: number;
    cannot_certify_count: number;
    fence: string;
  };
  'brief': {
    path: string;
    /** false if the file is missing or git ignores it */
    exists: boolean;
    /** the reason why the file's imports are unknown */
    unread: string | null;
    /** whether the file is a node of the import graph */
    in_map: boolean;
    imports: string[];
    imported_by: string[];
    /** the number of transitive importers, and the distance to the farthest one */
    ripple: {
      files: number;
      depth: number;
    };
    /** the test files among the transitive importers, nearest first */
    tests: string[];
    /** the HEAD commit, or null before the first commit */
    commit: string | null;
    dirty: boolean;
    /** whether HEAD moved while the worktree was being read */
    stale: boolean;
    blind_spots: BlindSpots;
    rules: {
      id: string;
      text: string;
    }[];
    changed_by: AgentChange[];
    fence: string;
  };
  'broken-chains': {
    /** the HEAD commit, or null before the first commit */
    commit: string | null;
    dirty: boolean;
    /** whether HEAD moved while the worktree was being read */
    stale: boolean;
    blind_spots: BlindSpots;
    suspects: {
      kind: 'package script' | 'CI step' | 'git hook' | 'make target' | 'import';
      file: string;
      /** the name of the script, step, hook or target, or the import specifier */
      name: string;
      reason: string;
    }[];
    cannot_certify: {
      kind: 'package script' | 'CI step' | 'git hook' | 'make target' | 'import';
      file: string;
      /** the name of the script, step, hook or target, or the import specifier */
      name: string;
      reason: string;
    }[];
    /** the number of scripts, steps, hooks and targets whose references all exist */
    gates_found: number;
    suspect_count: number;
    cannot_certify_count: number;
    fence: string;
  };
  'review-tier': {
    tier: 'low' | 'high';
    reasons: string[];
  };
  'prime.hook': {
    answer: string;
  };
  'install': InstallResult;
  'uninstall': InstallResult;
  'feed': {
    url: string;
  };
  'status': {
    attention?: {
      count: number;
      items: AttentionItem[];
      dialogs: OpenDialog[];
    } | undefined;
    since?: {
      from: string;
      closed: {
        id: string;
        status: string;
        agent_id: string | null;
        text: string;
        outcome: string | null;
      }[];
      messages: {
        at: string;
        kind: string;
        agent_id: string | null;
        text: string;
      }[];
      suppressed: number;
      agents: {
        agent_id: string;
        state: string;
      }[];
    } | undefined;
    members?: Member[] | undefined;
    mail?: {
      unread: number;
      held: {
        agent_id: string;
        queued: number;
        reason: 'draft' | 'dialog' | 'unrecognised' | 'no_receipt' | 'session_ended' | 'usage_limit' | 'turn_cap';
      }[];
    } | undefined;
    commitments?: {
      open: number;
      need_user: number;
      external: number;
    } | undefined;
    machines?: ClusterOverview | undefined;
    mirror?: {
      stash: {
        kind: 'note' | 'fact' | 'state' | 'file';
        name: string;
        id: string;
        side: string;
        at: string;
        path: string;
        restore: string;
      }[];
      held_deletions: {
        kind: 'note' | 'fact' | 'state' | 'file';
        name: string;
        deleted: 'here' | 'elsewhere';
      }[];
      refused: {
        kind: 'note' | 'fact' | 'state' | 'file';
        name: string;
        machine: string;
        why: string;
      }[];
      refused_total: number;
    } | undefined;
    memory?: {
      notes: number;
      rules: number;
      proposals: number;
      facts: number;
      stale_facts: number;
      problems: MemoryFileProblem[];
      dead_links: {
        note: string;
        target: string;
      }[];
      oversized: {
        path: string;
        type: 'rule' | 'fact';
        bytes: number;
        limit: number;
      }[];
    } | undefined;
    briefing?: {
      agent_id: string | null;
      total_bytes: number;
      budgeted_bytes: number;
      budget_bytes: number;
      sections: {
        title: string;
        bytes: number;
        budgeted: boolean;
      }[];
    } | undefined;
    supervisor?: {
      running: boolean;
      pid: number;
      version: string;
      root: string;
      home: string;
      notices: string[];
    } | undefined;
    unreadable: { [key: string]: string };
  } | {
    running: boolean;
    /** The agents that are at a dialog, are stuck, or have an unanswered item */
    needs_you: string[];
    /** The number of attention items that are about none of those agents */
    other_items: number;
    counts: {
      down: number;
      working: number;
      idle: number;
      running: number;
      starting: number;
      asleep: number;
    };
  };
}

export interface Events {
  /** An agent's declared artifacts changed */
  'agent.declared': {
    agent_id: string;
  };
  /** The merge target has advanced to an agent's work */
  'agent.landed': {
    agent_id: string;
    target: string;
    commit: string;
  };
  /** An agent migrated to or from this machine */
  'agent.moved': {
    agent_id: string;
    from: string;
    to: string;
  };
  /** An agent was removed or retired, or left another machine */
  'agent.removed': {
    agent_id: string;
    machine?: string | undefined;
  };
  /** An agent's runtime was replaced in its session */
  'agent.restart': {
    agent_id: string;
    by: string;
  };
  /** A conversation could not be resumed, so a new one starts */
  'agent.resume.failed': {
    agent_id: string;
  };
  /** An agent's session ended */
  'agent.session.end': {
    agent_id: string;
  };
  /** An agent was parked */
  'agent.sleep': {
    agent_id: string;
    parked_by: 'self' | 'operator' | 'shutdown' | 'idle' | 'timer' | null;
    machine?: string | undefined;
  };
  /** An agent was created, or one of these fields changed */
  'agent.status': {
    agent_id: string;
    state: 'created' | 'starting' | 'running' | 'asleep' | 'crashed' | 'lost' | 'failed';
    activity: 'working' | 'idle' | 'waiting' | 'unknown';
    status: 'working' | 'idle' | 'blocked' | 'stuck';
    intent: string | null;
    waiting_for: string | null;
    limited_until: string | null;
    machine?: string | undefined;
  };
  /** A runtime reported an agent's context or token usage */
  'agent.usage': {
    agent_id: string;
  };
  /** An agent that has run before was started again */
  'agent.wake': {
    agent_id: string;
    by: string;
    machine?: string | undefined;
  };
  /** An agent's work has changed against the merge target */
  'agent.work': {
    agent_id: string;
    ahead: number | null;
    behind: number | null;
    changed_files: number | null;
    merges_cleanly: boolean | null;
    work_checked_at: string;
  };
  /** A result, or an item that the user already knows of, was added to the attention list */
  'attention.listed': {
    id: string;
    key: string;
    kind: 'result' | 'question' | 'status' | 'failure' | 'authorization' | 'task' | 'reminder' | 'dead-letter' | 'agent' | 'dialog' | 'notice' | 'reply';
    text: string;
    agent_id: string | null;
    commitment_id: string | null;
    answers: string[];
    raised_at: string;
    posts?: string[] | undefined;
    machine?: string | undefined;
  };
  /** An item that needs the user was added to the attention list */
  'attention.raised': {
    id: string;
    key: string;
    kind: 'result' | 'question' | 'status' | 'failure' | 'authorization' | 'task' | 'reminder' | 'dead-letter' | 'agent' | 'dialog' | 'notice' | 'reply';
    text: string;
    agent_id: string | null;
    commitment_id: string | null;
    answers: string[];
    raised_at: string;
    posts?: string[] | undefined;
    machine?: string | undefined;
  };
  /** An item was removed from the attention list */
  'attention.settled': {
    id?: string | undefined;
    kind?: 'result' | 'question' | 'status' | 'failure' | 'authorization' | 'task' | 'reminder' | 'dead-letter' | 'agent' | 'dialog' | 'notice' | 'reply' | undefined;
    how: string;
    machine?: string | undefined;
  };
  /** A send to a channel failed */
  'channel.failed': {
    channel: string;
    cause: string;
    failures: number;
    given_up: number;
  };
  /** A channel accepted these messages */
  'channel.sent': {
    channel: string;
    messages: string[];
  };
  /** The clock was set back, and stored times were corrected */
  'clock.corrected': {
    step_back_ms: number;
  };
  /** A commitment was changed, or the user answered its item */
  'commitment.changed': {
    id: string;
    agent: string | null;
    status: 'pending' | 'delivered' | 'failed' | 'withdrawn';
    owner: 'agent' | 'user';
    blockedOn: 'none' | 'external' | 'user-input' | 'user-authorization';
    machine?: string | undefined;
  };
  /** A commitment was recorded */
  'commitment.created': {
    id: string;
    agent: string | null;
    status: 'pending' | 'delivered' | 'failed' | 'withdrawn';
    owner: 'agent' | 'user';
    blockedOn: 'none' | 'external' | 'user-input' | 'user-authorization';
    machine?: string | undefined;
  };
  /** A commitment was closed as delivered */
  'commitment.delivered': {
    id: string;
    agent: string | null;
    status: 'pending' | 'delivered' | 'failed' | 'withdrawn';
    owner: 'agent' | 'user';
    blockedOn: 'none' | 'external' | 'user-input' | 'user-authorization';
    machine?: string | undefined;
  };
  /** Follow-through skipped an action because `dryRun` is set */
  'commitment.dry_run': {
    action: string;
    ids: string[];
  };
  /** A commitment was closed as failed */
  'commitment.failed': {
    id: string;
    agent: string | null;
    status: 'pending' | 'delivered' | 'failed' | 'withdrawn';
    owner: 'agent' | 'user';
    blockedOn: 'none' | 'external' | 'user-input' | 'user-authorization';
    machine?: string | undefined;
  };
  /** Follow-through performed an action for these commitments */
  'commitment.followed': {
    action: string;
    ids: string[];
  };
  /** A check of a commitment's blocker was recorded */
  'commitment.probed': {
    id: string;
    agent: string | null;
    status: 'pending' | 'delivered' | 'failed' | 'withdrawn';
    owner: 'agent' | 'user';
    blockedOn: 'none' | 'external' | 'user-input' | 'user-authorization';
    machine?: string | undefined;
  };
  /** A commitment was closed as withdrawn */
  'commitment.withdrawn': {
    id: string;
    agent: string | null;
    status: 'pending' | 'delivered' | 'failed' | 'withdrawn';
    owner: 'agent' | 'user';
    blockedOn: 'none' | 'external' | 'user-input' | 'user-authorization';
    machine?: string | undefined;
  };
  /** The requested events are no longer retained; `status` follows */
  'feed.gap': {
    since: string;
    message: string;
  };
  /** Every 10 s, for a client that has `&heartbeat` in its URL */
  'feed.heartbeat': Record<string, never>;
  /** The leader lease changed holder; `holder` is null if it was released */
  'machine.lease': {
    holder: string | null;
  };
  /** Another machine went online or offline */
  'machine.status': {
    machine: string;
    present: boolean;
  };
  /** Notes were written; `id`, `op_id`, `action` and `marks` describe the last write */
  'memory.changed': {
    id?: string | undefined;
    op_id?: string | undefined;
    action?: string | undefined;
    marks?: ('narrowed' | 'lifted' | 'overridden')[] | undefined;
    count: number;
    actor: string;
  };
  /** A change to a note awaits approval */
  'memory.proposed': {
    id: string;
    action: 'supersede' | 'reinforce' | 'conflict' | 'retire' | 'unretire' | 'reclassify';
    memory: string;
  };
  /** A proposal was approved or rejected */
  'memory.settled': {
    id: string;
    status: 'pending' | 'approved' | 'rejected';
  };
  /** Mail has reached an agent */
  'message.delivered': {
    message_id: string;
    agent_id: string;
  };
  /** Mail cannot be delivered to an agent yet */
  'message.held': {
    agent_id: string;
    reason: 'no_receipt' | 'turn_cap' | 'unrecognised';
    detail: string;
  };
  /** Mail was sent */
  'message.queued': {
    message_id: string;
    from: string;
    to: string;
    preview: string;
  };
  /** Mail was read */
  'message.read': {
    message_id: string;
    agent_id: string;
  };
  /** Text was typed into a pane, and its runtime gave no receipt */
  'message.typed': {
    message_id: string;
    agent_id: string;
  };
  /** Local or remote deletions are waiting for `thrum confirm` */
  'mirror.held': {
    count: number;
    deleted: 'here' | 'elsewhere';
  };
  /** Two machines changed the same item, and the losing version was stashed */
  'mirror.stashed': {
    id: string;
    kind: 'note' | 'fact' | 'state' | 'file';
    side: string;
  };
  /** An operation that a crash or a full disk interrupted is finished or undone */
  'operation.recovered': {
    kind: string;
    outcome: 'finished' | 'undone';
    message: string;
  };
  /** The outbound guard denied an MCP tool call */
  'outbound.refused': {
    agent_id: string;
    server: string;
    tool: string;
  };
  /** A schedule's prompt was queued */
  'schedule.fired': {
    id: string;
    agent_id: string;
  };
  /** A snapshot was copied to the state directory */
  'snapshot.saved': {
    agent_id: string;
    bytes: number;
    commit: string | null;
    headline: string;
  };
  /** A team fact was set or deleted */
  'state.changed': {
    key: string;
  };
  /** A client has connected, and there are no events to replay */
  'status': {
    root: string;
    members: Member[];
  };
  /** `shutdown`, `resume` or another command for many agents has finished with one agent */
  'team.progress': {
    agent_id: string;
    outcome: 'snapshot' | 'checkpoint' | 'not running' | 'running' | 'queued' | 'error';
    error?: string | undefined;
    done: number;
    total: number;
  };
  /** A user was added */
  'user.added': {
    name: string;
    channel: string;
  };
  /** A message is held for quiet hours or a rewrite */
  'user.held': {
    id: string;
    at: string;
    verdict: 'sent' | 'held' | 'suppressed' | 'rerouted';
    reason: string;
    kind: 'result' | 'question' | 'status' | 'failure' | 'authorization' | 'task' | 'reminder' | 'dead-letter' | 'agent' | 'dialog' | 'notice' | 'reply';
    text: string;
    agent_id: string | null;
    commitment_id: string | null;
    attention_id: string | null;
    signals: ('B19_PARKED_ON_USER' | 'B20_INTERNAL_ID_LEAK')[];
    machine?: string | undefined;
  };
  /** A sender who is not a user wrote on a channel */
  'user.refused': {
    channel: string;
  };
  /** A user was removed */
  'user.removed': {
    name: string;
  };
  /** A message was accepted for delivery to the user */
  'user.send': {
    id: string;
    at: string;
    verdict: 'sent' | 'held' | 'suppressed' | 'rerouted';
    reason: string;
    kind: 'result' | 'question' | 'status' | 'failure' | 'authorization' | 'task' | 'reminder' | 'dead-letter' | 'agent' | 'dialog' | 'notice' | 'reply';
    text: string;
    agent_id: string | null;
    commitment_id: string | null;
    attention_id: string | null;
    signals: ('B19_PARKED_ON_USER' | 'B20_INTERNAL_ID_LEAK')[];
    machine?: string | undefined;
  };
  /** A message was not sent to the user */
  'user.suppressed': {
    id: string;
    at: string;
    verdict: 'sent' | 'held' | 'suppressed' | 'rerouted';
    reason: string;
    kind: 'result' | 'question' | 'status' | 'failure' | 'authorization' | 'task' | 'reminder' | 'dead-letter' | 'agent' | 'dialog' | 'notice' | 'reply';
    text: string;
    agent_id: string | null;
    commitment_id: string | null;
    attention_id: string | null;
    signals: ('B19_PARKED_ON_USER' | 'B20_INTERNAL_ID_LEAK')[];
    machine?: string | undefined;
  };
}

export type AgentChange = {
  agent_id: string;
  state: 'created' | 'starting' | 'running' | 'asleep' | 'crashed' | 'lost' | 'failed';
  /** unknown if the agent's worktree is missing or has no merge base with the merge target */
  change: 'committed' | 'uncommitted' | 'unknown';
};

export type Artifact = {
  path: string;
  description: string | null;
  declared_at: string;
  exists: boolean;
  backup: string | null;
};

export type AttentionItem = {
  id: string;
  key: string;
  kind: 'result' | 'question' | 'status' | 'failure' | 'authorization' | 'task' | 'reminder' | 'dead-letter' | 'agent' | 'dialog' | 'notice' | 'reply';
  text: string;
  agent_id: string | null;
  commitment_id: string | null;
  answers: string[];
  raised_at: string;
  posts?: string[] | undefined;
  machine?: string | undefined;
};

export type BlindSpots = {
  computed_imports: number;
  /** the number of files in each language */
  languages_not_parsed: { [key: string]: number };
  failed_files: number;
};

export type ClusterOverview = {
  team: string;
  /** the name of this machine */
  name: string;
  connected: boolean;
  /** the reason why this machine is disconnected */
  problem: string | null;
  lease_holder: string | null;
  machines: {
    name: string;
    self: boolean;
    present: boolean;
    last_heard: string | null;
    holds_lease: boolean;
  }[];
  /** by kind, the number of records that are not yet published */
  waiting: { [key: string]: number };
  notices: string[];
  /** the number of invalid records received from other machines since the join */
  dropped: number;
};

export type Commitment = {
  id: string;
  text: string;
  status: 'pending' | 'delivered' | 'failed' | 'withdrawn';
  agent: string | null;
  owner: 'agent' | 'user';
  blockedOn: 'none' | 'external' | 'user-input' | 'user-authorization';
  actionClass: string | null;
  supersededBy: string | null;
  due: string | null;
  note: string | null;
  key: string | null;
  lastProbe: {
    at: string;
    checked: string;
    readinessSignal: string;
  } | null;
  grant: {
    at: string;
    by: string;
    text: string;
    note: string | null;
    actionClass: string;
  } | null;
  outcome: string | null;
  createdAt: string;
  closedAt: string | null;
  episode: {
    number: number;
    since: string;
    startsAt: string | null;
    prompts: number;
    promptedAt: string | null;
    listedAt: string | null;
    askedAt: string | null;
  };
  wakes: number;
  remindedOf: string | null;
  history: {
    at: string;
    by: string;
    change: string;
  }[];
  machine?: string | undefined;
  asOf?: string | undefined;
  next: {
    at: string;
    action: 'prompt' | 'wake' | 'ask-to-wake' | 'dead-letter' | 'tell' | 'remind' | 'review';
    description: string;
  } | null;
};

export type Decision = {
  id: string;
  at: string;
  verdict: 'sent' | 'held' | 'suppressed' | 'rerouted';
  reason: string;
  kind: 'result' | 'question' | 'status' | 'failure' | 'authorization' | 'task' | 'reminder' | 'dead-letter' | 'agent' | 'dialog' | 'notice' | 'reply';
  text: string;
  agent_id: string | null;
  commitment_id: string | null;
  attention_id: string | null;
  signals: ('B19_PARKED_ON_USER' | 'B20_INTERNAL_ID_LEAK')[];
};

export type InstallResult = {
  checkout: string;
  steps: {
    path: string;
    action: 'create' | 'change' | 'remove' | 'leave';
    /** a summary of the content, or the reason why the file is skipped */
    detail: string;
  }[];
  /** whether there are changes that have not been applied */
  pending: boolean;
  /** holds the previous version of each changed or removed file */
  backup_directory: string | null;
};

export type JsonValue = string | number | boolean | null | JsonValue[] | { [key: string]: JsonValue };

export type Mail = {
  message_id: string;
  from: string;
  to: string;
  body: string;
  sent_at: string;
  reply_to: string | null;
  status: 'undelivered' | 'queued' | 'delivered' | 'read';
};

export type Member = {
  agent_id: string;
  role: string;
  module: string;
  worktree: string;
  branch: string | null;
  tmux_session: string | null;
  pid: number | null;
  state: 'created' | 'starting' | 'running' | 'asleep' | 'crashed' | 'lost' | 'failed' | 'retired';
  activity: 'working' | 'idle' | 'waiting' | 'unknown';
  waiting_for: string | null;
  status: 'working' | 'idle' | 'blocked' | 'stuck';
  intent: string | null;
  runtime: string | null;
  model: string | null;
  effort: string | null;
  permission_mode: string | null;
  parked_by: 'self' | 'operator' | 'shutdown' | 'idle' | 'timer' | null;
  wake_at: string | null;
  queued: boolean;
  limited_until: string | null;
  failure: string | null;
  changed_at: string;
  machine?: string | undefined;
  as_of?: string | undefined;
  reachable?: boolean | undefined;
  unread?: number | undefined;
  context_tokens?: number | null | undefined;
  context_percent?: number | null | undefined;
  tokens_used?: number | null | undefined;
  ahead?: number | null | undefined;
  behind?: number | null | undefined;
  changed_files?: number | null | undefined;
  merges_cleanly?: boolean | null | undefined;
  work_checked_at?: string | null | undefined;
  open_commitments?: number | undefined;
};

export type MemoryFileProblem = {
  path: string;
  problem: string;
};

export type MemoryWriteResult = {
  id: string;
  op_id: string;
  action: string;
  marks: ('narrowed' | 'lifted' | 'overridden')[];
};

export type NoteSummary = {
  id: string;
  kind: 'episode' | 'fact' | 'decision' | 'preference' | 'goal' | 'procedure' | 'session_summary';
  status: 'active' | 'retired' | 'excluded';
  rule: boolean;
  /** null for a note that applies to every repository */
  scope: string | null;
  title: string | null;
  oneline: string;
  as_of: string;
  author: string | null;
  disputed: boolean;
};

export type NotificationResult = {
  id: string;
  at: string;
  verdict: 'sent' | 'held' | 'suppressed' | 'rerouted';
  reason: string;
  kind: 'result' | 'question' | 'status' | 'failure' | 'authorization' | 'task' | 'reminder' | 'dead-letter' | 'agent' | 'dialog' | 'notice' | 'reply';
  text: string;
  agent_id: string | null;
  commitment_id: string | null;
  attention_id: string | null;
  signals: ('B19_PARKED_ON_USER' | 'B20_INTERNAL_ID_LEAK')[];
  advice: string | null;
};

export type OpenDialog = {
  agent_id: string;
  waiting_for: string;
};

export type ParkResult = {
  agent_id: string;
  role: string;
  module: string;
  worktree: string;
  branch: string | null;
  tmux_session: string | null;
  pid: number | null;
  state: 'created' | 'starting' | 'running' | 'asleep' | 'crashed' | 'lost' | 'failed' | 'retired';
  activity: 'working' | 'idle' | 'waiting' | 'unknown';
  waiting_for: string | null;
  status: 'working' | 'idle' | 'blocked' | 'stuck';
  intent: string | null;
  runtime: string | null;
  model: string | null;
  effort: string | null;
  permission_mode: string | null;
  parked_by: 'self' | 'operator' | 'shutdown' | 'idle' | 'timer' | null;
  wake_at: string | null;
  queued: boolean;
  limited_until: string | null;
  failure: string | null;
  changed_at: string;
  machine?: string | undefined;
  as_of?: string | undefined;
  reachable?: boolean | undefined;
  unread?: number | undefined;
  context_tokens?: number | null | undefined;
  context_percent?: number | null | undefined;
  tokens_used?: number | null | undefined;
  ahead?: number | null | undefined;
  behind?: number | null | undefined;
  changed_files?: number | null | undefined;
  merges_cleanly?: boolean | null | undefined;
  work_checked_at?: string | null | undefined;
  open_commitments?: number | undefined;
  snapshot: string | null;
  checkpoint: boolean;
  saved_files: number;
  unsaved: {
    path: string;
    reason: 'ignored file' | 'ignored folder' | 'too large' | 'unreadable' | 'nested repository' | 'submodule changes' | 'merge state';
  }[];
  save_error?: string | undefined;
};

export type Proposal = {
  id: string;
  action: 'supersede' | 'reinforce' | 'conflict' | 'retire' | 'unretire' | 'reclassify';
  /** the id of the note */
  memory: string;
  reason: string;
  excerpt: string;
  claim: string | null;
  kind: 'episode' | 'fact' | 'decision' | 'preference' | 'goal' | 'procedure' | 'session_summary' | null;
  /** a hash of the note's file at the time of the proposal or its last rebase */
  base: string;
  by: string;
  at: string;
  status: 'pending' | 'approved' | 'rejected';
  settled?: {
    at: string;
    by: string;
    op_id: string | null;
  } | undefined;
};

export type Queued = {
  status: 'queued';
  queued: true;
  machine: string;
  idempotency_key: string;
  message: string;
};

export type ReportedCommitment = {
  id: string;
  text: string;
  status: 'pending' | 'delivered' | 'failed' | 'withdrawn';
  agent: string | null;
  owner: 'agent' | 'user';
  blockedOn: 'none' | 'external' | 'user-input' | 'user-authorization';
  actionClass: string | null;
  supersededBy: string | null;
  due: string | null;
  note: string | null;
  key: string | null;
  lastProbe: {
    at: string;
    checked: string;
    readinessSignal: string;
  } | null;
  grant: {
    at: string;
    by: string;
    text: string;
    note: string | null;
    actionClass: string;
  } | null;
  outcome: string | null;
  createdAt: string;
  closedAt: string | null;
  episode: {
    number: number;
    since: string;
    startsAt: string | null;
    prompts: number;
    promptedAt: string | null;
    listedAt: string | null;
    askedAt: string | null;
  };
  wakes: number;
  remindedOf: string | null;
  history: {
    at: string;
    by: string;
    change: string;
  }[];
  machine?: string | undefined;
  asOf?: string | undefined;
  next: {
    at: string;
    action: 'prompt' | 'wake' | 'ask-to-wake' | 'dead-letter' | 'tell' | 'remind' | 'review';
    description: string;
  } | null;
  verdict: 'sent' | 'held' | 'suppressed' | 'rerouted';
  message?: NotificationResult | undefined;
  mailed_to?: string | undefined;
};

export type Schedule = {
  id: string;
  agent_id: string;
  cron: string;
  tz: string;
  prompt: string;
  wake: boolean;
  added_by: string;
  next_at: string;
};

export type SendResult = {
  message_id: string;
  from: string;
  recipients: string[];
  status: 'queued';
  /** the recipients that are not running, or whose machine is offline */
  parked: string[];
};

export type TeamFact = {
  key: string;
  id: string;
  kind: 'deploy_state' | 'topology' | 'worktree' | 'agent_pool' | 'ruling' | 'personal_state';
  scope: string;
  /** null for a deletion in the history */
  value: string | null;
  as_of: string;
  established_by: string;
  recorded_at: string;
  reason: string | null;
  /** the operator wrote it despite a never-store rule */
  overridden: boolean;
  stale: boolean;
  age_ms: number;
  stale_after_ms: number;
};

export type TeamReport = {
  ok: boolean;
  agents: {
    agent_id: string;
    outcome: 'snapshot' | 'checkpoint' | 'not running' | 'running' | 'queued' | 'error';
    error?: string | undefined;
  }[];
};

export type TimelineSpan = {
  phase: 'working' | 'waiting' | 'idle' | 'running' | 'starting' | 'asleep' | 'down' | 'created';
  from: string;
  to: string;
};

export type TrashEntry = {
  id: string;
  agent_id: string | null;
  kind: 'worktree' | 'files';
  /** the original path */
  path: string;
  /** the directory that now contains the files */
  trash_path: string;
  bytes: number;
  trashed_at: string;
  /** null if the entry has the only copy of a commit or of unsaved work */
  expires_at: string | null;
};

export type WakeResult = {
  agent_id: string;
  role: string;
  module: string;
  worktree: string;
  branch: string | null;
  tmux_session: string | null;
  pid: number | null;
  state: 'created' | 'starting' | 'running' | 'asleep' | 'crashed' | 'lost' | 'failed' | 'retired';
  activity: 'working' | 'idle' | 'waiting' | 'unknown';
  waiting_for: string | null;
  status: 'working' | 'idle' | 'blocked' | 'stuck';
  intent: string | null;
  runtime: string | null;
  model: string | null;
  effort: string | null;
  permission_mode: string | null;
  parked_by: 'self' | 'operator' | 'shutdown' | 'idle' | 'timer' | null;
  wake_at: string | null;
  queued: boolean;
  limited_until: string | null;
  failure: string | null;
  changed_at: string;
  machine?: string | undefined;
  as_of?: string | undefined;
  reachable?: boolean | undefined;
  unread?: number | undefined;
  context_tokens?: number | null | undefined;
  context_percent?: number | null | undefined;
  tokens_used?: number | null | undefined;
  ahead?: number | null | undefined;
  behind?: number | null | undefined;
  changed_files?: number | null | undefined;
  merges_cleanly?: boolean | null | undefined;
  work_checked_at?: string | null | undefined;
  open_commitments?: number | undefined;
  already_running: boolean;
};

export type ErrorCode =
  | 'NEEDS_REBASE'
  | 'agent_live'
  | 'already_running'
  | 'already_undone'
  | 'ambiguous'
  | 'backup_failed'
  | 'bad_branch'
  | 'bad_import'
  | 'bad_note'
  | 'bad_pack'
  | 'bad_product'
  | 'bad_state'
  | 'bad_term'
  | 'bad_worktree'
  | 'check_failed'
  | 'closed'
  | 'config_invalid'
  | 'config_unread'
  | 'conflict'
  | 'cross_worktree'
  | 'cut_off'
  | 'demo_failed'
  | 'dialog_changed'
  | 'dialog_stuck'
  | 'disk_full'
  | 'edited_outside'
  | 'empty'
  | 'exists'
  | 'expired'
  | 'forbidden'
  | 'gh_failed'
  | 'gh_missing'
  | 'git_failed'
  | 'head_moved'
  | 'hook_failed'
  | 'internal'
  | 'interrupted'
  | 'is_operation'
  | 'kill_failed'
  | 'main_checkout'
  | 'map_failed'
  | 'memory_busy'
  | 'missing'
  | 'move_failed'
  | 'moved'
  | 'name_taken'
  | 'nested_worktree'
  | 'never_store'
  | 'no_agent'
  | 'no_commit'
  | 'no_credentials'
  | 'no_dialog'
  | 'no_identity'
  | 'no_jetstream'
  | 'no_machines'
  | 'no_recipient'
  | 'no_repository'
  | 'no_runtime'
  | 'no_such_file'
  | 'no_supervisor'
  | 'no_target'
  | 'no_team'
  | 'no_terminal'
  | 'no_tmux_session'
  | 'not_a_file'
  | 'not_a_folder'
  | 'not_confirmed'
  | 'not_fast_forward'
  | 'not_found'
  | 'not_newest'
  | 'not_restored'
  | 'not_running'
  | 'not_saved'
  | 'not_undoable'
  | 'not_utf8'
  | 'nothing_to_change'
  | 'nothing_to_confirm'
  | 'nothing_to_land'
  | 'nothing_to_undo'
  | 'old'
  | 'operator_only'
  | 'other_machine'
  | 'outside_worktree'
  | 'owner_away'
  | 'proposal_settled'
  | 'queued'
  | 'quickstart_flags_required'
  | 'repository_moved'
  | 'runtime_config_invalid'
  | 'runtime_missing'
  | 'runtime_not_set_up'
  | 'save_failed'
  | 'secret'
  | 'session_taken'
  | 'setup_failed'
  | 'shutting_down'
  | 'small_payload'
  | 'snapshot_absent'
  | 'snapshot_incomplete'
  | 'snapshot_stale'
  | 'snapshot_too_large'
  | 'socket_blocked'
  | 'stale_identity'
  | 'start_failed'
  | 'start_timeout'
  | 'start_waiting'
  | 'stop_timeout'
  | 'store_damaged'
  | 'store_newer'
  | 'store_too_new'
  | 'store_write_failed'
  | 'submodule_unavailable'
  | 'supervisor_gone'
  | 'supervisor_stuck'
  | 'target_blocked'
  | 'target_busy'
  | 'timeout'
  | 'tmux_failed'
  | 'tmux_missing'
  | 'tmux_no_server'
  | 'too_large'
  | 'unauthorized'
  | 'uncommitted_work'
  | 'unknown'
  | 'unknown_agent'
  | 'unknown_dialog'
  | 'unknown_fact'
  | 'unknown_machine'
  | 'unknown_message'
  | 'unknown_mode'
  | 'unknown_note'
  | 'unknown_operation'
  | 'unknown_proposal'
  | 'unknown_recipient'
  | 'unknown_runtime'
  | 'unknown_stash'
  | 'unknown_worktree'
  | 'unreadable'
  | 'unsafe_folder'
  | 'usage'
  | 'worktree_busy'
  | 'worktree_exists'
  | 'worktree_taken'
  | 'wrong_state';

// The composition root: the only file that names every module.
import { z } from 'zod';
import { type Agent, agentsConfigSection, agentsDefinition, createAgents } from '../agents/index.ts';
import { createBriefing } from '../briefing/index.ts';
import { clusterConfigSection, clusterDefinition, createCluster } from '../cluster/index.ts';
import { commitmentsConfigSection, commitmentsDefinition, createCommitments } from '../commitments/index.ts';
import { ConfigSource } from '../config/index.ts';
import type { CoreDependencies } from '../framework/dependencies.ts';
import { createModule, type EventDefinition, type Module, type ModuleDefinition } from '../framework/module.ts';
import type { OperationRegistry, OperationSpec } from '../framework/operation.ts';
import { createInstall, installDefinition } from '../install/index.ts';
import { createIntents, intentsDefinition } from '../intents/index.ts';
import { createLanding, landingConfigSection, landingDefinition } from '../landing/index.ts';
import { createMemory, getUserMemoryDirectory, memoryConfigSection, memoryDefinition } from '../memory/index.ts';
import { createMessages, messagesConfigSection, messagesDefinition } from '../messages/index.ts';
import { createMirror, mirrorDefinition } from '../mirror/index.ts';
import {
  createNotifications,
  maskCredentials as maskConfiguredCredentials,
  notificationsConfigSection,
  notificationsDefinition,
} from '../notifications/index.ts';
import { createRepomap, repomapDefinition } from '../repomap/index.ts';
import { createRuntimes, runtimesConfigSection } from '../runtimes/index.ts';
import { createSnapshots, snapshotsDefinition } from '../snapshots/index.ts';
import { createTeam, teamConfigSection, teamDefinition } from '../team/index.ts';
import { createWorktrees, worktreesConfigSection, worktreesDefinition } from '../worktrees/index.ts';
import { clockDefinition, createClockMonitor } from './clock-monitor.ts';
import { Dispatcher, type ServerContext } from './dispatcher.ts';
import { feedDefinition } from './feed.ts';
import { applySpooledHooks } from './socket.ts';
import { defineStatus } from './status.ts';

export interface SupervisorDependencies extends CoreDependencies {
  /** The key that signs launch ids, so that they can be verified without being stored. */
  secret: string;
  /** Resolves when every module has started. */
  modulesStarted: Promise<void>;
  stopSupervisor(): void;
}

export interface Supervisor extends ServerContext {
  /** The modules in start order. They are stopped in reverse order. */
  modules: readonly Module[];
}

export const configSchema = z.strictObject({
  ...commitmentsConfigSection.shape,
  ...notificationsConfigSection.shape,
  ...memoryConfigSection.shape,
  ...landingConfigSection.shape,
  ...clusterConfigSection.shape,
  ...runtimesConfigSection.shape,
  ...agentsConfigSection.shape,
  ...teamConfigSection.shape,
  ...messagesConfigSection.shape,
  ...worktreesConfigSection.shape,
});

export type Config = z.output<typeof configSchema>;

const MODULE_DEFINITIONS: readonly ModuleDefinition<never>[] = [
  worktreesDefinition,
  clockDefinition,
  clusterDefinition,
  snapshotsDefinition,
  agentsDefinition,
  messagesDefinition,
  teamDefinition,
  landingDefinition,
  notificationsDefinition,
  commitmentsDefinition,
  memoryDefinition,
  mirrorDefinition,
  repomapDefinition,
  installDefinition,
  intentsDefinition,
  feedDefinition,
];
const statusDefinition = defineStatus(MODULE_DEFINITIONS.flatMap(({ statusSections = [] }) => statusSections));

export const OPERATIONS: readonly OperationSpec[] = [...MODULE_DEFINITIONS, statusDefinition].flatMap(
  ({ operations = [] }): readonly OperationSpec[] => operations,
);
/** The event definitions of all modules, sorted by `type`. */
export const EVENTS: readonly EventDefinition[] = MODULE_DEFINITIONS.flatMap(({ events = [] }) => events).sort(
  (left, right) => (left.type < right.type ? -1 : 1),
);

/** Constructs every module, lower layers first. Nothing runs until the caller starts `modules`. */
export function createSupervisor(dependencies: SupervisorDependencies): Supervisor {
  const { secret, modulesStarted, stopSupervisor, ...coreDependencies } = dependencies;
  const config = new ConfigSource(dependencies.root, dependencies.stateDirectory, configSchema);
  const core = { ...coreDependencies, config };
  const maskCredentials = (text: string): string => maskConfiguredCredentials(text, config.current);
  const operationRegistry: OperationRegistry = { findOperation: (name) => dispatcher.findOperation(name) };
  const preApprovedOperations = OPERATIONS.flatMap(({ name, aliases = [], preApproved }) =>
    preApproved ? [name, ...aliases] : [],
  );

  const intents = createIntents(core);
  const runtimes = createRuntimes({ ...core, preApprovedOperations });
  const briefing = createBriefing<Agent>(core);
  const snapshots = createSnapshots({ ...core, briefing });
  const worktrees = createWorktrees({ ...core, intents, snapshots });
  const agents = createAgents({ ...core, secret, intents, runtimes, briefing, snapshots, worktrees });
  const messages = createMessages({ ...core, maskCredentials, runtimes, briefing, agents });
  const team = createTeam({ ...core, stopSupervisor, runtimes, snapshots, agents, messages });
  const notifications = createNotifications({
    ...core,
    operationRegistry,
    intents,
    briefing,
    snapshots,
    agents,
    messages,
  });
  const commitments = createCommitments({ ...core, maskCredentials, briefing, agents, messages, notifications });
  const memory = createMemory({
    ...{ ...core, briefing, snapshots, worktrees, agents },
    userMemoryDirectory: getUserMemoryDirectory(process.env),
    openCommitments: commitments.storedCommitments,
    findClosedCommitment: (id) => commitments.findClosedCommitments([id]).get(id),
  });
  const repomap = createRepomap({ ...core, briefing, worktrees, agents, memory });
  const install = createInstall({ ...core, runtimes, briefing, agents });
  const teamModules = { intents, snapshots, worktrees, agents, messages, team, notifications, commitments };
  const cluster = createCluster({ ...core, ...teamModules, operationRegistry, modulesStarted });
  const landing = createLanding({ ...core, ...teamModules, briefing, repomap });
  const mirror = createMirror({ ...core, memory, cluster });

  const applySpool = (): void => applySpooledHooks({ ...core, agents, notifications });
  const listModules = (): readonly Module[] => modules;
  const modules: readonly Module[] = [
    // A moved repository changes every path, so relocation is first.
    createModule({}, undefined, { start: agents.relocateRepository }),
    worktrees.module,
    snapshots.module,
    // A spooled hook can start a save, so the spool is applied after the worktrees and snapshots modules have deleted
    // stale locks and temporary files. It is applied before the agents module starts, because that module classifies
    // each exit by the preceding hooks.
    createModule({}, undefined, { start: applySpool, tick: applySpool }),
    // The clock monitor corrects stored times before the later modules read them.
    createClockMonitor({ ...core, listModules }),
    // The cluster module starts before the messages module, which would otherwise bounce mail for agents on other
    // machines.
    cluster.module,
    briefing.module,
    agents.module,
    messages.module,
    team.module,
    landing.module,
    notifications.module,
    commitments.module,
    memory.module,
    mirror.module,
    repomap.module,
    install.module,
    // The intents module starts late, because recovering an intent can call any module.
    intents.module,
    createModule(statusDefinition, { ...core, maskCredentials, listModules, agents, notifications, commitments }),
    createModule(feedDefinition, { ...core, agents }),
  ];
  const dispatcher = new Dispatcher({ ...core, modules, cluster });
  return { ...coreDependencies, modulesStarted, stopSupervisor, agents, notifications, dispatcher, modules };
}

import type { Caller } from '../../framework/call.ts';
import type { ConfigReader } from '../../framework/dependencies.ts';
import { type Environment, pickNatsVariables } from '../../util/environment.ts';
import { ThrumError } from '../../util/errors.ts';
import { SECOND } from '../../util/time.ts';
import type { ClusterConfig, MachinesConfig } from '../config.ts';
import type { ClusterState } from './cluster-state.ts';

const LEAVE_TIMEOUT_MS = 3 * SECOND;

/** Imports the NATS code, and returns the function that joins a cluster. */
type JoinLoader = () => Promise<(config: MachinesConfig) => ClusterState>;

/** Joins and leaves clusters as the `machines` config changes. */
export class MembershipController {
  cluster: ClusterState | undefined;
  /**
   * The `THRUM_NATS_*` variables of the last operator command that set any. Initially the supervisor's own variables.
   */
  natsVariables: Environment = pickNatsVariables(process.env);
  readonly #config: ConfigReader<ClusterConfig>;
  readonly #loadJoin: JoinLoader;
  /** `null` after a failed join, so that the next call of `applyConfig` retries. */
  #appliedConfig: MachinesConfig | null | undefined;
  #pendingChange: Promise<void> | undefined;

  constructor(config: ConfigReader<ClusterConfig>, loadJoin: JoinLoader) {
    this.#config = config;
    this.#loadJoin = loadJoin;
  }

  captureNatsVariables({ kind, env }: Caller): void {
    if (!this.#config.current.machines || kind !== 'operator') return;
    const variables = pickNatsVariables(env ?? {});
    if (Object.keys(variables).length > 0) this.natsVariables = variables;
  }

  /** Joins or leaves if the `machines` config has changed. Returns the change in progress, if there is one. */
  applyConfig(): Promise<void> | undefined {
    const { machines } = this.#config.current;
    if (machines === this.#appliedConfig) return this.#pendingChange;
    const isUnchanged = JSON.stringify(machines) === JSON.stringify(this.#appliedConfig);
    this.#appliedConfig = machines;
    if (isUnchanged) return this.#pendingChange;
    const change = (this.#pendingChange ?? Promise.resolve()).then(async () => {
      try {
        const joinCluster = machines && (await this.#loadJoin());
        await this.leaveCluster();
        this.cluster = machines && joinCluster?.(machines);
      } catch (error) {
        this.#appliedConfig = null;
        throw error;
      } finally {
        if (this.#pendingChange === change) this.#pendingChange = undefined;
      }
    });
    this.#pendingChange = change;
    return change;
  }

  /** Returns the cluster after a connection attempt, so that a command does not report an outdated connection state. */
  async requireCluster(): Promise<ClusterState> {
    const { cluster } = this;
    if (!cluster) {
      throw new ThrumError(
        'no_machines',
        'This machine is not in a team: thrum.config.ts has no `machines` key.',
        'Add `machines: { servers, team }` to thrum.config.ts; see docs/machines.md.',
      );
    }
    await cluster.connection.retryImmediately();
    return cluster;
  }

  async leaveCluster(): Promise<void> {
    await this.cluster?.leave(LEAVE_TIMEOUT_MS);
    this.cluster = undefined;
  }
}

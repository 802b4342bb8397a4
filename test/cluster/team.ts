// Fixtures for tests with several machines: real NATS servers on loopback, and a sandbox for each machine.
import { once } from 'node:events';
import { mkdtempSync, rmSync } from 'node:fs';
import { createConnection, createServer } from 'node:net';
import { join } from 'node:path';
import { jetstreamManager } from '@nats-io/jetstream';
import { Kvm } from '@nats-io/kv';
import { connect } from '@nats-io/transport-node';
import { execa } from 'execa';
import { pollUntil } from '../../src/util/async.ts';
import { findExecutable } from '../../src/util/environment.ts';
import { Sandbox, writeText } from '../support/sandbox.ts';

const WAIT_TIMEOUT_MS = 60_000;

/** A nats-server on loopback, which keeps its port and its data across a restart. */
export class NatsServer {
  directory = mkdtempSync('/tmp/thrum-nats-');
  port = -1;
  #process;

  async start(...flags) {
    const program = findExecutable('nats-server', `${process.env.PATH}:/usr/sbin`, '/');
    if (!program) throw new Error('nats-server was not found on PATH or in /usr/sbin.');
    const args = ['-js', '-sd', this.directory, '-a', '127.0.0.1', '-p', String(this.port), ...flags];
    this.#process = execa(program, args, { env: {}, extendEnv: false, reject: false, buffer: false });
    let log = '';
    this.#process.stderr.on('data', (text) => {
      log += text;
    });
    if (!(await pollUntil(() => log.includes('Server is ready'), 30_000)))
      throw new Error(`nats-server was not ready after 30 s:\n${log}`);
    this.port = Number(/client connections on [\d.]+:(\d+)/.exec(log)[1]);
    return this;
  }

  /** Stops the process with its sockets open, which is how a host that lost power appears to its peers. */
  suspend() {
    this.#process.kill('SIGSTOP');
  }

  async kill() {
    this.#process.kill('SIGKILL');
    await this.#process;
  }

  /** Kills the server and deletes its streams. */
  async eraseData() {
    await this.kill();
    rmSync(join(this.directory, 'jetstream'), { recursive: true });
  }

  async destroy() {
    await this.kill();
    rmSync(this.directory, { recursive: true, force: true });
  }

  /** Calls `callback` with the team's bucket `name` and a separate connection, and returns its result. */
  async runWithBucket(name, callback) {
    const connection = await connect({ servers: `127.0.0.1:${this.port}` });
    try {
      return await callback(await new Kvm(connection).open(`thrum_demo_${name}`), connection);
    } finally {
      await connection.close();
    }
  }
}

/** Several nats-servers on loopback that form one JetStream cluster. */
export class NatsCluster {
  nodes;
  #routePorts;

  async start(nodeCount) {
    const listeners = Array.from({ length: nodeCount }, () => createServer().listen(0, '127.0.0.1'));
    await Promise.all(listeners.map((listener) => once(listener, 'listening')));
    this.#routePorts = listeners.map((listener) => listener.address().port);
    await Promise.all(listeners.map((listener) => once(listener.close(), 'close')));
    this.nodes = listeners.map((_, index) => Object.assign(new NatsServer(), { name: `node-${index}` }));
    await Promise.all(this.nodes.map((node) => this.startNode(node)));
    const hasLeader = () => this.callJetStream((manager) => manager.streams.names().next()).catch(() => false);
    if (!(await pollUntil(hasLeader, WAIT_TIMEOUT_MS)))
      throw new Error(`The NATS cluster has no leader after ${WAIT_TIMEOUT_MS} ms.`);
    return this;
  }

  startNode(node) {
    const routes = this.#routePorts.map((port) => `nats://127.0.0.1:${port}`);
    const route = routes[this.nodes.indexOf(node)];
    return node.start('-n', node.name, '--cluster_name', 'test', '--cluster', route, '--routes', routes.join(','));
  }

  async callJetStream(callback) {
    const connection = await connect({ servers: this.nodes.map(({ port }) => `127.0.0.1:${port}`), timeout: 1000 });
    try {
      return await callback(await jetstreamManager(connection, { timeout: 1000 }), connection);
    } finally {
      await connection.close();
    }
  }

  get directory() {
    return this.nodes[0].directory;
  }

  destroy() {
    return Promise.all(this.nodes.map((node) => node.destroy()));
  }
}

/** A TCP proxy between one machine and NATS. While blocked, it drops data and closes nothing, like a network partition. */
export class NetworkProxy {
  isBlocked = false;
  #sockets = new Set();
  #server;

  async start(nats) {
    this.#server = createServer({ noDelay: true }, (client) => {
      const upstream = createConnection({ port: nats.port, host: '127.0.0.1', noDelay: true });
      this.#forwardData(client, upstream);
      this.#forwardData(upstream, client);
    });
    await once(this.#server.listen(0, '127.0.0.1'), 'listening');
    this.port = this.#server.address().port;
    return this;
  }

  blockTraffic() {
    this.isBlocked = true;
  }

  /** Resets all connections, whose streams have lost data, and forwards new ones again. */
  restoreTraffic() {
    for (const socket of this.#sockets) socket.destroy();
    this.isBlocked = false;
  }

  close() {
    this.restoreTraffic();
    this.#server.close();
  }

  #forwardData(source, destination) {
    this.#sockets.add(source);
    source.on('data', (bytes) => this.isBlocked || destination.write(bytes)).on('error', () => {});
    source.on('close', () => this.#sockets.delete(source) && (this.isBlocked || destination.end()));
  }
}

/**
 * Starts one machine for each of `names`: a clone with its own HOME, tmux server, supervisor and proxy. Passes the
 * teardown function to `registerTeardown`. `config` applies to every machine. With `cluster`, the machines connect
 * directly to its nodes.
 */
export async function startTeam(names, registerTeardown, { files, config = {}, cluster } = {}) {
  const nats = cluster ?? (await new NatsServer().start());
  const sandboxes = names.map((name) => Object.assign(new Sandbox(), { name, proxy: new NetworkProxy() }));
  registerTeardown(async (testContext) => {
    if (testContext?.task.result?.state === 'fail')
      for (const sandbox of sandboxes) console.error(sandbox.name, (await sandbox.run('daemon logs --lines 15')).all);
    await Promise.all(sandboxes.map((sandbox) => sandbox.destroy()));
    for (const sandbox of sandboxes) sandbox.proxy.close();
    await nats.destroy();
  });
  const origin = join(nats.directory, 'origin.git');
  await sandboxes[0].sh(`git clone -q --bare ${await sandboxes[0].createRepository('seed', files)} ${origin}`);
  await Promise.all(
    sandboxes.map(async (sandbox) => {
      await sandbox.proxy.start(nats);
      sandbox.repo = join(sandbox.directory, 'repo');
      await sandbox.sh(`git clone -q ${origin} repo`, sandbox.directory);
      writeText(join(sandbox.repo, '.git/info/exclude'), 'thrum.config.ts\n');
      const servers = cluster?.nodes.map(({ port }) => `127.0.0.1:${port}`) ?? `127.0.0.1:${sandbox.proxy.port}`;
      const machines = { servers, team: 'demo', name: sandbox.name, lease: '4s' };
      sandbox.config = { ...config, machines: { ...machines, ...config.machines } };
      sandbox.configure(sandbox.config);
      sandbox.address = new URL(await sandbox.thrum('feed --url'));
    }),
  );
  await waitUntilAllOnline(sandboxes);
  return { nats, sandboxes };
}

/** Calls `operation` over HTTP as the operator, and returns the response. It does not start a supervisor. */
export function sendRequest({ address }, operation, input = {}) {
  return fetch(`http://${address.host}/api/${operation}`, {
    method: 'POST',
    headers: { authorization: `Bearer ${address.searchParams.get('token')}` },
    body: JSON.stringify(input),
  });
}

/** Returns the body of the response to `operation`, which may be an error. */
export async function callOperation(sandbox, operation, input?) {
  return (await sendRequest(sandbox, operation, input)).json();
}

export async function findMember(sandbox, name) {
  return (await callOperation(sandbox, 'team')).members.find(({ agent_id }) => agent_id === name);
}

export async function listMemberIds(sandbox) {
  return (await callOperation(sandbox, 'team')).members.map(({ agent_id }) => agent_id);
}

export function readCommitment(sandbox, id) {
  return callOperation(sandbox, 'commitment.show', { id });
}

/** Returns the texts of all attention items that `sandbox` lists, joined by line breaks. */
export async function readAttentionText(sandbox) {
  return (await callOperation(sandbox, 'attention.list')).items.map(({ text }) => text).join('\n');
}

/** Resolves when `sandbox` is connected and has published all of its records. */
export function waitUntilSynced(sandbox) {
  return waitForOverview(sandbox, 'synced', ({ connected, waiting }) => connected && Object.keys(waiting).length === 0);
}

/** Resolves when each of `sandboxes` sees all the others online. Starts any supervisor that a test has killed. */
export async function waitUntilAllOnline(sandboxes) {
  const areAllOnline = ({ connected, machines }) =>
    connected && sandboxes.every(({ name }) => machines.some((machine) => machine.name === name && machine.present));
  for (const sandbox of sandboxes) {
    const readOverview = () => callOperation(sandbox, 'machines').catch(() => sandbox.json('machines'));
    await waitForOverview(sandbox, 'connected to all machines', areAllOnline, readOverview);
  }
}

/** Partitions `sandbox` from NATS, and resolves when it reports that it is disconnected. */
export function disconnectMachine(sandbox) {
  // The reset makes the machine detect the partition immediately, and not after its ping timeout.
  sandbox.proxy.restoreTraffic();
  sandbox.proxy.blockTraffic();
  return waitForOverview(sandbox, 'disconnected', ({ connected }) => !connected);
}

async function waitForOverview(
  sandbox,
  expectedState,
  predicate,
  readOverview = () => callOperation(sandbox, 'machines'),
) {
  let overview = null;
  const checkOverview = async () => {
    overview = await readOverview();
    return predicate(overview);
  };
  if (!(await pollUntil(checkOverview, WAIT_TIMEOUT_MS)))
    throw new Error(
      `Machine "${sandbox.name}" is not ${expectedState} after ${WAIT_TIMEOUT_MS} ms; its overview is ${JSON.stringify(overview)}.`,
    );
}

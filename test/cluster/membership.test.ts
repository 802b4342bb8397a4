import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { clusterConfigSection } from '../../src/cluster/config.ts';
import { MembershipController } from '../../src/cluster/membership/controller.ts';
import { machinesStatusSection } from '../../src/cluster/operations.ts';
import { createStyle } from '../../src/framework/command-output.ts';
import { openDashboard } from '../dashboard/browser.ts';
import { createConfigReader } from '../support/dependencies.ts';
import { readText, Sandbox, writeText } from '../support/index.ts';
import {
  callOperation,
  findMember,
  listMemberIds,
  NatsServer,
  readAttentionText,
  startTeam,
  waitUntilSynced,
} from './team.ts';

describe('MembershipController', () => {
  /** Returns a controller whose loads, joins and leaves are recorded in `steps`. Joining the team `broken` fails. */
  function createController() {
    const steps = [];
    const config = createConfigReader(clusterConfigSection);
    const controller = new MembershipController(config, async () => {
      steps.push('load');
      return ({ team }) => {
        steps.push(`join ${team}`);
        if (team === 'broken') throw new Error('the join failed');
        return { leave: async () => void steps.push(`leave ${team}`) };
      };
    });
    const applyTeam = (team) => {
      config.current = clusterConfigSection.parse(team ? { machines: { servers: '127.0.0.1', team } } : {});
      return controller.applyConfig();
    };
    return { steps, applyTeam };
  }

  test('does not load the NATS code without a machines key', async () => {
    const { steps, applyTeam } = createController();
    await applyTeam(undefined);
    expect(steps).toEqual([]);
  });

  test('leaves and joins in order when the config changes, and not when it is reloaded unchanged', async () => {
    const { steps, applyTeam } = createController();
    await Promise.all(['one', 'one', 'two', undefined].map(applyTeam));
    expect(steps).toEqual(['load', 'join one', 'load', 'leave one', 'join two', 'leave two']);
  });

  test('retries a failed join on the next call', async () => {
    const { steps, applyTeam } = createController();
    await expect(applyTeam('broken')).rejects.toThrow('the join failed');
    await expect(applyTeam('broken')).rejects.toThrow('the join failed');
    expect(steps).toEqual(['load', 'join broken', 'load', 'join broken']);
  });
});

test('the status section shows the disconnection, the pending records, the notices and the rejected records', () => {
  const overview = {
    team: 'demo',
    name: 'laptop',
    connected: false,
    problem: '127.0.0.1:4222: connection refused.',
    lease_holder: null,
    machines: [{ present: true }, { present: false }],
    waiting: { 'changed record': 2, sleep: 1 },
    notices: ['api cannot move.\nThe disk is full.'],
    dropped: 3,
  };
  expect(machinesStatusSection.format(overview, createStyle(0))).toMatchInlineSnapshot(`
    "This is laptop, in the team demo: 1 of 2 machines online.
    Disconnected from NATS. 127.0.0.1:4222: connection refused.
    Waiting to sync: 2 changed records, 1 sleep.
    api cannot move. The disk is full.
    Rejected 3 invalid records from other machines; see \`thrum daemon logs\`."
  `);
});

// The tests of each of the following suites share a fixture, and run in order.
describe('one machine', () => {
  let sandbox = null;
  let nats = null;

  beforeAll(async () => {
    [sandbox, nats] = [new Sandbox(), new NatsServer()];
    await sandbox.createRepository();
    sandbox.link('openssl');
    await sandbox.sh(
      'openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key.pem -out cert.pem -subj /CN=localhost -addext subjectAltName=DNS:localhost,IP:127.0.0.1',
      sandbox.directory,
    );
    const [certPath, keyPath] = ['cert.pem', 'key.pem'].map((name) => join(sandbox.directory, name));
    await nats.start('--auth', 'open-sesame', '--tls', '--tlscert', certPath, '--tlskey', keyPath);
  });
  afterAll(() => Promise.all([sandbox.destroy(), nats.destroy()]));

  test('without a machines key, no output mentions machines', async () => {
    await sandbox.start('solo');
    expect(await sandbox.findMember('solo')).not.toHaveProperty('machine');
    expect(await sandbox.json('status')).not.toHaveProperty('machines');
    expect((await sandbox.json('machines')).error.code).toBe('no_machines');
  });

  test('the config rejects credentials in a server address', async () => {
    sandbox.configure({ machines: { servers: 'nats://me:secret@127.0.0.1', team: 'demo' } });
    expect((await sandbox.json('team')).error.message).toMatch(/machines\.servers.*no user or password/);
  });

  test('an untrusted certificate is reported with the variable that fixes it', async () => {
    sandbox.configure({ machines: { servers: `tls://127.0.0.1:${nats.port}`, team: 'demo', lease: '2s' } });
    expect(await sandbox.run('machines')).toMatchObject({
      exitCode: 1,
      stdout: expect.stringMatching(/Disconnected from NATS.*certificate.*THRUM_NATS_CA/),
    });
  });

  test('nats.env is read with a byte order mark and CRLF, and a wrong token in it is reported', async () => {
    const certPath = join(sandbox.directory, 'cert.pem');
    writeText(join(sandbox.home, 'nats.env'), `\uFEFFTHRUM_NATS_CA="${certPath}"\r\nTHRUM_NATS_TOKEN=wrong`);
    await expect.poll(async () => (await sandbox.json('machines')).problem).toMatch(/Authorization.*nats\.env/);
  });

  test("a token in the operator's environment is used, and reaches no agent, journal or log", async () => {
    await sandbox.start('api', [], { env: { THRUM_NATS_TOKEN: 'open-sesame', OTHER: 'kept' } });
    await expect.poll(async () => (await sandbox.json('machines')).connected).toBe(true);
    const { stdout: environment } = await sandbox.runAsAgent('api', 'env');
    expect(environment).toContain('OTHER=kept');
    for (const text of [environment, readText(sandbox.home, 'journal.jsonl'), await sandbox.thrum('daemon logs')])
      expect(text).not.toContain('open-sesame');
  });
});

describe('two machines', () => {
  let laptop = null;
  let server = null;
  let tearDown = null;
  let commitment = null;
  const forgetServer = () => callOperation(laptop, 'machines.forget', { name: 'server' });

  beforeAll(async () => {
    [laptop, server] = (await startTeam(['laptop', 'server'], (callback) => (tearDown = callback))).sandboxes;
    await Promise.all([server.start('api'), server.start('web')]);
    commitment = await callOperation(server, 'commitment.add', { text: 'Outlive the server' });
  });
  afterAll(() => tearDown());

  test('`machines` lists both machines and one leader', async () => {
    const table = await laptop.thrum('machines');
    expect(table).toMatch(/^MACHINE +STATE +LAST SEEN +LEASE\nlaptop +local +-.*\nserver +online +\d+ seconds? ago/);
    expect(table.match(/leader/g)).toHaveLength(1);
  });

  test('an online machine cannot be forgotten', async () => {
    expect((await forgetServer()).error.message).toBe('Machine "server" is online; expected it to be offline.');
  });

  test('the dashboard controls the agents of another machine, and migrates one while that machine is offline', async () => {
    const page = await openDashboard(laptop);
    await page.expectText('server', '[data-agent=api]');
    await page.clickButton('Sleep api');
    await page.expectText('Asleep', '[data-agent=api]');
    await waitUntilSynced(server);
    await server.killSupervisor();
    await page.expectText('server, last seen', '[data-agent=api]');
    await page.clickButton('Sleep web');
    await page.expectText('Queued for server');
    await page.clickLink('api');
    await page.clickButton('Wake api here');
    await expect.poll(() => findMember(laptop, 'api')).toMatchObject({ machine: 'laptop', state: 'running' });
  });

  test('a clone cannot join under the name of another clone', async () => {
    server.configure({ machines: { ...server.config.machines, name: 'laptop' } });
    await expect
      .poll(async () => (await server.json('machines')).problem)
      .toContain('Another clone is in the team as "laptop"');
  });

  test('a machine that owns agents is not forgotten without --force', async () => {
    await expect
      .poll(async () => (await forgetServer()).error.message)
      .toBe('Machine "server" still owns web; expected it to own no agents.');
  });

  test('forgetting a machine adopts its commitments, fails its queued calls and drops its agents', async () => {
    expect((await callOperation(laptop, 'wake', { agent: 'web' })).status).toBe('queued');
    expect(await laptop.thrum('machines forget server --force')).toMatchInlineSnapshot(
      `"Removed server from the team. It owned web. This machine has taken over its 1 open commitment."`,
    );
    expect(await callOperation(laptop, 'commitment.withdraw', { id: commitment.id })).toMatchObject({
      status: 'withdrawn',
    });
    await expect
      .poll(() => readAttentionText(laptop))
      .toContain('The queued `thrum wake` failed on server:\n> Machine "server" was removed from the team');
    await expect.poll(() => listMemberIds(laptop)).toEqual(['api']);
    expect((await callOperation(laptop, 'machines')).machines).toMatchObject([{ name: 'laptop' }]);
  });
});

// Each scenario prepares one run of an operation. It returns `run`, which calls the operation, and `verify`, which
// checks the state after a fault, retries the operation and checks the result.
import assert from 'node:assert/strict';
import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { pollUntil } from '../../src/util/async.ts';
import { callOperation } from '../cluster/team.ts';
import { readText } from '../support/sandbox.ts';
import { describeWorktree } from '../worktrees/worktree-state.ts';

const WORK_SCRIPT = `echo "$SEED" >> a/one.txt; git commit -qam unpushed; echo staged >> a/two.txt; git add a/two.txt
  echo edited >> a/two.txt; rm b/three.txt; echo "$SEED" > new.txt; chmod 600 new.txt; echo "KEY=$SEED" > .env`;

export async function requireOperation(sandbox, operation, input?) {
  const response = await callOperation(sandbox, operation, input);
  assert.equal(response.error, undefined, `${operation} failed: ${response.error?.message}`);
  return response;
}

async function createParkedAgent(sandbox, name, script = WORK_SCRIPT) {
  const { worktree } = await requireOperation(sandbox, 'spawn', { name, prompt: `Do ${name}` });
  await sandbox.sh(`SEED=${name}\n${script}`, worktree);
  await requireOperation(sandbox, 'tmux.kill', { session: name });
  return worktree;
}

async function assertWakeRestores(sandbox, name, worktree, expected) {
  assert.equal((await requireOperation(sandbox, 'wake', { agent: name })).worktree, worktree);
  assert.deepEqual(await describeWorktree(sandbox, worktree), expected);
}

export const SCENARIOS = {
  spawn: async ([sandbox], name) => {
    const input = { name, prompt: `Do ${name}` };
    const findAgent = async () =>
      (await requireOperation(sandbox, 'team')).members.find(({ agent_id }) => agent_id === name);
    return {
      run: () => callOperation(sandbox, 'spawn', input),
      verify: async ({ response, outcome }) => {
        const agent = await findAgent();
        if (outcome) assert.equal(agent !== undefined, outcome === 'finished');
        if (!response?.error && response) assert.equal(agent.state, 'running');
        // If `spawn` failed after creating the agent, the error tells the user to run `wake`, so the retry uses `wake`.
        const { worktree, branch } = await requireOperation(
          sandbox,
          ...(agent && outcome !== 'finished' ? ['wake', { agent: name }] : ['spawn', input]),
        );
        assert.equal(branch, name);
        assert.equal(await sandbox.sh('git status --porcelain; cat a/one.txt', worktree), 'one');
        const { commitments } = await requireOperation(sandbox, 'commitment.list', { agent: name });
        assert.deepEqual(
          commitments.map(({ text }) => text),
          [input.prompt],
        );
      },
    };
  },

  land: async ([sandbox], name) => {
    const script = `echo "$SEED" > a/one.txt; git rm -q --ignore-unmatch 'made/*'; mkdir -p made; echo "$SEED" > made/$SEED
      git add -A; git commit -qm work; echo "KEY=$SEED" > .env`;
    const worktree = await createParkedAgent(sandbox, name, script);
    const startCommit = await sandbox.sh(
      `git commit -q --allow-empty -m other; echo ${name} > flagged.txt; git rev-parse main`,
    );
    return {
      run: () => callOperation(sandbox, 'land', { agent: name }),
      verify: async ({ response, outcome }) => {
        const hasLanded = (await sandbox.sh('git rev-parse main')) !== startCommit;
        if (outcome) assert.equal(hasLanded, outcome === 'finished');
        if (/nothing has changed|Nothing was landed/.test(response?.error?.message)) assert.equal(hasLanded, false);
        if (response?.commit) assert.equal(hasLanded, true);
        assert.equal(await sandbox.sh('git status --porcelain; cat flagged.txt'), ` M flagged.txt\n${name}`);
        assert.equal(existsSync(join(sandbox.repo, 'made', name)), hasLanded);
        if (!response?.retired) assert.equal((await requireOperation(sandbox, 'land', { agent: name })).retired, true);
        assert.equal(
          await sandbox.sh(`git rev-list --count --merges ${startCommit}..main; ls made; cat a/one.txt`),
          `1\n${name}\n${name}`,
        );
        const { entries } = await requireOperation(sandbox, 'trash.list');
        assert.equal(readText(entries.find(({ path }) => path === worktree).trash_path, '.env'), `KEY=${name}\n`);
        assert.equal(await sandbox.sh(`git worktree list | wc -l; ls -A ${sandbox.repo}.worktrees | wc -l`), '1\n0');
      },
    };
  },

  teardown: async ([sandbox], name) => {
    const worktree = await createParkedAgent(sandbox, name);
    await sandbox.sh('echo after the save > late.txt', worktree);
    const expected = await describeWorktree(sandbox, worktree);
    return {
      // `trash.list` waits for the background maintenance, so that faults are also injected into the maintenance steps.
      run: async () => {
        const response = await callOperation(sandbox, 'worktree.teardown', { worktree: name });
        await callOperation(sandbox, 'trash.list').catch(() => {});
        return response;
      },
      verify: async ({ response, outcome }) => {
        if (outcome) assert.equal(existsSync(worktree), outcome === 'undone');
        if (response?.trash_id || /was not removed/.test(response?.error?.message))
          assert.equal(existsSync(worktree), !response.trash_id);
        await requireOperation(sandbox, 'worktree.teardown', { worktree: name });
        await requireOperation(sandbox, 'trash.empty');
        await assertWakeRestores(sandbox, name, worktree, expected);
      },
    };
  },

  rebuild: async ([sandbox], name) => {
    const worktree = await createParkedAgent(sandbox, name);
    const expected = await describeWorktree(sandbox, worktree);
    await sandbox.sh(`rm -rf ${worktree}`);
    return {
      run: () => callOperation(sandbox, 'wake', { agent: name }),
      verify: async () => {
        if (existsSync(worktree)) assert.deepEqual(await describeWorktree(sandbox, worktree), expected);
        await assertWakeRestores(sandbox, name, worktree, expected);
      },
    };
  },

  move: async ([sandbox, otherSandbox], name) => {
    const worktree = await createParkedAgent(sandbox, name);
    const remoteWorktree = (await requireOperation(otherSandbox, 'wake', { agent: name, on: otherSandbox.name }))
      .worktree;
    await otherSandbox.sh(
      'git commit -qm second; rm new.txt; echo more > more.txt; echo again >> a/one.txt',
      remoteWorktree,
    );
    const expected = await describeWorktree(otherSandbox, remoteWorktree);
    expected.files['.env'] = (await describeWorktree(sandbox, worktree)).files['.env'];
    await requireOperation(otherSandbox, 'tmux.kill', { session: name });
    return {
      run: () => callOperation(sandbox, 'wake', { agent: name, on: sandbox.name }),
      verify: async () => {
        assert.ok(await pollUntil(async () => (await callOperation(sandbox, 'machines')).connected, 30_000));
        assert.equal((await requireOperation(sandbox, 'wake', { agent: name, on: sandbox.name })).worktree, worktree);
        assert.deepEqual(await describeWorktree(sandbox, worktree), expected);
        assert.deepEqual(
          (await otherSandbox.listSessions()).filter((session) => session === name),
          [],
        );
      },
    };
  },
};

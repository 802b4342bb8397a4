// The steps of `thrum demo`. Each claim that the demo prints is verified against the running team.
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import type { LocalCall } from '../../client/local-command.ts';
import type { Member } from '../../protocol/member.ts';
import { readTextIfExists } from '../../util/files.ts';
import { DAY } from '../../util/time.ts';
import { DemoEnvironment } from './environment.ts';

const API_TASK =
  "!echo 'export const login = true;' > login.js && git add login.js && echo 'try an expired token' > notes.txt";
const DOCS_TASK =
  "Explain how to run the shop\n!echo 'Start it with npm start.' >> README.md && git commit -qam 'Say how to start'";
const CART_TASK =
  "Count quantities in the cart's total\n!sed -i.old 's/item.price/item.price * item.count/' cart.js && rm cart.js.old && git commit -qam 'Count quantities'";
const RESUME_STEP = 'Run `cat notes.txt > resumed.txt`';
const QUESTION = 'Should a login last 30 days, or end when the browser closes? I recommend 30 days.';
const MAIL = 'Login is staged. I still owe the expired-token test.';

/** Runs the demo and cleans up. With `keepsRunning`, it first waits for a signal such as Ctrl+C. */
export async function runDemo(
  { io, json, env }: LocalCall,
  keepsRunning: boolean,
): Promise<{ ok: boolean; checks: string[]; dashboard: string }> {
  const demo = new DemoEnvironment(env.PATH, json ? io.err : io.out);
  let handleSignal = (): void => void demo.cleanUp().finally(() => process.exit(130));
  for (const signal of ['SIGINT', 'SIGTERM', 'SIGHUP']) process.on(signal, () => handleSignal());
  try {
    await demo.createRepository();
    // A dashboard URL is valid for one use, so each message that prints a URL creates a new one.
    const createDashboardUrl = (): Promise<string> => demo.runCommand('thrum', ['ui', '--print']);
    let dashboardUrl = await createDashboardUrl();
    demo.printParagraph(`Follow along in the dashboard: ${dashboardUrl}`);
    await showSleepAndWake(demo);
    await showCollaboration(demo);
    await showNotifications(demo);
    if (keepsRunning) {
      dashboardUrl = await createDashboardUrl();
      demo.printParagraph(
        `The team is waiting for you. Ctrl+C ends it and cleans up.\n  Repository: ${demo.repository}\n  Dashboard: ${dashboardUrl}`,
      );
      // A signal handler does not keep the event loop alive.
      using _keepAliveTimer = setInterval(() => {}, DAY);
      const interruption = Promise.withResolvers<void>();
      handleSignal = interruption.resolve;
      await interruption.promise;
    }
    return { ok: true, checks: demo.passedChecks, dashboard: dashboardUrl };
  } finally {
    await demo.cleanUp();
  }
}

async function showSleepAndWake(demo: DemoEnvironment): Promise<void> {
  const worktree = demo.getWorktreePath('api');
  const readActivity = (): Promise<string> => demo.runCommand('thrum', ['whoami', '--field', 'activity'], worktree);

  demo.printParagraph('1. Two agents start in tmux, on the "scripted" runtime: a small program with no AI.');
  await demo.showCommand('thrum', 'tmux start --detach --name lead --role coordinator --runtime scripted'.split(' '));
  await demo.showCommand('thrum', ['worktree', 'create', 'api']);
  await demo.showCommand(
    'thrum',
    ['tmux', 'start', '--detach', '--runtime', 'scripted', '--prompt', API_TASK],
    worktree,
  );
  await demo.waitUntil(
    'api does its work',
    async () => existsSync(join(worktree, 'notes.txt')) && (await readActivity()) === 'idle',
  );
  const statusBeforeSleep = await demo.showCommand('git', ['status', '--short'], worktree);

  demo.printParagraph('2. api goes to sleep on a snapshot, with one file staged and one untracked.');
  const snapshot = fillSnapshotOutline(await demo.runCommand('thrum', ['snapshot', 'outline'], worktree));
  writeFileSync(join(worktree, '.thrum/restart/api.md'), snapshot);
  await demo.showCommand('thrum', ['sleep'], worktree);
  await demo.showCommand('thrum', ['team']);

  demo.printParagraph('3. Its worktree and its branch are destroyed.');
  await demo.showCommand('git', ['worktree', 'remove', '--force', worktree]);
  await demo.showCommand('git', ['branch', '--delete', '--force', 'api']);

  demo.printParagraph('4. It wakes.');
  await demo.showCommand('thrum', ['wake', 'api']);
  const readBriefing = (): string =>
    JSON.parse(readTextIfExists(join(worktree, '.thrum/scripted/api.jsonl'))?.split('\n')[0] ?? '{}').text ?? '';
  await demo.verifyCondition('its briefing holds the whole snapshot', () => readBriefing().includes(snapshot));
  await demo.verifyCondition('it follows its resume plan with nobody typing', () =>
    existsSync(join(worktree, 'resumed.txt')),
  );
  await demo.verifyCondition(
    'its files are back, staged and untracked as before',
    async () =>
      (await demo.runCommand('git', ['status', '--short'], worktree)) === `${statusBeforeSleep}\n?? resumed.txt`,
  );
}

function fillSnapshotOutline(outline: string): string {
  return outline
    .replace(/^.*\n/, '')
    .replace(/(## 1\..*\n).*/, '$1The login module is staged; its token test is still to write.')
    .replace(/(## 9\..*\n).*/, (_, heading) => `${heading}1. ${RESUME_STEP}`)
    .replace(/<!--.*?-->/g, 'N/A: this is a demo.');
}

async function showCollaboration(demo: DemoEnvironment): Promise<void> {
  demo.printParagraph('5. Agents write to each other, make promises, and keep what they learn.');
  await demo.runAsAgent(
    'api',
    ['agent', 'set-intent', 'Writing the expired-token test for login'],
    ['send', MAIL, '--to', '@lead'],
    ['commitment', 'add', 'Test login with an expired token'],
    ['memory', 'remember', 'Session tokens are signed, not stored.', '--reason', 'It decides how logout works'],
    ['declare', 'notes.txt', '--description', 'Cases still to test'],
  );
  const readRepositoryFile = (path: string): string => readFileSync(join(demo.repository, path), 'utf8');
  await demo.verifyCondition('the mail reaches lead with nobody typing', () =>
    readRepositoryFile('.thrum/scripted/lead.jsonl').includes(MAIL),
  );
  await demo.showCommand('thrum', ['memory', 'search', 'tokens']);

  demo.printParagraph('6. A task gets an agent and a worktree of its own. Landing merges its work and retires it.');
  await demo.showCommand('thrum', ['spawn', 'docs', '--prompt', DOCS_TASK]);
  await demo.waitUntil('docs commits', async () => (await demo.runCommand('git', ['rev-list', 'main..docs'])) !== '');
  await demo.showCommand('thrum', ['land', 'docs']);
  await demo.verifyCondition('its work is on main', () => readRepositoryFile('README.md').includes('npm start'));
}

/** Leaves open attention items, a branch to land and a sleeping agent, for a user who passed `--stay` to act on. */
async function showNotifications(demo: DemoEnvironment): Promise<void> {
  demo.printParagraph('7. You hear only what needs you.');
  await Promise.all([
    demo.runCommand('thrum', ['spawn', 'cart', '--prompt', CART_TASK]),
    demo.runCommand('thrum', ['spawn', 'search', '--prompt', 'Rank search results by what is in stock']),
  ]);
  await demo.runAsAgent(
    'api',
    ['notify', 'Still reading the code.', '--kind', 'status'],
    ['notify', QUESTION, '--kind', 'question'],
  );
  const authorizationFlags = ['--blocked-on', 'user-authorization', '--action-class', 'prod-deploy'];
  await Promise.all([
    demo.runAsAgent(
      'lead',
      ['agent', 'set-intent', 'Coordinating the checkout release'],
      ['commitment', 'add', 'Deploy the checkout release', ...authorizationFlags],
    ),
    demo.runAsAgent('cart', ['agent', 'set-intent', "Counting quantities in the cart's total"]),
    demo.runAsAgent('search', ['agent', 'set-intent', 'Ranking search results by what is in stock']),
  ]);
  await Promise.all([
    demo.runCommand('thrum', ['sleep', 'search']),
    demo.runCommand('thrum', ['tmux', 'send', 'cart', '/ask Run npm install decimal.js?']),
  ]);
  await demo.verifyCondition('a status update is kept from you', async () => {
    const { entries } = await demo.runForJson<{ entries: { kind: string; verdict: string }[] }>(['voice', 'log']);
    return entries.some(({ kind, verdict }) => kind === 'status' && verdict === 'suppressed');
  });
  await demo.verifyCondition('a question, an authorization and a dialog wait for you', async () => {
    const { items } = await demo.runForJson<{ items: { kind: string }[] }>(['attention']);
    const { members } = await demo.runForJson<{ members: Member[] }>(['team']);
    const hasItem = (expectedKind: string): boolean => items.some(({ kind }) => kind === expectedKind);
    return hasItem('question') && hasItem('authorization') && members.some(({ activity }) => activity === 'waiting');
  });
  await demo.showCommand('thrum', ['status']);
}

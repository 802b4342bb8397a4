// Captures docs/dashboard.png, the README's screenshot of `thrum demo --stay`. Usage: npm run build && node
// scripts/screenshot.ts
import { join } from 'node:path';
import { startDemo } from '../test/dashboard/demo.ts';
import { PROJECT_DIRECTORY, Sandbox } from '../test/support/sandbox.ts';
import { launchChromium } from './chromium.mjs';

// The demo's agents have no model and no context window, so this script reports fictitious usage percentages for them.
const CONTEXT_PERCENT = { api: 42, lead: 23 };

await using cleanup = new AsyncDisposableStack();
const sandbox = cleanup.adopt(new Sandbox(), (sandbox) => sandbox.destroy());
const demo = await startDemo(sandbox);
cleanup.defer(() => demo.stop());
const browser = cleanup.use(await launchChromium());
for (const [agent, tokens] of Object.entries(CONTEXT_PERCENT)) {
  const usage = JSON.stringify({ type: 'stop', context: { tokens, window: 100 } });
  const work = agent === 'api' ? ' && thrum hook prompt </dev/null && sleep 60' : '';
  await sandbox.thrum(['tmux', 'send', agent, `!echo '${usage}' | thrum hook native${work}`], { cwd: demo.repository });
}
const page = await browser.newPage({ viewport: { width: 1280, height: 720 }, deviceScaleFactor: 2 });
await page.goto(demo.dashboardUrl);
for (const text of ['42%', '23%', 'Working', 'Authorize']) await page.getByText(text, { exact: true }).waitFor();
await page.screenshot({ path: join(PROJECT_DIRECTORY, 'docs/dashboard.png'), fullPage: true });

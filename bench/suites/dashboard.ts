import type { Page } from 'playwright-core';
import { launchChromium } from '../../scripts/chromium.mjs';
import type { Sandbox } from '../../test/support/sandbox.ts';
import { measureDurationMs, measureRelativeTime, type ResultRow, runInSandbox } from '../measure.ts';
import { connectAsAgent } from '../team.ts';

const AGENT_COUNT = 200;

export function runSuite(): Promise<ResultRow[]> {
  return runInSandbox(undefined, measurePage);
}

async function measurePage(sandbox: Sandbox): Promise<ResultRow[]> {
  const agent = await connectAsAgent(sandbox);
  for (let index = 1; index < AGENT_COUNT; index++)
    await sandbox.thrum(`worktree create w${index} --name agent${index} --role agent --module main`);
  const browser = await launchChromium();
  try {
    const page = await browser.newPage({ viewport: { width: 1280, height: 800 } });
    const url = await sandbox.thrum('ui --print');
    const load = await measureRelativeTime(5, () =>
      measureDurationMs(async () => {
        await page.goto(url);
        await page.waitForFunction((count) => document.querySelectorAll('[data-agent]').length === count, AGENT_COUNT);
      }),
    );
    const change = await measureRelativeTime(41, async (run) => {
      const status = run % 2 ? 'stuck' : 'blocked';
      const { painted } = await observeNextFrame(page, status);
      const start = Date.now();
      agent.send(JSON.stringify({ op: 'agent.set-status', input: { status } }));
      return (await painted) - start;
    });
    return [
      {
        label: `a state change is drawn, ${AGENT_COUNT} agents listed`,
        value: change,
        unit: 'N',
        maxValue: 3,
        floor: 'one frame',
      },
      { label: `the page loads, ${AGENT_COUNT} agents listed`, value: load, unit: 'N' },
    ];
  } finally {
    agent.terminate();
    await browser.close();
  }
}

/**
 * Starts observing agent0's row. `painted` resolves to the time just after the first frame in which the row contains
 * `text`.
 */
async function observeNextFrame(page: Page, text: string): Promise<{ painted: Promise<number> }> {
  const watcher = await page.evaluateHandle((expectedText) => {
    const row = document.querySelector('[data-agent=agent0]') as HTMLElement;
    const painted = new Promise<number>((resolve) => {
      new MutationObserver((_, observer) => {
        if (!row.textContent?.includes(expectedText)) return;
        observer.disconnect();
        requestAnimationFrame(() => setTimeout(() => resolve(Date.now())));
      }).observe(row, { subtree: true, childList: true, characterData: true });
    });
    return { painted };
  }, text);
  return { painted: watcher.evaluate(({ painted }) => painted) };
}

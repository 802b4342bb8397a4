import type { Browser } from 'playwright-core';
import { afterAll, expect, onTestFinished } from 'vitest';
import { launchChromium } from '../../scripts/chromium.mjs';

let browser: Promise<Browser> | undefined;
afterAll(async () => {
  await (await browser)?.close();
  browser = undefined;
});

/** Opens `url` in a new browser context. A script error or a Content Security Policy violation fails the test. */
export async function openPage(url, options = {}) {
  browser ??= launchChromium();
  const context = await (await browser).newContext(options);
  const page = await context.newPage();
  const consoleMessages = [];
  const pageErrors = [];
  page.on('console', (message) => consoleMessages.push(message.text()));
  page.on('pageerror', (error) => pageErrors.push(error.stack));
  page.setDefaultTimeout(Number(process.env.POLL_MS ?? 30_000));
  onTestFinished(async ({ task }) => {
    if (task.result?.state === 'fail') console.error(await page.innerText('body'));
    await context.close();
    expect([...pageErrors, ...consoleMessages.filter((line) => /Content Security Policy|Trusted/i.test(line))]).toEqual(
      [],
    );
  });
  await page.goto(url);
  return Object.assign(page, {
    consoleMessages,
    clickButton: (name) => page.getByRole('button', { name, exact: true }).click(),
    clickLink: (name) => page.getByRole('link', { name, exact: true }).first().click(),
    expectText: (text, selector = 'body') => expect.poll(() => page.innerText(selector)).toContain(text),
  });
}

export async function openDashboard(sandbox, hash = '', options = {}) {
  return openPage(`${await sandbox.thrum('ui --print')}${hash}`, options);
}

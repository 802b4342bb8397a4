import { existsSync } from 'node:fs';
import { expect, onTestFinished, test } from 'vitest';
import { createSandbox } from '../support/index.ts';
import { openPage } from './browser.ts';
import { startDemo } from './demo.ts';

test('thrum demo --stay keeps its agents running, and deletes its repository on SIGINT', async () => {
  const demo = await startDemo(await createSandbox());
  onTestFinished(async () => void (await demo.stop()));
  const page = await openPage(demo.dashboardUrl);
  await page.clickButton('Approve');
  await page.expectText('Approved for cart.');
  expect(await demo.stop()).toMatchObject({ exitCode: 0, stdout: expect.stringContaining('ok: its work is on main') });
  expect(existsSync(demo.repository)).toBe(false);
  await page.expectText('This page is out of date');
});

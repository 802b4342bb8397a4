import { once } from 'node:events';
import { chmodSync, readdirSync, statSync, utimesSync } from 'node:fs';
import { get } from 'node:http';
import { connect, createServer } from 'node:net';
import { join } from 'node:path';
import { pathToFileURL } from 'node:url';
import { expect, onTestFinished, test } from 'vitest';
import { connectToFeed, createSandbox, readText, writeText } from '../support/index.ts';
import { openPage } from './browser.ts';

const sendRequest = (url, headers = {}) =>
  new Promise((resolve) => get(url, { headers }, (response) => resolve(response.resume())));

test('the page, its assets and the terminal reject a foreign Origin or Host and non-operator tokens', async () => {
  const sandbox = await createSandbox();
  await sandbox.start('api');
  const { origin, port, search } = new URL(await sandbox.thrum('ui --print'));
  const agentQuery = new URL((await sandbox.runAsAgent('api', 'thrum feed --url')).stdout).search;
  const buildTerminalUrl = (query) => `ws://127.0.0.1:${port}/terminal${query}&agent=api&keyboard`;
  for (const [query, headers, status] of [
    [search, { origin: 'https://example.com' }, 403],
    [search, { origin: 'null' }, 403],
    [search, { origin: `http://127.0.0.1:${Number(port) + 1}` }, 403],
    [search, { host: `example.com:${port}` }, 403],
    ['?', {}, 401],
    [`${search}0`, {}, 401],
  ]) {
    for (const path of ['/', '/assets/app.js'])
      expect((await sendRequest(origin + path + query, headers)).statusCode).toBe(status);
    await expect(connectToFeed(buildTerminalUrl(query), { headers })).rejects.toThrow(String(status));
  }
  await expect(connectToFeed(buildTerminalUrl(search.replace('code', 'token')))).rejects.toThrow('401');
  await expect(connectToFeed(buildTerminalUrl(agentQuery))).rejects.toThrow('403');
  expect((await sendRequest(`${origin}/${agentQuery}`)).statusCode).toBe(401);
  expect(await sandbox.runAsAgent('api', 'thrum ui --print')).toMatchObject({ exitCode: 1, stdout: '' });

  // Browsers send the cookie to every port of the host, so it authorizes only the page and its assets.
  const { headers } = await sendRequest(`${origin}/${search}`);
  expect(headers['content-security-policy']).toMatch(/^default-src 'none'; script-src 'self'; (?!.*unsafe)/);
  const cookie = { cookie: headers['set-cookie'][0].split(';')[0] };
  expect((await sendRequest(`${origin}/assets/app.js`, cookie)).statusCode).toBe(200);
  expect((await sendRequest(`${origin}/assets/..%2Fthrum.cjs`, cookie)).statusCode).toBe(404);
  expect((await sendRequest(`${origin}/commitments`, cookie)).statusCode).toBe(401);
  for (const url of [buildTerminalUrl('?'), `ws://127.0.0.1:${port}/feed`])
    await expect(connectToFeed(url, { headers: cookie })).rejects.toThrow('401');
});

test("the dashboard's address has a code that yields the token once, also after a restart, and expires", async () => {
  const sandbox = await createSandbox();
  const token = new URL(await sandbox.thrum('feed --url')).searchParams.get('token');
  const [url, expiringUrl] = [await sandbox.thrum('ui --print'), await sandbox.thrum('ui --print')];
  expect(url).not.toContain(token);
  await sandbox.thrum('daemon restart');
  const login = await fetch(url);
  expect(await login.text()).toContain(token);
  expect((await fetch(url)).status).toBe(401);
  const reload = await fetch(url, { headers: { cookie: login.headers.get('set-cookie').split(';')[0] } });
  expect([reload.status, (await reload.text()).includes(token)]).toEqual([200, false]);

  const [codeFile] = readdirSync(join(sandbox.home, 'login-codes'));
  utimesSync(join(sandbox.home, 'login-codes', codeFile), new Date(), new Date(Date.now() - 61 * 60_000));
  expect((await fetch(expiringUrl)).status).toBe(401);
});

test('thrum ui keeps the code off the command line and out of the address bar, and a reload works', async () => {
  const sandbox = await createSandbox();
  const browserScript = writeText(join(sandbox.directory, 'browser'), '#!/bin/sh\nprintf %s "$*" > "$HOME/opened"\n');
  chmodSync(browserScript, 0o755);
  expect(await sandbox.thrum('ui', { env: { BROWSER: browserScript } })).toContain('Opened the dashboard');
  const url = await sandbox.thrum('ui', { env: { BROWSER: 'no-such-browser' } });
  await expect.poll(() => readText(sandbox.env.HOME, 'opened')).toBe(join(sandbox.home, 'dashboard.html'));
  expect(statSync(join(sandbox.home, 'dashboard.html')).mode & 0o077).toBe(0);

  const page = await openPage(pathToFileURL(join(sandbox.home, 'dashboard.html')).href);
  await page.getByText('No agents yet').waitFor();
  expect(page.url()).toBe(url.replace(/\?.*/, ''));
  await page.clickButton('Switch between light and dark');
  await page.reload();
  await page.expectText('No agents yet');
  expect(await page.evaluate(() => getComputedStyle(document.documentElement).backgroundColor)).toBe('rgb(14, 17, 20)');
  await page.evaluate(() => localStorage.clear());
  await page.reload();
  await page.expectText('Open the dashboard again with thrum ui');
});

test('the dashboard and its terminal work on a forwarded port', async () => {
  const sandbox = await createSandbox();
  await sandbox.start('api');
  const { port, search } = new URL(await sandbox.thrum('ui --print'));
  const tunnel = createServer((clientSocket) => {
    const upstreamSocket = connect(Number(port), '127.0.0.1');
    for (const socket of [clientSocket, upstreamSocket]) socket.on('error', () => {});
    clientSocket.pipe(upstreamSocket).pipe(clientSocket);
  });
  await once(tunnel.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void tunnel.close());
  const page = await openPage(`http://localhost:${tunnel.address().port}/${search}#/agent/api`);
  await page.expectText('thrum scripted runtime', '.screen');
});

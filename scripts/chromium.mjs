// Finds and launches Chromium for tests and benchmarks. Playwright is loaded on first use, because `setup.mjs` imports
// this file before any package is installed.
import { existsSync } from 'node:fs';
import { join } from 'node:path';

const EXECUTABLE_NAMES = ['chromium', 'chromium-browser', 'google-chrome'];
const MAC_APP_PATHS = ['Chromium', 'Google Chrome'].map((app) => `/Applications/${app}.app/Contents/MacOS/${app}`);

export function findChromium() {
  const directories = (process.env.PATH ?? '').split(':');
  const candidatePaths = EXECUTABLE_NAMES.flatMap((name) => directories.map((directory) => join(directory, name)));
  return [process.env.CHROMIUM ?? '', ...candidatePaths, ...MAC_APP_PATHS].find((path) => existsSync(path));
}

export async function launchChromium() {
  const executablePath = findChromium();
  if (!executablePath)
    throw new Error(`Expected one of ${EXECUTABLE_NAMES.join(', ')} on PATH, or its path in CHROMIUM; found none.`);
  const { chromium } = await import('playwright-core');
  // The browser resolves only loopback names, which blocks traffic to other hosts.
  const resolverRulesFlag = '--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost';
  return chromium.launch({
    executablePath,
    args: ['--disable-gpu', '--disable-quic', '--no-proxy-server', resolverRulesFlag],
  });
}

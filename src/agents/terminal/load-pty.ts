import { chmodSync } from 'node:fs';
import { createRequire, findPackageJSON } from 'node:module';
import { dirname, join } from 'node:path';
import { statIfExists } from '../../util/files.ts';
import { getPackagePath } from '../../util/installation.ts';
import { quoteWord } from '../../util/text.ts';

/** Imports the optional dependency node-pty. Throws if it is not installed or its native module was not built. */
export async function loadPty(): Promise<typeof import('node-pty')> {
  const nodePty = await import('node-pty');
  const entryPath = createRequire(getPackagePath('package.json')).resolve('node-pty');
  // On macOS, node-pty starts every program through this helper, which its package ships without the executable bit.
  const helperPath = join(entryPath, '../../prebuilds', `${process.platform}-${process.arch}`, 'spawn-helper');
  const mode = statIfExists(helperPath)?.mode;
  if (mode !== undefined && (mode & 0o100) === 0) chmodSync(helperPath, 0o755);
  return nodePty;
}

/** Returns the instructions for making node-pty load in this installation of thrum. */
export function formatPtyRepairHint(): string {
  const command = findPtyRepairCommand();
  const repairStep = command ? `run \`${command}\`` : 'install thrum again';
  return `With make, a C++ compiler and Python installed, ${repairStep}, then run \`thrum daemon restart\`.`;
}

function findPtyRepairCommand(): string | undefined {
  try {
    // npm 12 skips install scripts by default. That policy applies to `npm rebuild`, but not to `npm run`.
    const manifestPath = findPackageJSON('node-pty', getPackagePath('package.json'));
    if (manifestPath) return `npm run install --prefix ${quoteWord(dirname(manifestPath))}`;
  } catch {
    // The package is missing, because npm removes an optional dependency whose build fails.
  }
  // A global installation of thrum can import the other global packages under its prefix.
  const prefix = /^(.*)\/lib\/node_modules\/thrum$/.exec(getPackagePath())?.[1];
  return prefix && `npm install -g --prefix ${quoteWord(prefix)} --allow-scripts=node-pty node-pty@1`;
}

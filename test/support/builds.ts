import { cpSync, realpathSync, rmSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { splitWords } from './sandbox.ts';

/**
 * Installs the built checkout `sourceDirectory` at `installDirectory`, replacing what is there, and makes it the
 * `thrum` that `sandbox` runs.
 */
export function installBuild(sandbox, sourceDirectory, installDirectory) {
  rmSync(installDirectory, { recursive: true, force: true });
  for (const name of ['dist', 'templates', 'commands']) {
    const options = { recursive: true, filter: (path) => !path.endsWith('.cache') };
    cpSync(join(sourceDirectory, name), join(installDirectory, name), options);
  }
  symlinkSync(realpathSync(join(sourceDirectory, 'node_modules')), join(installDirectory, 'node_modules'));
  rmSync(join(sandbox.env.PATH, 'thrum'));
  sandbox.link('thrum', join(installDirectory, 'dist/thrum.cjs'));
  sandbox.run = (words, options) => sandbox.exec('thrum', splitWords(words), options);
  // Another build's results need not match the current schemas.
  Object.assign(sandbox, { alwaysRunsBin: true, validateOutput: undefined });
}

import { mkdirSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { execa } from 'execa';

/** Builds and packs this checkout, installs the tarball in `directory`, and returns the path of its bin. */
export async function installPackage(directory: string): Promise<string> {
  mkdirSync(directory);
  writeFileSync(join(directory, 'package.json'), '{ "private": true }');
  const checkout = fileURLToPath(new URL('..', import.meta.url));
  const { stdout: tarball } = await execa('npm', ['pack', '--silent', '--pack-destination', directory], {
    cwd: checkout,
  });
  const flags = ['--no-audit', '--no-fund', '--prefer-offline', '--ignore-scripts'];
  await execa('npm', ['install', '--prefix', directory, ...flags, join(directory, tarball.trim())], { cwd: directory });
  return join(directory, 'node_modules/.bin/thrum');
}

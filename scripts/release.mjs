// The release that the upgrade test starts from. `setup.mjs --tests` builds it.
import { fileURLToPath } from 'node:url';

export const RELEASE_COMMIT = 'fa85400705bf37c76a03ec028c0b2cdc99093163';
export const RELEASE_DIRECTORY = fileURLToPath(
  new URL(`../node_modules/.cache/thrum-${RELEASE_COMMIT}`, import.meta.url),
);

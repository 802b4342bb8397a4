// The package's JavaScript API. Its declarations and documentation are in types/index.d.ts.
import type * as Declared from '../../types/index.d.ts';

export { ThrumError } from '../util/errors.ts';

export const defineConfig: typeof Declared.defineConfig = (config) => config;

// The client is loaded on first use, because config files import this module too.
export const connect: typeof Declared.connect = async (options = {}) =>
  (await import('./client.ts')).createClient(options);

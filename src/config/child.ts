// The child process that evaluates the config file at `argv[2]`, and sends the default export to its parent as JSON.
import { createJiti } from 'jiti';
import { runBundle } from '../util/code-cache.ts';
import { getErrorMessage } from '../util/errors.ts';
import { getPackagePath } from '../util/installation.ts';

/** Throws for a `value` that `JSON.stringify` would silently drop or convert to an empty object. */
function rejectNonJsonValue(key: string, value: unknown): unknown {
  if (typeof value === 'function' || value instanceof RegExp)
    throw new Error(
      `${key ? `"${key}"` : 'its default export'} must be plain data; found a ${value instanceof RegExp ? 'regular expression' : 'function'}`,
    );
  return value;
}

async function evaluateConfig(path: string): Promise<{ json?: string; error?: string }> {
  try {
    // A globally installed thrum cannot be resolved from the project, so the import is aliased.
    const alias = { thrum: getPackagePath('dist', 'index.mjs') };
    const { transform } = runBundle<typeof import('./transform.ts')>(getPackagePath('dist', 'transform.bundle.cjs'));
    const jiti = createJiti(path, { fsCache: false, interopDefault: false, alias, transform });
    const loaded = await jiti.import<{ default?: unknown }>(path);
    if (loaded.default === undefined)
      return { error: 'the file has no default export; expected `export default { … }`' };
    return { json: JSON.stringify(await loaded.default, rejectNonJsonValue) };
  } catch (error) {
    return { error: getErrorMessage(error) };
  }
}

void evaluateConfig(process.argv[2] ?? '').then((result) => process.send?.(result, () => process.exit(0)));

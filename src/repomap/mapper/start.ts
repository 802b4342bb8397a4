// The entry point that the supervisor forks. It runs the bundle of ./main.ts with the V8 code cache.
import { runBundle } from '../../util/code-cache.ts';
import { getPackagePath } from '../../util/installation.ts';

runBundle(getPackagePath('dist', 'mapper.bundle.cjs'));

// The script that a client spawns. It runs the bundle of main.ts from the code cache.
import { setFlagsFromString } from 'node:v8';
import { runBundle } from '../util/code-cache.ts';
import { getPackagePath } from '../util/installation.ts';

// The heap is already sized, so the flag is reset: while any V8 flag is set, Node cannot use its own code cache.
setFlagsFromString('--max-semi-space-size=0');
runBundle(getPackagePath('dist', 'supervisor.bundle.cjs'));

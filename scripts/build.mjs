// Builds `dist/`. Running agents and login services store the paths of the entry points, so those must not be renamed.
import { chmodSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { fileURLToPath } from 'node:url';
import { build } from 'esbuild';
import { buildWeb } from './build-web.mjs';

const root = fileURLToPath(new URL('..', import.meta.url));
const { version } = JSON.parse(readFileSync(`${root}package.json`, 'utf8'));

// Removes zod's non-English locales, which each process would otherwise parse at start-up and never use.
const englishLocalePlugin = {
  name: 'zod-english-locale',
  setup: ({ onLoad }) =>
    onLoad({ filter: /zod\/v4\/locales\/index\.js$/ }, () => ({
      contents: "export { default as en } from './en.js';",
    })),
};

// Dependencies are bundled because resolving them file by file triples the supervisor's start-up time.
const sharedOptions = {
  absWorkingDir: root,
  bundle: true,
  platform: 'node',
  target: 'node26',
  outdir: 'dist',
  external: [
    'fs-native-extensions',
    'node-pty',
    'oxc-parser',
    'oxc-resolver',
    'bufferutil',
    'utf-8-validate',
    './complete.cjs',
  ],
  plugins: [englishLocalePlugin],
  logLevel: 'warning',
};
const buildConstants = { BUILD_VERSION: JSON.stringify(version), BUILD_TIME: JSON.stringify(new Date().toISOString()) };

const commonJsOptions = {
  ...sharedOptions,
  format: 'cjs',
  outExtension: { '.js': '.cjs' },
  define: { ...buildConstants, 'import.meta.dirname': '__dirname' },
};

rmSync(`${root}dist`, { recursive: true, force: true });
await Promise.all([
  buildWeb(),
  // The entry points are CommonJS, because Node loads CommonJS faster than an ES module.
  build({
    ...commonJsOptions,
    entryPoints: { thrum: 'src/cli/bin.ts' },
    // An older Node must be able to parse `thrum.cjs`, or a syntax error would preempt the version check.
    target: 'es2019',
    supported: { 'import-meta': true, 'dynamic-import': true },
    minifyWhitespace: true,
    banner: { js: `"use strict";\n${readFileSync(`${root}scripts/require-node.cjs`, 'utf8')}` },
  }),
  build({
    ...commonJsOptions,
    entryPoints: {
      complete: 'src/cli/completion/main.ts',
      scripted: 'src/scripted-agent/main.ts',
      supervisor: 'src/supervisor/start.ts',
      mapper: 'src/repomap/mapper/start.ts',
      'read-config': 'src/config/child.ts',
    },
    external: [...sharedOptions.external, 'jiti'],
  }),
  // The bundles for `runBundle`. A lazily imported module is in the same file, but is not compiled or run until used.
  build({
    ...commonJsOptions,
    entryPoints: {
      'supervisor.bundle': 'src/supervisor/main.ts',
      'local.bundle': 'src/cli/main.ts',
      'offline.bundle': 'src/offline/index.ts',
      'mcp.bundle': 'src/mcp/server.ts',
      'mapper.bundle': 'src/repomap/mapper/main.ts',
      'transform.bundle': 'src/config/transform.ts',
      // Used only during the build. Node cannot run the source directly in a checkout under `node_modules`, where type
      // stripping is disabled.
      'commands.bundle': 'scripts/commands.ts',
    },
    // Code that is loaded from V8's code cache cannot call `import()`.
    supported: { 'dynamic-import': false },
    minifyWhitespace: true,
  }),
  build({
    ...sharedOptions,
    entryPoints: { index: 'src/sdk/index.ts' },
    format: 'esm',
    outExtension: { '.js': '.mjs' },
    splitting: true,
    chunkNames: 'chunk-[hash]',
    minifyWhitespace: true,
    define: buildConstants,
    banner: {
      js: "import{createRequire as bundleRequire}from'node:module';const require=bundleRequire(import.meta.url);",
    },
  }),
]);
chmodSync(`${root}dist/thrum.cjs`, 0o755);
const commandsBundlePath = `${root}dist/commands.bundle.cjs`;
const dataFiles = createRequire(import.meta.url)(commandsBundlePath).buildDataFiles();
rmSync(commandsBundlePath);
for (const [name, value] of Object.entries(dataFiles)) writeFileSync(`${root}dist/${name}`, JSON.stringify(value));

import { fileURLToPath } from 'node:url';
import { build } from 'esbuild';

export async function buildWeb() {
  await build({
    absWorkingDir: fileURLToPath(new URL('..', import.meta.url)),
    entryPoints: { app: 'web/main.tsx', style: 'web/styles/index.css', icon: 'web/icon.svg' },
    outdir: 'dist/web',
    bundle: true,
    // The terminal and the Markdown renderer are loaded on first use.
    splitting: true,
    format: 'esm',
    target: ['chrome123', 'firefox120', 'safari17.5'],
    minify: true,
    loader: { '.svg': 'copy' },
    logLevel: 'warning',
  });
}

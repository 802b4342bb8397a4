// `npm run reference`: regenerates docs/reference and types/generated.d.ts.
import { writeFileSync } from 'node:fs';
import { buildGeneratedFiles } from './pages.ts';

for (const [path, text] of Object.entries(buildGeneratedFiles()))
  writeFileSync(new URL(`../../${path}`, import.meta.url), text);

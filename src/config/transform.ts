// Bundles jiti's compiler separately to enable a V8 code cache, because the compiler dominates config load time.
// The rest of jiti is not bundled, so package.json pins its version.
import { createJiti } from 'jiti/static';

export const { transform } = createJiti('/', { fsCache: false }).options;

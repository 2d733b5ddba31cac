import { fileURLToPath } from 'node:url';
import { buildSync } from 'esbuild';

export const DEMO = fileURLToPath(new URL('..', import.meta.url));

export function bundle(entry, outfile, options) {
  const common = { absWorkingDir: DEMO, bundle: true, minify: true, metafile: true, legalComments: 'none' };
  return buildSync({ ...common, entryPoints: [entry], outfile, ...options });
}

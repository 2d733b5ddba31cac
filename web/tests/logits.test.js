// The released wasm against the logits of `transformers`, through Chromium's shader compiler and on simd128.

import { browserTest } from './support/browser.js';
import { assertMatchesReference, CASES, filesOf } from './support/fixtures.js';

async function logits({ paths, backend, tokens, chunks }) {
  const [core, { folderOf }] = [await import('/dist/worker/core/core.js'), await import('/dist/worker/files.js')];
  await core.default();
  const file = async (path) => new File([await (await fetch(`${host}/models/${path}`)).blob()], path.split('/').pop());
  const folder = folderOf(await Promise.all(paths.map(file)));
  return new Promise((resolve, reject) => {
    core.start(reject);
    core.logits(folder, JSON.stringify({ backend, context: 256 }), tokens, chunks).then(resolve, reject);
  });
}

for (const [name, { models, tokens }] of Object.entries(CASES)) {
  browserTest(`${name} on the CPU`, async ({ run }) => {
    const chunks = [23, 1, 3, 4];
    for (const model of models) {
      const rows = await run(logits, { paths: filesOf(`${name}/${model}`), backend: 'cpu', tokens, chunks });
      assertMatchesReference(name, rows, chunks.length);
    }
  });

  // The files of a case differ in what the loader does, so one serves a software GPU.
  browserTest(`${name} on WebGPU`, async ({ run }) => {
    const [paths, chunks] = [filesOf(`${name}/${models.at(-1)}`), [23, 1]];
    assertMatchesReference(name, await run(logits, { paths, backend: 'webgpu', tokens, chunks }), chunks.length);
  });
}

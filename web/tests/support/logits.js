// The released module for WebGPU against the logits of `transformers`.

import { browserTest } from './browser.js';
import { assertMatchesReference, CASES, filesOf, SLOW } from './fixtures.js';

async function logits({ paths, tokens, chunks }) {
  const [core, { folderOf }] = [await import('/dist/worker/core/chat_gpu.js'), await import('/dist/worker/files.js')];
  await core.default({ module_or_path: '/dist/worker/core/chat_gpu_bg.wasm' });
  const file = async (path) => ({
    name: path.split('/').pop(),
    blob: await (await fetch(`${host}/models/${path}`)).blob(),
  });
  const folder = folderOf(await Promise.all(paths.map(file)));
  return new Promise((resolve, reject) => {
    core.start(reject);
    core.logits(folder, JSON.stringify({ backend: 'webgpu', context: 256 }), tokens, chunks).then(resolve, reject);
  });
}

function testLogits(name, models, chunks, options) {
  const body = async ({ run }) => {
    for (const model of models) {
      const rows = await run(logits, {
        paths: filesOf(`${name}/${model}`),
        tokens: CASES[name].tokens,
        chunks,
      });
      assertMatchesReference(name, rows, chunks.length);
    }
  };
  browserTest(`${name} on webgpu`, body, options);
}

/** A model takes SwiftShader 15 to 40 seconds. These two differ most from the one that runs on Dawn. */
const ALWAYS_ON_WEBGPU = ['bonsai2', 'qwen35-moe'];

/** A browser compiles shaders on one thread, so two test files each take half of the cases. */
export function testHalfOnWebGpu(half) {
  // Those that always run come first, so that they are shared out whatever other cases there are.
  const names = [...new Set([...ALWAYS_ON_WEBGPU, ...Object.keys(CASES)])];
  for (const name of names.filter((_, index) => index % 2 === half)) {
    const skip = !ALWAYS_ON_WEBGPU.includes(name) && SLOW;
    // The files of a case differ in what the loader does, so one serves a software GPU.
    testLogits(name, CASES[name].models.slice(-1), [23, 1], { skip });
  }
}

// The f16 kernels through Chromium's shader compiler. Chromium's own software adapter has no f16, so this runs the
// same wasm on Dawn in Node, over whichever Vulkan driver is there.

import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { after, test } from 'node:test';
import { create, globals } from 'webgpu';
import * as core from '../dist/worker/core/core.js';
import { folderOf } from '../dist/worker/files.js';
import { assertMatchesReference, assertRecited, CASES, filesOf, MODELS, WEB } from './support/fixtures.js';

const gpu = create([]);
const skip = !(await gpu.requestAdapter())?.features.has('shader-f16') && 'Dawn found no adapter with f16';
assert.ok(!skip || process.env.CI !== 'true', skip);

// wgpu needs real Sets, and a global that passes for a Window.
const asSet = (owner, key) => Object.defineProperty(owner, key, { value: new Set(owner[key]) });
const requestAdapter = async () => asSet(await gpu.requestAdapter(), 'features');
const navigator = { gpu: { requestAdapter, wgslLanguageFeatures: new Set(gpu.wgslLanguageFeatures) } };
Object.defineProperty(globalThis, 'navigator', { value: navigator });
Object.assign(globalThis, globals, { Window: Object, window: globalThis, self: globalThis });

const shaders = [];
const compile = GPUDevice.prototype.createShaderModule;
GPUDevice.prototype.createShaderModule = function (descriptor) {
  shaders.push(descriptor.code);
  return compile.call(this, descriptor);
};

core.initSync({ module: readFileSync(join(WEB, 'dist/worker/core/core_bg.wasm')) });
core.start(assert.fail);
// Dawn keeps the event loop alive.
after(() => setTimeout(() => process.exit(), 100));

const folder = (model) =>
  folderOf(filesOf(model).map((path) => new File([readFileSync(join(MODELS, path))], basename(path))));

for (const name of ['llama', 'gemma3', 'mixed-types', 'qwen38-flash-next']) {
  test(`${name} with f16`, { skip }, async () => {
    const [{ models, tokens }, chunks] = [CASES[name], [23, 3]];
    shaders.length = 0;
    const options = JSON.stringify({ backend: 'webgpu', context: 256 });
    assertMatchesReference(
      name,
      await core.logits(folder(`${name}/${models.at(-1)}`), options, tokens, chunks),
      chunks.length,
    );
    assert.ok(shaders.some((code) => code.includes('enable f16') && /<f16>/.test(code)));
  });
}

test('the ternary model samples with f16 and a quantised cache', { skip }, async () => {
  const options = JSON.stringify({ backend: 'webgpu', context: 256, kvCache: 'q8_0' });
  const session = await (await core.Model.load(folder('bonsai2/ptq1_0.gguf'), undefined, options, () => {})).session();
  const sampling = { maxTokens: 20, temperature: 0.2, topK: 5, topP: 0.9, repetitionPenalty: 1.01, seed: 1 };
  let text = '';
  await session.generate('{"text":"The keeper climbs"}', JSON.stringify(sampling), async (step) => {
    text += JSON.parse(step).event?.text ?? '';
    return true;
  });
  assertRecited(text);
});

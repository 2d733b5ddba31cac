// More models through Chromium's shader compiler. Chromium's own software adapter is slow, so this runs the same wasm
// on Dawn in Node, over whichever Vulkan driver is there.

import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { after, test } from 'node:test';
import { create, globals } from 'webgpu';
import * as core from '../dist/worker/core/chat_gpu.js';
import { folderOf } from '../dist/worker/files.js';
import { assertMatchesReference, assertRecited, CASES, filesOf, MODELS, SLOW, WEB } from './support/fixtures.js';

const gpu = create([]);
const skip = !(await gpu.requestAdapter()) && 'Dawn found no adapter';
assert.ok(!skip || process.env.CI !== 'true', skip);

// wgpu needs real Sets, and a global that passes for a Window.
const asSet = (owner, key) => Object.defineProperty(owner, key, { value: new Set(owner[key]) });
const requestAdapter = async () => asSet(await gpu.requestAdapter(), 'features');
const navigator = { gpu: { requestAdapter, wgslLanguageFeatures: new Set(gpu.wgslLanguageFeatures) } };
Object.defineProperty(globalThis, 'navigator', { value: navigator });
Object.assign(globalThis, globals, { Window: Object, window: globalThis, self: globalThis });

let isFallback = true;
Object.defineProperty(GPUAdapterInfo.prototype, 'isFallbackAdapter', { get: () => isFallback });

const shaders = [];
const compile = GPUDevice.prototype.createShaderModule;
GPUDevice.prototype.createShaderModule = function (descriptor) {
  shaders.push(descriptor.code);
  return compile.call(this, descriptor);
};

core.initSync({ module: readFileSync(join(WEB, 'dist/worker/core/chat_gpu_bg.wasm')) });
core.start(assert.fail);
// Dawn keeps the event loop alive.
after(() => setTimeout(() => process.exit(), 100));

const folder = (model) =>
  folderOf(
    filesOf(model).map((path) => ({ name: basename(path), blob: new Blob([readFileSync(join(MODELS, path))]) })),
  );

/** Each model takes a software driver most of a minute, and the search for kernels takes several. */
const slow = { skip: skip || SLOW };

for (const name of ['llama', 'gemma3', 'mixed-types', 'qwen38-flash-next']) {
  test(`${name} on Dawn`, name === 'gemma3' ? { skip } : slow, async () => {
    const [{ models, tokens }, chunks] = [CASES[name], [23, 3]];
    shaders.length = 0;
    const options = JSON.stringify({ backend: 'webgpu', context: 256 });
    assertMatchesReference(
      name,
      await core.logits(folder(`${name}/${models.at(-1)}`), options, tokens, chunks),
      chunks.length,
    );
    assert.ok(shaders.some((code) => code.includes('enable subgroups') && code.includes('subgroupShuffleXor')));
  });
}

test('a load on supposed hardware times the variants, and the next keeps its choices', slow, async (t) => {
  // By this clock the search has time for every variant, however slow the machine is.
  let milliseconds = 0;
  t.mock.method(performance, 'now', () => ++milliseconds);
  const options = JSON.stringify({ backend: 'webgpu', context: 32 });
  const load = async (kernels) => {
    shaders.length = 0;
    core.openKernelCache(kernels);
    (await core.Model.load(folder('bonsai2/ptq1_0.gguf'), undefined, options, () => {})).free();
    return { kernels: core.kernelCache(), compiled: [...shaders] };
  };
  isFallback = false;
  const first = await load('damaged');
  const second = await load(first.kernels);
  isFallback = true;
  core.openKernelCache('{}');
  const values = Object.values(JSON.parse(first.kernels));
  assert.ok(values.includes('sound') && values.some((value) => /^(int8|float), (small|large)$/.test(value)));
  // Int8 is not the default where the vendor is unknown, so it was compiled to be tried.
  assert.ok(first.compiled.some((code) => code.includes('dot4I8Packed')));
  assert.equal(second.kernels, first.kernels);
  assert.ok(second.compiled.length < first.compiled.length);
});

test('the ternary model samples with a quantised cache', slow, async () => {
  const options = JSON.stringify({ backend: 'webgpu', context: 256, kvCache: 'q8_0' });
  const session = await (await core.Model.load(folder('bonsai2/ptq1_0.gguf'), undefined, options, () => {})).session();
  const sampling = { maxTokens: 20, temperature: 0.2, topK: 5, topP: 0.9, repetitionPenalty: 1.01, seed: 1 };
  let text = '';
  await session.generate('{"text":"The keeper climbs"}', [], JSON.stringify(sampling), async (step) => {
    text += JSON.parse(step).event?.text ?? '';
    return true;
  });
  assertRecited(text);
});

// Choosing a back end, and what becomes of calls when the GPU or the wasm fails.

import assert from 'node:assert/strict';
import { join } from 'node:path';
import { browserTest } from './support/browser.js';
import { assertSmallDownload } from './support/downloads.js';
import { assertRecited, STORY, STORYTELLER, scratch } from './support/fixtures.js';
import { moveTensors } from './support/gguf.js';

const asSoftware = `Object.defineProperty(GPUAdapterInfo.prototype, 'isFallbackAdapter', { value: true })`;
const asHardware = asSoftware.replace('true', 'false');

async function outcome() {
  const model = await load(`${host}/models/bonsai2/ptq1_0.gguf`, { backend: 'auto', cache: false });
  const text = await model.complete('The keeper climbs', { maxTokens: 12 }).text();
  return { backend: model.backend, reason: model.fallbackReason, text };
}

browserTest('auto takes the CPU where WebGPU will not do, and says why', async ({ run, app, host, inWorker }) => {
  const tooSmall = `const make = GPUDevice.prototype.createBuffer;
    GPUDevice.prototype.createBuffer = function (wanted) { return make.call(this, { ...wanted, size: 2 ** 40 }); }`;
  const cases = [
    { code: asSoftware, why: /software adapter/, modules: ['cpu'] },
    { code: `${asHardware}; ${tooSmall}`, why: /cannot place \d+ bytes of weights/, modules: ['gpu', 'cpu'] },
    { code: 'delete WorkerNavigator.prototype.gpu', why: /no WebGPU adapter/, modules: ['cpu'] },
  ];
  const requestCounts = new Set();
  for (const { code, why, modules } of cases) {
    inWorker(`() => { ${code} }`);
    const { backend, reason, text } = await run(outcome);
    assert.equal(backend, 'cpu');
    assert.match(reason, why);
    assertRecited(text);
    const fetched = app.log.splice(0).flatMap(({ path }) => path.match(/(?<=chat_)[cg]pu(?=\w*\.wasm$)/) ?? []);
    assert.deepEqual(fetched, modules);
    // A load that falls back must not download its model again.
    requestCounts.add(host.log.length);

    const verdict = await run(() => check(`${host}/models/bonsai2/ptq1_0.gguf`, { backend: 'auto' }));
    assert.deepEqual([verdict.backend, verdict.fallbackReason], ['cpu', reason]);
    app.log.length = 0;
    host.log.length = 0;
  }
  assert.equal(requestCounts.size, 1);
  assert.match(
    await run(() => failure(load(`${host}/models/llama/model.gguf`, { backend: 'webgpu' }))),
    /^unavailable/,
  );
});

// One test, since a software GPU takes long to compile.
browserTest(
  'auto takes a hardware adapter, streams tensors past 4 GiB to it, and survives its loss',
  async ({ t, run, page, app, inWorker }) => {
    const keepDevice = `const open = GPUAdapter.prototype.requestDevice;
    GPUAdapter.prototype.requestDevice = async function (wanted) { return (globalThis.device = await open.call(this, wanted)); }`;
    inWorker(`() => { ${asHardware}; ${keepDevice} }`);
    await page.setInputFiles('input', moveTensors(STORYTELLER, join(scratch(t), 'far.gguf'), 5 * 2 ** 30));
    const { backend, reason, progress, text } = await run(async () => {
      const [progress, [file]] = [[], document.querySelector('input').files];
      globalThis.model = await load(file, {
        backend: 'auto',
        draft: 'mtp',
        onProgress: (report) => progress.push(report),
      });
      // It leaves steps in flight.
      for await (const _ of model.complete('The keeper climbs')) break;
      const text = await model.complete('The keeper climbs', { maxTokens: 12 }).text();
      return { backend: model.backend, reason: model.fallbackReason, progress, text };
    });
    assert.deepEqual([backend, reason], ['webgpu', undefined]);
    assertSmallDownload(t, app, 'chat_gpu_bg.wasm');
    assertRecited(text);
    assert.deepEqual(
      progress.filter(({ done, total }) => done === total).map(({ stage }) => stage),
      ['compile', 'upload'],
    );

    await page.workers()[0].evaluate(() => {
      let left = 20;
      device.queue.submit = (commands) => {
        if (--left === 0) device.destroy();
        GPUQueue.prototype.submit.call(device.queue, commands);
      };
    });
    const lost = await run(async () => {
      let text = '';
      const read = async () => {
        for await (const piece of model.complete('The keeper climbs')) text += piece;
      };
      const failures = await Promise.all([failure(read()), failure(model.complete('waiting').text())]);
      return { text, failures: [...failures, await failure(model.complete('later').text())] };
    });
    assert.ok(lost.text && STORY.startsWith(lost.text), lost.text);
    for (const why of lost.failures) assert.match(why, /^device: /);
  },
);

browserTest('a panic or a trap rejects every call, and a new load works', async ({ run, page, inWorker }) => {
  // wgpu unwraps what this call throws.
  inWorker(() => {
    GPUDevice.prototype.createBuffer = () => {
      throw new RangeError('planted');
    };
  });
  assert.match(
    await run(() => failure(load(`${host}/models/llama/model.gguf`, { backend: 'webgpu' }))),
    /^internal: .*panicked.*planted/s,
  );

  await run(async () => Object.assign(globalThis, { model: await load(`${host}/models/llama/model.gguf`) }) && 0);
  // The wasm calls this for a seed, and does not catch what it throws.
  await page
    .workers()
    .at(-1)
    .evaluate(() => {
      Math.random = () => {
        throw new WebAssembly.RuntimeError('planted');
      };
    });
  const failures = await run(async () => [
    ...(await Promise.all(['a', 'b'].map((text) => failure(model.complete(text).text())))),
    await failure(model.tokenize('c')),
  ]);
  for (const why of failures) assert.match(why, /^internal: .*planted/);
  assertRecited(await run(() => recite(`${host}/models/bonsai2/ptq1_0.gguf`)));
});

browserTest('a worker or a wasm that is not served is named', async ({ run, app }) => {
  const page = { status: 200, headers: { 'content-type': 'text/html' } };
  for (const [file, fault, why] of [
    ['main.js', { status: 404 }, /^unavailable: the worker's script/],
    ['.wasm', { status: 404 }, /^unavailable: cannot fetch \S*chat_cpu\w*.wasm: HTTP 404; and wgpu was passed over: ./],
    ['.wasm', page, /^unavailable: cannot fetch \S*.wasm: the server sent a web page/],
    ['.wasm', { prelude: 'no wasm' }, /^unavailable: cannot start the wasm \S*.wasm, which needs SIMD/],
  ]) {
    app.faults = ({ path }) => path.endsWith(file) && fault;
    assert.match(await run(() => failure(load(`${host}/models/llama/model.gguf`, { backend: 'auto' }))), why);
  }
});

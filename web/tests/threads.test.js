// The CPU's threads: who gets them, and what becomes of a model when they fail.

import assert from 'node:assert/strict';
import { basename } from 'node:path';
import { browserTest } from './support/browser.js';
import { assertRecited } from './support/fixtures.js';
import { visionCase } from './support/vision.js';

const ISOLATED = { isolated: true };

const wasmFetched = (app) => app.log.splice(0).flatMap(({ path }) => (path.endsWith('.wasm') ? [basename(path)] : []));

const allEnded = (page) =>
  Promise.all(page.workers().map((worker) => new Promise((resolve) => worker.once('close', resolve))));

/** The model stays loaded. */
async function tell(options) {
  globalThis.model = await load(`${host}/models/bonsai2/ptq1_0.gguf`, options);
  const reply = model.complete('The keeper climbs', { maxTokens: 12, logprobs: 2 });
  return { threads: model.threads, text: await reply.text(), logprobs: reply.logprobs };
}

browserTest(
  'an isolated page gets threads, which change no result and end with their model',
  async ({ run, page, app, warnings }) => {
    const three = await run(tell, { threads: 3 });
    assert.equal(three.threads, 3);
    assert.equal(page.workers().length, 3);
    assert.deepEqual(wasmFetched(app), ['chat_cpu_shared_relaxed_bg.wasm']);
    assertRecited(three.text);
    await run(() => model.dispose());

    assert.deepEqual(await run(tell, { threads: 1 }), { ...three, threads: 1 });
    assert.deepEqual(wasmFetched(app), ['chat_cpu_relaxed_bg.wasm']);
    await run(() => model.dispose());

    const [alone, together] = await run(async () => {
      const embed = async (threads) => {
        const embedder = await loadEmbedder(`${host}/fixtures/encoders/bert/hf/`, { threads });
        const { vector } = await embedder.embed('The keeper climbs the stairs');
        embedder.dispose();
        return { threads: embedder.threads, vector: [...vector] };
      };
      return [await embed(1), await embed(2)];
    });
    assert.deepEqual(together, { ...alone, threads: 2 });

    // The threads have started by the time of the upload.
    const aborted = await run(() => {
      const stop = new AbortController();
      const onProgress = ({ stage }) => stage === 'upload' && stop.abort('enough');
      return failure(load(`${host}/models/bonsai2/ptq1_0.gguf`, { threads: 2, onProgress, signal: stop.signal }));
    });
    assert.equal(aborted, 'enough');
    await allEnded(page);
    assert.deepEqual(warnings, []);
  },
  ISOLATED,
);

browserTest(
  'a tower has threads too',
  async ({ run, page }) => {
    const { prompt, images, tokens, text } = visionCase('smolvlm');
    const look = async ({ prompt, images, maxTokens }) => {
      globalThis.model = await load(`${host}/fixtures/vision/smolvlm/hf/`, { threads: 2 });
      const pictures = await Promise.all(images.map((file) => fixture(`vision/smolvlm/${file}`)));
      return model.chat().stream(prompt, { images: pictures, maxTokens, temperature: 0 }).text();
    };
    assert.equal(await run(look, { prompt, images, maxTokens: tokens.length }), text);
    assert.equal(page.workers().length, 4);
    await run(() => model.dispose());
    await allEnded(page);
  },
  ISOLATED,
);

browserTest('a page with no headers has one thread, and a bad number is refused', async ({ run, app, inWorker }) => {
  // A browser without relaxed SIMD.
  inWorker(() => {
    WebAssembly.validate = () => false;
  });
  const { threads, text } = await run(tell, { threads: 4 });
  assert.equal(threads, 1);
  assertRecited(text);
  assert.deepEqual(wasmFetched(app), ['chat_cpu_bg.wasm']);
  for (const threads of [0, -1, 1.5, 1025, '2', Number.NaN, Number.POSITIVE_INFINITY]) {
    const why = await run((threads) => failure(load('a/b', { threads })), threads);
    assert.match(why, /^invalid-input: threads must be a whole number from 1 to 1024, not /);
  }
});

browserTest(
  'a model loads with as many threads as can be had',
  async ({ run, inWorker, warnings }) => {
    const refuseSharing = () => {
      WebAssembly.Memory = new Proxy(WebAssembly.Memory, {
        construct(Memory, [limits]) {
          if (limits.shared) throw new RangeError('planted');
          return new Memory(limits);
        },
      });
    };
    const spoilTwoWorkers = () => {
      Object.defineProperty(navigator, 'hardwareConcurrency', { value: 4 });
      let count = 0;
      globalThis.Worker = new Proxy(Worker, {
        construct(Worker, [url, options]) {
          if (++count === 1) throw new Error('planted');
          return new Worker(count === 2 ? '/absent.js' : url, options);
        },
      });
    };
    for (const { fault, options, expected, warning } of [
      { fault: refuseSharing, options: { threads: 2 }, expected: 1, warning: /the CPU has one thread, .*planted/ },
      { fault: spoilTwoWorkers, options: {}, expected: 2, warning: /the CPU has 2 of 4 threads: planted/ },
    ]) {
      inWorker(fault);
      const { threads, text } = await run(tell, options);
      assert.equal(threads, expected);
      assertRecited(text);
      assert.match(warnings.at(-1), warning);
    }
  },
  ISOLATED,
);

browserTest(
  'a trap in a thread is a crash, and not a hang',
  async ({ run, inWorker }) => {
    // The thread gets a copy of the module in which each f32x4.mul is `unreachable`.
    inWorker(() => {
      let damaged;
      WebAssembly.instantiateStreaming = async (response, imports) => {
        const bytes = new Uint8Array(await response.arrayBuffer());
        const copy = bytes.slice();
        for (let at = 0; at < copy.length; at++) {
          if (copy[at] === 0xfd && copy[at + 1] === 0xe6 && copy[at + 2] === 0x01) copy.set([0x00, 0x01, 0x01], at);
        }
        damaged = await WebAssembly.compile(copy);
        return WebAssembly.instantiate(bytes, imports);
      };
      const post = Worker.prototype.postMessage;
      Worker.prototype.postMessage = function (message) {
        post.call(this, message.module ? { ...message, module: damaged } : message);
      };
    });
    const why = await run(async () => {
      const model = await load(`${host}/models/bonsai2/ptq1_0.gguf`, { threads: 2 });
      // On a busy machine, the first thread may do a whole reply by itself.
      const generate = async () => {
        for (;;) await model.complete('The keeper climbs', { maxTokens: 32 }).text();
      };
      return failure(generate());
    });
    assert.match(why, /^internal: .*a thread failed: unreachable/s);
  },
  ISOLATED,
);

// Each form of the released module for the CPU, against the logits of `transformers`.

import assert from 'node:assert/strict';
import { browserTest } from './support/browser.js';
import { assertMatchesReference, CASES, filesOf } from './support/fixtures.js';
import { logitsOfForm } from './support/forms.js';

const CHUNKS = [23, 1, 3, 4];
/** With three threads, the work seldom divides evenly. */
const THREADS = 3;
/** Between them they have float, quantised and ternary weights, experts, and recurrent layers. */
const VARIED = ['mixed-types', 'bonsai2', 'qwen35-moe'];
const OTHERS = Object.keys(CASES).filter((name) => !VARIED.includes(name));

/** Judges every file of the cases, and gives the logits of each. */
async function judge({ t, page, host }, file, threads, names) {
  const models = names.flatMap((name) => CASES[name].models.map((model) => ({ name, path: `${name}/${model}` })));
  const runs = models.map(({ name, path }) => ({
    urls: filesOf(path).map((file) => `${host.url}/models/${file}`),
    tokens: CASES[name].tokens,
    chunks: CHUNKS,
  }));
  const logits = await logitsOfForm(page, { file, threads, runs });
  for (const [index, { name, path }] of models.entries()) {
    await t.test(`${path} by ${file}`, () => assertMatchesReference(name, logits[index], CHUNKS.length));
  }
  return logits;
}

for (const [instructions, suffix] of Object.entries({ 'relaxed SIMD': '_relaxed', 'plain SIMD': '' })) {
  browserTest(
    `the miniatures are right with ${instructions}, and threads change no bit`,
    async (tools) => {
      const onThreads = await judge(tools, `chat_cpu_shared${suffix}_bg.wasm`, THREADS, [...VARIED, ...OTHERS]);
      const alone = await judge(tools, `chat_cpu${suffix}_bg.wasm`, 1, VARIED);
      assert.deepEqual(onThreads.slice(0, alone.length), alone);
    },
    { isolated: true },
  );
}

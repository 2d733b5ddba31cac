// What a page that chats on the CPU downloads. WebGPU is slow in software, so devices.test.js checks that on its way.

import assert from 'node:assert/strict';
import { browserTest } from './support/browser.js';
import { assertSmallDownload, gzippedSize, MOST_BYTES } from './support/downloads.js';

const PAGES = [
  { name: 'with no headers', isolated: false, threads: 1, module: 'chat_cpu' },
  { name: 'on two threads', isolated: true, threads: 2, module: 'chat_cpu_shared' },
];

async function chat() {
  const model = await load(`${host}/models/qwen3/model.gguf`, { threads: 2 });
  await model.chat().stream('Hi', { maxTokens: 2 }).text();
  return model.threads;
}

for (const { name, isolated, threads, module } of PAGES) {
  browserTest(
    `a page that chats ${name} downloads at most 1.0 MB`,
    async ({ t, run, app }) => {
      assert.equal(await run(chat), threads);
      const scriptBytes = assertSmallDownload(t, app, `${module}_relaxed_bg.wasm`);
      const withoutRelaxedSimd = scriptBytes + gzippedSize(`dist/worker/core/${module}_bg.wasm`);
      assert.ok(withoutRelaxedSimd <= MOST_BYTES, `${withoutRelaxedSimd} bytes without relaxed SIMD`);
    },
    { isolated },
  );
}

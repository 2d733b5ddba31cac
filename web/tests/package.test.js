// The package as it is published.

import assert from 'node:assert/strict';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { browserTest } from './support/browser.js';
import { WEB } from './support/fixtures.js';

/** What a text-only page fetched before the package had embedders and images. */
const MOST_TEXT_ONLY_BYTES = 1_485_073;

browserTest('a page that only chats fetches no more than it always has', async ({ t, run, app, host }) => {
  await run(
    async (name) => (await load(name)).chat().stream('Hi', { maxTokens: 2 }).text(),
    `${host.url}/models/qwen3/model.gguf`,
  );
  const fetched = new Set(app.log.map(({ path }) => path.replace('/dist/', '')));
  const size = (files) => files.reduce((sum, file) => sum + gzipSync(readFileSync(join(WEB, 'dist', file))).length, 0);
  const bytes = size([...fetched]);
  const all = readdirSync(join(WEB, 'dist'), { recursive: true }).filter((file) => /\.(js|wasm)$/.test(file));
  const later = (part) => size(all.filter((file) => file.includes(part) && !fetched.has(file)));
  t.diagnostic(`${bytes} bytes, and later ${later('grammar')} for grammars and ${later('encoders')} for encoders`);
  assert.ok(fetched.has('worker/core/chat_cpu_relaxed_bg.wasm') && bytes <= MOST_TEXT_ONLY_BYTES, `${bytes} bytes`);
});

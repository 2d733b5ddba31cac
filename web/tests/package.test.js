// The package as it is published.

import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { gzipSync } from 'node:zlib';
import { build, createServer, preview } from 'vite';
import { browserTest } from './support/browser.js';
import { scratch, WEB } from './support/fixtures.js';
import { visionCase } from './support/vision.js';
import { ask, makeApp } from './support/vite.js';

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

browserTest(
  'the tarball is typed, and runs in a new Vite app from its own origin alone',
  async ({ t, run, page, context, host }) => {
    const [root, name] = [scratch(t), `${host.url}/models/qwen3/model.gguf`];
    makeApp(root);
    const strictly = ['--noEmit', '--strict', '--target', 'es2022', '--module', 'preserve', 'main.ts'];
    execFileSync(join(WEB, 'node_modules/.bin/tsc'), strictly, { cwd: root, stdio: 'inherit' });
    const sampling = { regex: '[a-z ]{12}' };
    const say = async ([name, sampling]) => (await load(name)).chat().stream('Hi', sampling).text();
    const text = await run(say, [name, sampling]);

    const embedder = `${host.url}/fixtures/encoders/bert/hf/`;
    const vector = await run(async (name) => `${(await (await loadEmbedder(name)).embed('Hi')).vector}`, embedder);

    const loopback = { host: '127.0.0.1', port: 0 };
    const config = { root, logLevel: 'warn', server: loopback, preview: loopback };
    await build(config);
    const origins = new Set();
    context.on('request', (request) => origins.add(new URL(request.url()).origin));
    for (const start of [preview, async () => (await createServer(config)).listen()]) {
      const server = await start(config);
      t.after(() => server.close());
      const [url] = server.resolvedUrls.local;
      origins.clear();
      const reply = await ask(page, url, {
        name,
        message: 'Hi',
        options: { backend: 'cpu' },
        sampling,
      });
      assert.deepEqual(reply, { text, backend: 'cpu' });
      assert.deepEqual(origins, new Set([new URL(url).origin, host.url]));

      // A worker starts the tower's worker, and the page the embedder's.
      const options = { backend: 'cpu', context: 256 };
      const seer = visionCase('smolvlm');
      const folder = `${host.url}/fixtures/vision/smolvlm`;
      const pictures = seer.images.map((file) => `${folder}/${file}`);
      const greedily = { maxTokens: seer.tokens.length, temperature: 0 };
      const seen = await ask(page, url, {
        name: `${folder}/hf/`,
        message: seer.prompt,
        options,
        sampling: greedily,
        pictures,
      });
      assert.equal(seen.text, seer.text);
      const embedded = await ask(page, url, { embedder, message: 'Hi', options: { backend: 'cpu' } });
      assert.equal(embedded.text, vector);
    }
  },
);

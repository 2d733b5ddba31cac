// The package as it is published.

import assert from 'node:assert/strict';
import { execFileSync } from 'node:child_process';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { test } from 'node:test';
import { gzipSync } from 'node:zlib';
import { build, createServer, preview } from 'vite';
import { browserTest } from './support/browser.js';
import { scratch, WEB } from './support/fixtures.js';
import { ask, makeApp } from './support/vite.js';

test('the wasm and the JavaScript take at most 1.5 MB gzipped, without the module that grammars fetch', (t) => {
  const files = readdirSync(join(WEB, 'dist'), { recursive: true }).filter((file) => /\.(js|wasm)$/.test(file));
  const size = (files) => files.reduce((sum, file) => sum + gzipSync(readFileSync(join(WEB, 'dist', file))).length, 0);
  const optional = files.filter((file) => file.endsWith('grammar_bg.wasm'));
  const bytes = size(files) - size(optional);
  t.diagnostic(`${bytes} bytes, and ${size(optional)} for grammars`);
  assert.ok(files.some((file) => file.endsWith('core_bg.wasm')) && bytes <= 1_500_000, `${bytes} bytes`);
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
    }
  },
);

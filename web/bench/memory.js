// node web/bench/memory.js MODEL.gguf [webgpu|cpu]
//
// The wasm memory that loading a model takes. It never shrinks, so its size afterwards is its peak.

import { statSync } from 'node:fs';
import { join } from 'node:path';
import { chromium } from 'playwright-core';
import { launchOptions } from '../tests/support/browser.js';
import { WEB } from '../tests/support/fixtures.js';
import { Server } from '../tests/support/server.js';

/** It runs first in the worker. */
function keepMemory() {
  const instantiate = WebAssembly.instantiateStreaming;
  WebAssembly.instantiateStreaming = async (...given) => {
    const started = await instantiate(...given);
    globalThis.wasmMemory = started.instance.exports.memory;
    return started;
  };
}

const [path, backend = 'webgpu'] = process.argv.slice(2);
const server = await Server.start({ '/dist/': join(WEB, 'dist') });
server.faults = ({ path }) => path.endsWith('/worker/main.js') && { prelude: `(${keepMemory})();` };
const browser = await chromium.launch(launchOptions());
const page = await browser.newPage();
await page.goto(server.url);
await page.setInputFiles('input', path);
await page.evaluate(async (backend) => {
  const { load } = await import('/dist/index.js');
  globalThis.model = await load(document.querySelector('input').files, { backend });
}, backend);
const bytes = await page.workers()[0].evaluate(() => wasmMemory.buffer.byteLength);
console.log(`${(bytes / 1e6).toFixed(1)} MB of wasm memory for a file of ${(statSync(path).size / 1e6).toFixed(1)} MB`);
await browser.close();
server.close();

// Headless Chromium, with a page on which the package is `tokmill`.

import { existsSync } from 'node:fs';
import { delimiter, join } from 'node:path';
import { after, test } from 'node:test';
import { chromium } from 'playwright-core';
import { FIXTURES, MODELS, WEB } from './fixtures.js';
import { Server, STALL_NOTICE } from './server.js';

export function launchOptions() {
  const names = ['chromium', 'chromium-browser', 'google-chrome'];
  const onPath = process.env.PATH.split(delimiter).flatMap((folder) => names.map((name) => join(folder, name)));
  const executablePath = process.env.CHROMIUM ?? onPath.find(existsSync);
  if (!executablePath) throw new Error('no Chromium was found: install it, or set CHROMIUM to its path');
  const quiet = ['--disable-background-networking', '--disable-component-update', '--disable-sync', '--disable-quic'];
  // The first flag gives WebGPU in software where there is no GPU.
  return { executablePath, args: ['--enable-unsafe-webgpu', ...quiet] };
}

/** The headers that let a page share memory. */
export const ISOLATION = {
  'cross-origin-opener-policy': 'same-origin',
  'cross-origin-embedder-policy': 'require-corp',
};

let browser;

/**
 * A test with storage of its own. `app` serves the page, and `host`, another origin, the fixtures and a hub.
 * `inWorker(code)` runs code first in each later worker of the package. An `isolated` page can have threads.
 */
export function browserTest(name, body, { skip, isolated } = {}) {
  if (browser === undefined) {
    browser = chromium.launch(launchOptions());
    after(async () => (await browser).close());
  }
  test(name, { timeout: 600_000, skip }, async (t) => {
    const app = await Server.start({
      '/dist/': join(WEB, 'dist'),
      '/demo/': join(WEB, 'demo/dist'),
      '/fixtures/': FIXTURES,
    });
    if (isolated) Object.assign(app.headers, ISOLATION);
    const host = await Server.start({ '/models/': MODELS, '/fixtures/': FIXTURES });
    const context = await (await browser).newContext();
    const [page, warnings, errors] = [await context.newPage(), [], []];
    t.after(() => Promise.all([context.close(), app.close(), host.close()]));
    page.on('console', (message) => {
      if (message.type() === 'warning' && !STALL_NOTICE.test(message.text())) warnings.push(message.text());
    });
    page.on('pageerror', (error) => errors.push(error));
    await context.addInitScript(helpers, host.url);
    const visit = async (target = page) => {
      await target.goto(app.url);
      await target.evaluate(async () => Object.assign(globalThis, { tokmill: await import('/dist/index.js') }) && 0);
    };
    const inWorker = (code) => {
      app.faults = ({ path }) => /worker\/.*main\.js$/.test(path) && { prelude: `(${code})();` };
    };
    await visit();
    await body({ t, page, context, app, host, visit, inWorker, warnings, run: page.evaluate.bind(page) });
    if (errors.length > 0) throw errors[0];
  });
}

/** Globals of the page. */
export function helpers(host) {
  const options = { hubUrl: host, backend: 'cpu', context: 256 };
  Object.assign(globalThis, {
    host,
    load: (source, more) => tokmill.load(source, { ...options, ...more }),
    loadEmbedder: (source, more) => tokmill.loadEmbedder(source, { ...options, context: undefined, ...more }),
    loadReranker: (source, more) => tokmill.loadReranker(source, { ...options, context: undefined, ...more }),
    fixture: async (path) => (await fetch(`/fixtures/${path}`)).blob(),
    check: (source, more) => tokmill.check(source, { ...options, ...more }),
    /** Loads a model, and gives the start of what it makes of the story's first words. */
    async recite(source, more) {
      const model = await load(source, more);
      return model
        .complete('The keeper climbs', { maxTokens: 12 })
        .text()
        .finally(() => model.dispose());
    },
    /** What a promise rejects with, as text. */
    failure: (promise) =>
      promise.then(
        () => 'no failure',
        (error) => (error instanceof tokmill.TokmillError ? `${error.code}: ${error.message}` : String(error)),
      ),
  });
}

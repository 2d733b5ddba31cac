// The package and the chat page in Firefox, on the CPU. The tests share one browser, which is slow to start.

import assert from 'node:assert/strict';
import { basename, join } from 'node:path';
import { after, before, describe, test } from 'node:test';
import { helpers, ISOLATION } from './support/browser.js';
import { FIREFOX, launchFirefox, withoutDriver } from './support/firefox.js';
import { assertMatchesReference, assertRecited, CASES, FIXTURES, MODELS, WEB } from './support/fixtures.js';
import { logitsOfForm } from './support/forms.js';
import { Server } from './support/server.js';
import { assertSeen, look, visionCase } from './support/vision.js';

/** Integer, ternary and float weights. */
const MINIATURES = { 'mixed-types': 'model.gguf', bonsai2: 'ptq1_0.gguf', llama: 'model.gguf' };
const CHUNKS = [23, 1];

const skip = !FIREFOX && 'no Firefox was found: install firefox-esr, or set FIREFOX to its path';

describe('Firefox', { skip, timeout: 600_000 }, () => {
  let browser;
  let page;
  before(async () => {
    browser = await launchFirefox();
    [page] = await browser.pages();
    page.setDefaultTimeout(0);
    page.setDefaultNavigationTimeout(0);
  });
  after(() => browser?.process().kill());

  const run = (...call) => page.evaluate(...call);

  /** Opens a page with these headers, on a new origin and so with storage of its own. */
  async function visit(t, headers) {
    const shared = { '/dist/': join(WEB, 'dist'), '/fixtures/': FIXTURES };
    const app = await Server.start({ ...shared, '/demo/': join(WEB, 'demo/dist') });
    const host = await Server.start({ ...shared, '/models/': MODELS });
    t.after(() => [app, host].map((server) => server.close()));
    Object.assign(app.headers, headers);
    host.repos['acme/story'] = join(MODELS, 'bonsai2');
    host.repos['acme/tiny'] = join(MODELS, 'qwen3/hf');
    await page.goto(app.url);
    await run(helpers, host.url);
    // The driver would serialise the module.
    await run(async () => Object.assign(globalThis, { tokmill: await import('/dist/index.js') }) && 0);
    return { app, host };
  }

  const wasmFetched = ({ log }) => log.flatMap(({ path }) => (path.endsWith('.wasm') ? [basename(path)] : []));

  async function assertLogits(host, file, threads) {
    const names = Object.keys(MINIATURES);
    const runs = names.map((name) => ({
      urls: [`${host.url}/models/${name}/${MINIATURES[name]}`],
      tokens: CASES[name].tokens,
      chunks: CHUNKS,
    }));
    const logits = await logitsOfForm(page, { file, threads, runs });
    for (const [index, name] of names.entries()) assertMatchesReference(name, logits[index], CHUNKS.length);
  }

  /** Runs in the page, and leaves the model there. */
  async function tell(source, options) {
    globalThis.model = await load(source, options);
    const text = await model.complete('The keeper climbs', { maxTokens: 12 }).text();
    return { text, backend: model.backend, threads: model.threads };
  }

  test('a page with no headers has one thread, aborts, and loads from its cache offline', async (t) => {
    // Offline, the package comes from the browser's HTTP cache.
    const { app, host } = await visit(t, { 'cache-control': 'max-age=3600' });
    const name = 'acme/story:PTQ1_0';
    const { text, ...placed } = await run(tell, name, { backend: 'auto', threads: 2 });
    assertRecited(text);
    assert.deepEqual(placed, { backend: 'cpu', threads: 1 });
    assert.deepEqual(wasmFetched(app), ['chat_cpu_relaxed_bg.wasm']);

    const { why, next } = await run(async () => {
      const stop = new AbortController();
      const read = async () => {
        for await (const _ of model.complete('The keeper climbs', { signal: stop.signal })) stop.abort();
      };
      const why = await failure(read());
      return { why, next: await model.complete('The keeper climbs', { maxTokens: 12 }).text() };
    });
    assert.match(why, /^AbortError/);
    assert.equal(next, text);
    await run(() => model.dispose());
    await assertLogits(host, 'chat_cpu_bg.wasm', 1);

    const cached = await run(async () =>
      (await tokmill.listCached()).map(({ name, complete }) => ({ name, complete })),
    );
    assert.deepEqual(cached, [{ name, complete: true }]);
    host.close();
    app.close();
    assert.equal(await run((name) => recite(name), name), text);
  });

  test('the chat page gives its first reply', async (t) => {
    const { app, host } = await visit(t, {});
    const text = await run(async () => (await load('acme/tiny')).chat().stream('Hi', { maxTokens: 6 }).text());
    const showTab = async (name) => {
      if (!(await (await page.$('#panel')).isVisible())) await page.click('#toggle');
      await page.click(`#${name}-tab`);
    };
    await page.setViewport({ width: 1280, height: 800 });
    await page.goto(`${app.url}/demo/index.html?hub=${host.url}`);
    await page.waitForSelector('#message', { visible: true });
    await showTab('settings');
    await page.type('#maxTokens', '6');
    await showTab('models');
    await page.type('#name', 'acme/tiny\n');
    await page.waitForFunction(() => document.querySelector('#status').textContent.includes('tiny on '));
    await page.type('#message', 'Hi\n');
    await page.waitForSelector('.assistant');
    await page.waitForSelector('#stop', { hidden: true });
    const letters = (text) => text.replace(/[^\p{L}]/gu, '');
    assert.ok(letters(text));
    assert.equal(letters(await page.$eval('.assistant', (reply) => reply.textContent)), letters(text));
  });

  // It comes last, since the driver does not come back.
  test('an isolated page has threads, a grammar, an embedder and images', async (t) => {
    const { app, host } = await visit(t, ISOLATION);
    page = await withoutDriver(t, browser, page);
    const { text, threads } = await run(tell, `${host.url}/models/bonsai2/ptq1_0.gguf`, { threads: 2 });
    assertRecited(text);
    assert.equal(threads, 2);
    assert.deepEqual(wasmFetched(app), ['chat_cpu_shared_relaxed_bg.wasm']);
    assert.match(await run(() => model.complete('a', { regex: '(é中){3}\\d' }).text()), /^(é中){3}\d$/);
    await run(() => model.dispose());
    await assertLogits(host, 'chat_cpu_shared_relaxed_bg.wasm', 2);

    const embedded = await run(async () => {
      const { texts, vectors } = JSON.parse(await (await fixture('encoders/bert/case.json')).text());
      const embedder = await loadEmbedder(`${host}/fixtures/encoders/bert/hf/`, { threads: 2 });
      const { vector } = await embedder.embed(texts[0]);
      embedder.dispose();
      const distance = Math.hypot(...vectors[0].map((value, index) => value - vector[index]));
      return { threads: embedder.threads, error: distance / Math.hypot(...vectors[0]) };
    });
    assert.ok(embedded.threads === 2 && embedded.error < 0.01, JSON.stringify(embedded));

    // This model's workers come from another origin, as from a CDN.
    const seer = visionCase('smolvlm');
    const options = { threads: 2, workerUrl: `${host.url}/dist/worker/main.js` };
    assertSeen(await run(look, [seer, `${host.url}/fixtures/vision/smolvlm/hf/`, options]), seer);
  });
});

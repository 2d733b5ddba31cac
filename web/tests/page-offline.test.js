// The chat page's service worker.

import assert from 'node:assert/strict';
import { appendFileSync, cpSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { seal } from '../demo/build/seal.js';
import { pageTest } from './support/chat-page.js';
import { scratch, WEB } from './support/fixtures.js';

const POLL_MS = 200;

async function offlineTest({ t, run, page, context, app, host, chat, openTab }) {
  const site = scratch(t);
  cpSync(join(WEB, 'demo/dist'), site, { recursive: true });
  app.folders['/demo/'] = site;
  // The HTTP cache must not be what opens the page.
  app.headers = { 'cache-control': 'no-store' };
  const setOffline = (isOffline) => {
    for (const server of [app, host]) server.faults = () => isOffline && { status: 503 };
    return context.setOffline(isOffline);
  };
  const fetchedModules = () => app.log.map(({ path }) => path).filter((path) => path.endsWith('.wasm'));
  const cachedUrls = () =>
    run(async () => {
      const keys = await Promise.all((await caches.keys()).map(async (name) => (await caches.open(name)).keys()));
      return keys.flat().map(({ url }) => url);
    });
  const assertAnswers = async (question) => {
    await chat.unscript();
    await chat.send(question);
    await page.locator('.turn', { hasText: question }).getByText('Cut off').waitFor();
  };

  await t.test('after one visit a cached model answers offline, and only its module was fetched', async () => {
    await chat.open();
    await page.waitForFunction(() => navigator.serviceWorker.controller);
    await chat.set('maxTokens', '3');
    await chat.load();
    assert.equal(fetchedModules().length, 1);
    assert.ok((await cachedUrls()).every((url) => url.startsWith(`${app.url}/demo/`)));
    await setOffline(true);
    await chat.reload();
    await assertAnswers('Offline');
    await setOffline(false);
  });

  await t.test('a host with no headers gets threads, which then work offline too', async () => {
    await chat.showTab('Models');
    await page.fill('#threads', '2');
    await chat.reload();
    await chat.loaded('tiny');
    assert.match(await page.textContent('#status'), /on the CPU, 2 threads$/);
    // The page tells the worker of its load a moment later.
    while (!(await cachedUrls()).some((url) => url.endsWith('ran-isolated'))) await page.waitForTimeout(POLL_MS);
    await setOffline(true);
    await chat.reload();
    await assertAnswers('Isolated');
    assert.match(await page.textContent('#status'), /2 threads$/);
    await setOffline(false);
  });

  await t.test('a new deployment replaces the old one whole, once no other tab uses that', async () => {
    await run(async () =>
      (await caches.open('tokmill/kernels-v1')).put('https://tokmill.invalid/kept', new Response()),
    );
    const used = fetchedModules();
    const modules = readdirSync(site, { recursive: true }).filter((path) => path.endsWith('.wasm'));
    const unused = modules.find((path) => !used.includes(`/demo/${path}`));
    const other = await openTab();
    appendFileSync(join(site, unused), 'new');
    appendFileSync(join(site, 'main.js'), 'globalThis.isNew = true;');
    seal(site);
    assert.equal(
      await run(
        (path) =>
          fetch(path).then(
            () => 'served',
            () => 'refused',
          ),
        unused,
      ),
      'refused',
    );
    await chat.box.fill('A draft');
    await chat.notice('A new version').getByRole('button', { name: 'Reload' }).click();
    await chat.notice('Close the other tabs').waitFor();
    await other.page.close();
    await setOffline(true);
    // The browser may list the closed tab a moment longer.
    await run(
      (ms) => void setInterval(() => document.querySelector('.notice.error > div > button')?.click(), ms),
      POLL_MS,
    );
    await page.waitForFunction(() => globalThis.isNew);
    await chat.boxHolds('A draft');
    await assertAnswers('Updated');
    assert.equal((await run(() => caches.keys())).length, 2);
    assert.ok((await cachedUrls()).includes('https://tokmill.invalid/kept'));
  });
}

pageTest('the page works offline, and never mixes two deployments', offlineTest, { hasServiceWorker: true });

// The option `workerUrl`, and what a page is told when its worker's script does not load.

import assert from 'node:assert/strict';
import { join } from 'node:path';
import { browserTest, ISOLATION } from './support/browser.js';
import { assertRecited, WEB } from './support/fixtures.js';
import { assertSeen, look, visionCase } from './support/vision.js';

browserTest('workerUrl names the script, here or on a CDN, and failures say what to do', async (setting) => {
  const { run, visit, app, host } = setting;
  const storyteller = `${host.url}/models/bonsai2/ptq1_0.gguf`;
  const refusal = (workerUrl) =>
    run(([name, workerUrl]) => failure(load(name, { workerUrl })), [storyteller, workerUrl]);

  app.folders['/copy/'] = join(WEB, 'dist');
  app.faults = ({ path }) => path.startsWith('/dist/worker/') && { status: 404 };
  assert.match(await refusal(), /^unavailable: the worker's script did not load.*set the option workerUrl/);
  assert.match(await refusal(null), /^unavailable: the worker's script did not load.*set the option workerUrl/);
  assert.match(await refusal('/missing.js'), /^unavailable: .*check that http:.*\/missing.js is main.js/);
  assert.match(await refusal(`${host.url}/missing.js`), /^unavailable: .*must allow CORS/);
  assert.match(await refusal('http://'), /^invalid-input: http:\/\/ is not a URL/);
  assertRecited(await run((name) => recite(name, { workerUrl: 'copy/worker/main.js' }), storyteller));

  Object.assign(app.headers, ISOLATION);
  await visit();
  delete app.headers['cross-origin-embedder-policy'];
  assert.match(await refusal('/copy/worker/main.js'), /^unavailable: .*needs a Cross-Origin-Embedder-Policy header/);

  host.folders['/cdn/'] = join(WEB, 'dist');
  await run(async () => Object.assign(globalThis, { tokmill: await import(`${host}/cdn/index.js`) }) && 0);
  assert.match(await refusal(), /^unavailable: .*set the option workerUrl/);
  // The model's worker starts further ones, for its threads and its vision tower.
  const seer = visionCase('smolvlm');
  const options = { threads: 2, workerUrl: `${host.url}/cdn/worker/main.js` };
  assertSeen(await run(look, [seer, `${host.url}/fixtures/vision/smolvlm/hf/`, options]), seer);
});

// What the first release left in a browser's storage. tests/fixtures/README.md says how it was recorded.

import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { browserTest } from './support/browser.js';
import { assertRecited, FIXTURES, MODELS } from './support/fixtures.js';

const STORED = JSON.parse(readFileSync(join(FIXTURES, 'saved/browser-cache-v1.json')));
const STORYTELLERS = [
  { name: 'acme/gguf' },
  { name: 'acme/gguf', hubUrl: 'https://mirror.invalid' },
  { name: 'acme/quants:PTQ1_0' },
  { name: 'https://files.invalid/models/bonsai2/ptq1_0.gguf' },
  { name: 'https://huggingface.co/acme/gguf/resolve/main/ptq1_0.gguf' },
];
const FOLDERS = [{ name: 'acme/folder' }, { name: 'https://files.invalid/models/qwen3/hf/' }];

async function restore(stored) {
  for (const [path, { text, model }] of Object.entries(stored)) {
    const steps = path.split('/');
    const name = steps.pop();
    let folder = await navigator.storage.getDirectory();
    for (const step of steps) folder = await folder.getDirectoryHandle(step, { create: true });
    const file = await (await folder.getFileHandle(name, { create: true })).createWritable();
    await file.write(text ?? (await fixture(`models/${model}`)));
    await file.close();
  }
}

const recitation = ({ name, hubUrl }) => recite(name, { hubUrl });
const labelOf = ({ name, hubUrl = '', complete = true }) => `${name} ${hubUrl} ${complete}`;

browserTest('models that the first release cached are listed, and load offline', async ({ run, host, inWorker }) => {
  await run(restore, STORED);
  const listed = await run(() => tokmill.listCached());
  assert.deepEqual(listed.map(labelOf).sort(), [...STORYTELLERS, ...FOLDERS].map(labelOf).sort());

  // Online, the mock stands in for the hub, and the cached files are found to be current.
  inWorker(`() => {
    const send = fetch;
    self.fetch = (url, options) => send(String(url).replace(/^https:..[^/]+/, '${host.url}'), options);
  }`);
  host.repos['acme/quants'] = join(MODELS, 'bonsai2');
  assertRecited(await run(recitation, { name: 'acme/quants:PTQ1_0' }));
  assert.deepEqual(host.log, []);
  const expected = await run(() => recite(`${host}/models/qwen3/hf/`, { cache: false }));
  assert.ok(expected);

  host.close();
  for (const model of STORYTELLERS) assertRecited(await run(recitation, model));
  for (const model of FOLDERS) assert.equal(await run(recitation, model), expected);
});

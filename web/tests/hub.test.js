// Names on the hub, the choice among a repository's files, and what is refused before a download.

import assert from 'node:assert/strict';
import { appendFileSync, copyFileSync, cpSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { browserTest } from './support/browser.js';
import { assertRecited, MODELS, STORYTELLER, scratch } from './support/fixtures.js';
import { split } from './support/gguf.js';
import { commitOf } from './support/server.js';

const MOST_HEADER_BYTES = 2 ** 20;
const recitation = (name) => recite(name);
const refusal = (name) => failure(load(name));

/** A new folder with a copy of the storyteller under each of `names`. */
function storytellers(t, ...names) {
  const folder = scratch(t);
  for (const name of names) copyFileSync(STORYTELLER, join(folder, name));
  return folder;
}

function replaceIn(file, old, replacement) {
  writeFileSync(file, readFileSync(file, 'latin1').replaceAll(old, replacement), 'latin1');
}

const filesAskedFor = (host) => [...new Set(host.log.map(({ path }) => path.split('/').at(-1)))];

browserTest('a name may have a revision, or be an address on the hub', async ({ t, run, host }) => {
  host.repos['acme/tiny'] = scratch(t);
  host.repos['acme/tiny@refs/pr/1'] = storytellers(t, 'tiny-A.gguf', 'tiny B.gguf');
  const names = [
    'hf.co/acme/tiny@refs/pr/1:A',
    `acme/tiny:A@${commitOf('acme/tiny@refs/pr/1')}`,
    'https://huggingface.co/acme/tiny/blob/refs%2Fpr%2F1/tiny%20B.gguf',
  ];
  for (const name of names) assertRecited(await run(recitation, name));
  assert.deepEqual(filesAskedFor(host), ['tiny-A.gguf', 'tiny B.gguf']);
});

browserTest('heads and split copies are not taken for the model', async ({ t, run, host }) => {
  const folder = storytellers(t, 'tiny.gguf', 'mtp-tiny.gguf', 'mmproj-F16.gguf', 'tiny-DFlash.gguf');
  split(STORYTELLER, folder, 'tiny', 2);
  host.repos['acme/tiny'] = folder;
  assertRecited(await run(recitation, 'acme/tiny'));
  assert.deepEqual(filesAskedFor(host), ['tiny.gguf']);

  assertRecited(await run(() => recite('acme/tiny', { draftModel: 'acme/tiny' })));
  assert.deepEqual(filesAskedFor(host), ['tiny.gguf', 'mtp-tiny.gguf']);
  const cached = await run(async () => (await tokmill.listCached()).map(({ name }) => name));
  assert.deepEqual(cached, ['acme/tiny', 'acme/tiny#draft']);
});

browserTest('a head that is stored under its plain name is not fetched again', async ({ t, run, host }) => {
  host.repos['acme/tiny'] = storytellers(t, 'tiny.gguf');
  host.repos['acme/head'] = storytellers(t, 'head.gguf');
  assertRecited(await run(recitation, 'acme/head'));
  assertRecited(await run(() => recite('acme/tiny', { draftModel: 'acme/head' })));
  const cached = await run(async () => (await tokmill.listCached()).map(({ name }) => name));
  assert.deepEqual(cached, ['acme/head', 'acme/tiny']);
});

browserTest('a model that cannot run is refused before its weights', async ({ t, run, host }) => {
  const gguf = storytellers(t, 'tiny.gguf');
  replaceIn(join(gguf, 'tiny.gguf'), 'qwen35', 'stone5');
  appendFileSync(join(gguf, 'tiny.gguf'), Buffer.alloc(4 * MOST_HEADER_BYTES));
  const folder = scratch(t);
  cpSync(join(MODELS, 'qwen3/hf'), folder, { recursive: true });
  replaceIn(join(folder, 'tokenizer.json'), '"Split"', '"Slice"');
  Object.assign(host.repos, { 'acme/gguf': gguf, 'acme/folder': folder });

  assert.match(await run(refusal, 'acme/gguf'), /^unsupported: .*stone5/);
  assert.match(await run(refusal, 'acme/folder'), /^unsupported: .*Slice/);
  rmSync(join(folder, 'tokenizer.json'));
  const verdict = await run(() => check('acme/folder').then(({ error }) => `${error.code}: ${error.message}`));
  assert.match(verdict, /^unsupported: .*no tokenizer.json/);
  for (const { range } of host.log.filter(({ path }) => /\.(gguf|safetensors)$/.test(path))) {
    assert.ok(Number(range.match(/-(\d+)$/)?.[1]) < MOST_HEADER_BYTES, range);
  }
  assert.deepEqual(await run(() => tokmill.listCached()), []);
});

browserTest('the tokenizer that was checked is not fetched again', async ({ run, host }) => {
  host.repos['acme/tiny'] = join(MODELS, 'qwen3/hf');
  assert.ok(await run(recitation, 'acme/tiny'));
  assert.equal(host.log.filter(({ path }) => path.endsWith('/tokenizer.json')).length, 1);
});

browserTest('a revision that cannot run does not replace the cached one', async ({ t, run, host, warnings }) => {
  host.repos['acme/tiny'] = storytellers(t, 'tiny.gguf');
  await run(recitation, 'acme/tiny');
  replaceIn(join(host.repos['acme/tiny'], 'tiny.gguf'), 'qwen35', 'stone5');
  assertRecited(await run(recitation, 'acme/tiny'));
  assert.match(warnings.join(), /could not be brought up to date: .*stone5/);
  assert.ok(await run(async () => (await check('acme/tiny')).runs));
  host.close();
  assertRecited(await run(recitation, 'acme/tiny'));
});

browserTest('a public repository loads without a rejected token', async ({ t, run, host, warnings }) => {
  host.repos['acme/tiny'] = storytellers(t, 'tiny.gguf');
  host.rejected = 'Bearer expired';
  assertRecited(await run(() => recite('acme/tiny', { hubToken: 'expired' })));
  assert.equal(warnings.filter((warning) => warning.includes('rejected hubToken')).length, 1);
  const secret = await run(() => failure(load('acme/secret', { hubToken: 'expired' })));
  assert.match(secret, /^not-found: .*your token \(hubToken\) is valid/);
});

browserTest('a rate limit is waited out, unless that takes too long', async ({ t, run, host, inWorker, warnings }) => {
  host.repos['acme/tiny'] = storytellers(t, 'tiny.gguf');
  const limited = (seconds) => ({
    status: 429,
    headers: { ratelimit: `"api";r=9;t=9000, "resolvers";r=0;t=${seconds}` },
  });
  host.faults = () => limited(9999);
  assert.match(await run(refusal, 'acme/tiny'), /^download: .*HTTP 429, for the next 10000 s/);
  assert.equal(host.log.length, 1);

  // Only the pause that the header asks for is cut short, and it is reported.
  inWorker(() => {
    const wait = setTimeout;
    self.setTimeout = (then, ms, ...rest) => {
      if (ms === 201_000) console.warn('the pause was as asked');
      return wait(then, ms === 201_000 ? 0 : ms, ...rest);
    };
  });
  host.faults = () => host.log.length === 2 && limited(200);
  assertRecited(await run(recitation, 'acme/tiny'));
  assert.match(warnings.join(), /for the next 201 s/);
  assert.ok(warnings.includes('the pause was as asked'));
});

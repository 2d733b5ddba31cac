// The ways to name a model, and what is known of it before a download.

import assert from 'node:assert/strict';
import { copyFileSync, cpSync, readFileSync, renameSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { browserTest } from './support/browser.js';
import { assertRecited, filesOf, MODELS, STORYTELLER, scratch } from './support/fixtures.js';
import { moveTensors, split } from './support/gguf.js';

const PAST_4_GIB = 5 * 2 ** 30;

browserTest('a split GGUF loads from the hub, a URL, Files and Blobs', async ({ t, run, page, host }) => {
  const folder = scratch(t);
  await page.setInputFiles('input', split(STORYTELLER, folder, 'tiny-PTQ1_0', 3).reverse());
  copyFileSync(join(MODELS, 'llama/model.gguf'), join(folder, 'tiny-F16.gguf'));
  [host.repos['acme/tiny'], host.folders['/split/']] = [folder, folder];
  const { texts, ambiguous, short } = await run(async () => {
    const { files } = document.querySelector('input');
    const blobs = [...files].reverse().map((file) => file.slice());
    const sources = ['acme/tiny:PTQ1_0', new URL(`${host}/split/tiny-PTQ1_0-00002-of-00003.gguf`), files, blobs];
    return {
      texts: await Promise.all(sources.map((source) => recite(source))),
      ambiguous: await failure(load('acme/tiny')),
      short: await failure(load([...files].slice(1))),
    };
  });
  texts.forEach(assertRecited);
  assert.match(ambiguous, /^invalid-input: .*F16, PTQ1_0/);
  assert.match(short, /^not-found: tiny-PTQ1_0-00003-of-00003.gguf is missing/);
});

browserTest(
  'safetensors load from the hub, a URL and Files, and only the hub gets the token',
  async ({ run, page, host }) => {
    host.repos['acme/tiny'] = join(MODELS, 'qwen3/hf');
    await page.setInputFiles(
      'input',
      filesOf('qwen3/hf').map((path) => join(MODELS, path)),
    );
    const texts = await run(() => {
      const urls = ['hf/', 'hf/model.safetensors', 'model.gguf'].map((path) => `${host}/models/qwen3/${path}`);
      const sources = ['acme/tiny', document.querySelector('input').files, ...urls];
      return Promise.all(sources.map((source) => recite(source, { hubToken: 'secret' })));
    });
    assert.ok(texts[0] && texts.every((text) => text === texts[0]), texts.join('\n'));
    for (const { path, authorization } of host.log)
      assert.equal(authorization, path.startsWith('/acme') ? 'Bearer secret' : undefined);
  },
);

browserTest('an index names the shards of a safetensors model', async ({ t, run, host }) => {
  const folder = scratch(t);
  cpSync(join(MODELS, 'qwen3/hf'), folder, { recursive: true });
  renameSync(join(folder, 'model.safetensors'), join(folder, 'part.safetensors'));
  writeFileSync(join(folder, 'stray.safetensors'), 'no part of the model');
  writeFileSync(join(folder, 'model.safetensors.index.json'), '{ "weight_map": { "any": "part.safetensors" } }');
  [host.repos['acme/tiny'], host.folders['/sharded/']] = [folder, folder];
  const [whole, ...sharded] = await run(() =>
    Promise.all([`${host}/models/qwen3/hf/`, 'acme/tiny', `${host}/sharded/`].map((source) => recite(source))),
  );
  assert.deepEqual(sharded, [whole, whole]);
});

browserTest('a URL may be relative, or that of a Blob', async ({ run, app }) => {
  app.folders['/models/'] = join(MODELS, 'bonsai2');
  assertRecited(await run(() => recite('models/ptq1_0.gguf')));
  assertRecited(await run(async () => recite(URL.createObjectURL(await (await fetch('models/ptq1_0.gguf')).blob()))));
});

browserTest('tensors past 4 GiB load from a sparse file, and from a server', async ({ t, run, page, host }) => {
  host.folders['/sparse/'] = scratch(t);
  await page.setInputFiles('input', moveTensors(STORYTELLER, join(host.folders['/sparse/'], 'far.gguf'), PAST_4_GIB));
  assertRecited(await run(() => recite(document.querySelector('input').files[0])));
  assertRecited(await run(() => recite(`${host}/sparse/far.gguf`, { cache: false })));
});

browserTest('check reads only the header, and says what a model needs', async ({ t, run, host }) => {
  host.folders['/sparse/'] = scratch(t);
  const { size } = statSync(
    moveTensors(join(MODELS, 'llama/model.gguf'), join(host.folders['/sparse/'], 'far.gguf'), PAST_4_GIB),
  );
  const config = JSON.parse(readFileSync(join(MODELS, 'llama/hf/config.json')));
  const headWidth = Math.ceil((config.head_dim ?? config.hidden_size / config.num_attention_heads) / 32) * 32;
  for (const faults of [{}, { noRange: true }]) {
    // Whatever waits for a byte past the first 2 MiB fails.
    host.faults = () => ({ ...faults, cutAt: 2 << 20 });
    const { runs, backend, needs } = await run(() => check(`${host}/sparse/far.gguf`));
    assert.deepEqual([runs, backend, needs.downloadBytes, needs.context], [true, 'cpu', size, 256]);
    assert.equal(needs.stateBytes, 256 * config.num_hidden_layers * config.num_key_value_heads * headWidth * 4);
    assert.ok(needs.weightBytes > 0.9 * (size - PAST_4_GIB) && needs.weightBytes < 2 * (size - PAST_4_GIB));
  }
  assert.deepEqual(await run(() => tokmill.listCached()), []);

  const refusals = await run(async () => {
    const options = { context: 2 ** 24, backend: 'auto' };
    const { runs, error, needs } = await check(`${host}/sparse/far.gguf`, options);
    return [runs, error.code, needs.stateBytes >= 2 ** 32, await failure(load(`${host}/sparse/far.gguf`, options))];
  });
  assert.deepEqual(refusals.slice(0, 3), [false, 'out-of-memory', true]);
  assert.match(refusals[3], /^out-of-memory: .*a context of 16777216 tokens.*wgpu was passed over/);
});

browserTest('check refuses an unknown architecture, and takes every miniature', async ({ t, run, host }) => {
  host.folders['/odd/'] = scratch(t);
  writeFileSync(
    join(host.folders['/odd/'], 'a.gguf'),
    readFileSync(join(MODELS, 'llama/model.gguf'), 'latin1').replaceAll('llama', 'alpac'),
    'latin1',
  );
  const paths = ['qwen38-flash-next/hf/', 'qwen38-flash-next/model.gguf', 'gemma3/hf/', 'bonsai2/ptq1_0.gguf'];
  const { odd, verdicts, missing } = await run(async (paths) => {
    const { runs, error } = await check(`${host}/odd/a.gguf`);
    const verdicts = await Promise.all(paths.map((path) => check(`${host}/models/${path}`)));
    return { odd: `${runs} ${error.code} ${error.message}`, verdicts, missing: await failure(check('acme/missing')) };
  }, paths);
  assert.match(odd, /^false unsupported .*alpac/);
  assert.ok(verdicts.every(({ runs }) => runs));
  assert.match(missing, /^not-found/);
});

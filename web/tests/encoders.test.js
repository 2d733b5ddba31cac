// Embedders and rerankers, against sentence-transformers.

import assert from 'node:assert/strict';
import { cpSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { browserTest } from './support/browser.js';
import { FIXTURES, scratch } from './support/fixtures.js';

const ENCODERS = join(FIXTURES, 'encoders');
/** Of a vector's length, and of a raw score. */
const TOLERANCE = 0.01;

const caseOf = (name) => ({ name, ...JSON.parse(readFileSync(join(ENCODERS, name, 'case.json'))) });
const urlOf = (host, name, model = 'hf') => `${host.url}/fixtures/encoders/${name}/${model === 'hf' ? 'hf/' : model}`;

/** Runs in the page. */
async function encode([{ task, texts, query }, source, options]) {
  const model = await (task === 'embed' ? loadEmbedder : loadReranker)(
    source ?? document.querySelector('input').files,
    options,
  );
  const results = await (task === 'embed' ? model.embed(texts) : model.score(query, texts));
  model.dispose();
  return { results: results.map((result) => ({ ...result, vector: result.vector && [...result.vector] })), ...model };
}

function assertMatches({ results, maxTokens }, { name, limit, tokens, vectors, scores }) {
  assert.deepEqual([maxTokens, results.map((result) => result.tokens)], [limit, tokens], name);
  for (const [index, { vector, logit, score, droppedTokens }] of results.entries()) {
    assert.equal(droppedTokens > 0, tokens[index] === limit);
    const error = vectors
      ? Math.hypot(...vectors[index].map((value, at) => value - vector[at])) / Math.hypot(...vectors[index])
      : Math.max(Math.abs(logit - scores[index]), Math.abs(score - 1 / (1 + Math.exp(-scores[index]))));
    assert.ok(error < TOLERANCE, `${name}, text ${index}: ${error}`);
  }
}

browserTest(
  'every embedder and reranker loads from a URL, without the module for chats',
  async ({ run, host, app }) => {
    for (const miniature of readdirSync(ENCODERS).map(caseOf)) {
      for (const model of miniature.models) {
        // A GGUF file has no length limit but that of its positions.
        const options = model === 'hf' ? {} : { context: miniature.limit };
        assertMatches(await run(encode, [miniature, urlOf(host, miniature.name, model), options]), miniature);
      }
    }
    assert.ok(!app.log.some(({ path }) => /chat_\w+\.wasm$/.test(path)));
  },
);

browserTest('an embedder and a reranker run on WebGPU', async ({ run, host }) => {
  for (const miniature of ['bert', 'bert-reranker'].map(caseOf)) {
    const outcome = await run(encode, [miniature, urlOf(host, miniature.name), { backend: 'webgpu', cache: false }]);
    assert.equal(outcome.backend, 'webgpu');
    assertMatches(outcome, miniature);
  }
});

browserTest('subfolders come from a chosen folder, from the hub and from the cache', async (test) => {
  const { t, run, page, host } = test;
  const miniature = caseOf('embeddinggemma');
  const repo = scratch(t);
  cpSync(join(ENCODERS, 'embeddinggemma/hf'), join(repo, 'small'), { recursive: true });
  await run(() => document.querySelector('input').toggleAttribute('webkitdirectory'));
  await page.setInputFiles('input', repo);
  assertMatches(await run(encode, [miniature]), miniature);

  host.repos['acme/flat'] = join(repo, 'small');
  host.repos['acme/nested'] = repo;
  const names = ['acme/flat', 'https://huggingface.co/acme/nested/tree/main/small'];
  for (const name of names) assertMatches(await run(encode, [miniature, name]), miniature);
  host.close();
  for (const name of names) assertMatches(await run(encode, [miniature, name]), miniature);
});

browserTest('an embedder takes prompts and dimensions, and refuses what is wrong', async ({ run, host }) => {
  const { texts, variants } = caseOf('bert');
  const found = await run(
    async ([url, [text]]) => {
      const stages = new Set();
      const model = await loadEmbedder(url, { onProgress: ({ stage }) => stages.add(stage) });
      const [whole, short, prompted] = await Promise.all(
        [{}, { dimensions: 8 }, { promptName: 'passage' }].map((options) => model.embed(text, options)),
      );
      const refusals = [
        await failure(model.embed(text, { promptName: 'absent' })),
        await failure(model.embed(text, { dimensions: model.dimensions + 1 })),
        await failure(model.embed([text], { prompt: 'passage' })),
        await failure(model.embed([text, 1])),
        await failure(load(url)),
        await failure(loadReranker(url)),
        await failure(loadEmbedder(`${host}/models/qwen3/hf/`)),
        await failure(loadEmbedder('acme/missing')),
      ];
      const vectors = [whole, short, prompted].map(({ vector }) => [...vector]);
      return {
        ...model,
        stages: [...stages],
        vectors,
        refusals,
        none: await model.embed([]),
        cached: await tokmill.listCached(),
      };
    },
    [urlOf(host, 'bert'), texts],
  );
  const [whole, short, prompted] = found.vectors;
  assert.deepEqual([found.dimensions, short.length, found.none], [whole.length, 8, []]);
  assert.ok(
    found.promptNames.includes('passage') && found.stages.includes('download') && found.stages.includes('upload'),
  );
  const length = Math.hypot(...whole.slice(0, 8));
  assert.ok(short.every((value, index) => Math.abs(value - whole[index] / length) < 1e-6));
  const [expected] = variants.find(({ prompt_name }) => prompt_name === 'passage').vectors;
  assert.ok(Math.hypot(...prompted.map((value, index) => value - expected[index])) < TOLERANCE);
  const reasons = [
    /absent/,
    /dimensions/,
    /prompt/,
    /texts\[1\]/,
    /use loadEmbedder/,
    /use `loadEmbedder`$/,
    /use `load`$/,
    /^not-found/,
  ];
  for (const [index, reason] of reasons.entries()) assert.match(found.refusals[index], reason);
  assert.equal(found.cached.length, 1);
});

browserTest('a long list lets other calls in, and ends on an abort or a dispose', async ({ run, host }) => {
  const found = await run(
    async (url) => {
      const model = await loadEmbedder(url);
      const texts = Array.from({ length: 300 }, (_, index) => `The keeper counts ${index} ships.`);
      const listed = await model.embed(texts);
      const alone = await model.embed(texts.at(-1));

      const endless = Array(1_000_000).fill(texts[0]);
      const stop = new AbortController();
      const aborted = failure(model.embed(endless, { signal: stop.signal }));
      await model.embed('between');
      stop.abort();
      const disposed = failure(model.embed(endless));
      await model.embed('between');
      model.dispose();
      const isSame = listed.length === 300 && `${listed.at(-1).vector}` === `${alone.vector}`;
      return {
        isSame,
        failures: await Promise.all([aborted, disposed, failure(loadEmbedder(url, { signal: stop.signal }))]),
      };
    },
    urlOf(host, 'bert'),
  );
  assert.ok(found.isSame);
  assert.deepEqual(
    found.failures.map((text) => text.split(':')[0]),
    ['AbortError', 'disposed', 'AbortError'],
  );
});

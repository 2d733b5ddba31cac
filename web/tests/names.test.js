// What each form of a model's name leads to, and the words of each refusal, which are the command line's.

import assert from 'node:assert/strict';
import { appendFileSync, copyFileSync, mkdirSync, statSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { browserTest } from './support/browser.js';
import { MODELS, STORYTELLER, scratch } from './support/fixtures.js';
import { commitOf } from './support/server.js';

const FORM = 'is no file, and a model on the hub is named owner/repo';
/** Each is a copy of the storyteller with so many more bytes, so a download's size tells which was chosen. */
const PADDING = { 'tiny-Q4_K_M.gguf': 1, 'tiny-Q8_0.gguf': 2, 'old/tiny B.gguf': 3 };

/** A name, any options, and then the file that it means or the start of its refusal. `HUB` stands for the mirror. */
const TABLE = [
  [' acme/tiny\n', 'tiny-Q4_K_M.gguf'],
  ['hf.co/acme/tiny:q8_0', 'tiny-Q8_0.gguf'],
  ['hf://acme/tiny@main/tiny-Q8_0.gguf', 'tiny-Q8_0.gguf'],
  ['https://huggingface.co/acme/tiny/tree/main/old', 'old/tiny B.gguf'],
  ['HUB/acme/tiny/blob/main/old/tiny%20B.gguf', 'old/tiny B.gguf'],
  ['HUB/acme/gated/resolve/main/tiny-Q8_0.gguf', { hubToken: 'key' }, 'tiny-Q8_0.gguf'],
  ['tiny-Q8_0.gguf', 'tiny-Q8_0.gguf'],
  ['smollm2', `not-found: smollm2 ${FORM}`],
  ['qwen3:4b', `not-found: qwen3:4b ${FORM}`],
  ['absent.gguf', 'not-found: APP/absent.gguf is an HTML page'],
  ['https://huggingface.co/acme', 'invalid-input: `https://huggingface.co/acme` is not a hub name: write owner/repo'],
  ['acme/tiny:Q2_K', 'not-found: acme/tiny:Q2_K: no model has this tag: use one of '],
  ['acme/tiny@v9', 'not-found: acme/tiny@v9: the repository has no branch, tag or commit v9'],
  [
    'acme/secret',
    'not-found: acme/secret: HUB has no such model: check the spelling or, if it is private, set hubToken to an access token',
  ],
  ['acme/gated', 'download: acme/gated: the model is gated: ask for access at HUB/acme/gated and set hubToken'],
  [
    'acme/locked',
    { hubToken: 'key' },
    'download: acme/locked: the model is gated: ask for access at HUB/acme/locked and check that your token (hubToken)',
  ],
  ['acme/adapter', 'unsupported: acme/adapter: this is an adapter without its base model'],
  ['acme/torch', 'unsupported: acme/torch: the weights are PyTorch .bin files'],
  ['acme/shard', 'not-found: acme/shard: tiny-00002-of-00002.gguf is part of the model, but is missing'],
  ['acme/tiny', { hubUrl: '/' }, 'download: acme/tiny: APP does not answer like a hub ('],
];

function folderWith(t, ...names) {
  const folder = scratch(t);
  for (const name of names) writeFileSync(join(folder, name), '{}');
  return folder;
}

browserTest('each name leads to its file, or to the refusal of the command line', async ({ t, run, host, app }) => {
  const tiny = scratch(t);
  for (const [name, padding] of Object.entries(PADDING)) {
    mkdirSync(dirname(join(tiny, name)), { recursive: true });
    copyFileSync(STORYTELLER, join(tiny, name));
    appendFileSync(join(tiny, name), Buffer.alloc(padding));
  }
  Object.assign(host.repos, {
    'acme/tiny': tiny,
    'acme/gated': tiny,
    'acme/locked': join(MODELS, 'qwen3/hf'),
    'acme/adapter': folderWith(t, 'adapter_config.json', 'adapter_model.safetensors'),
    'acme/torch': folderWith(t, 'config.json', 'pytorch_model.bin'),
    'acme/shard': folderWith(t, 'tiny-00001-of-00002.gguf'),
  });
  host.gates['acme/gated'] = 'Bearer key';
  host.faults = ({ path }) => path.startsWith(`/acme/locked/resolve/${commitOf('acme/locked')}/`) && { status: 403 };
  app.folders['/'] = tiny;
  app.answersAnyPath = true;

  const spelled = (text) => text.replaceAll('HUB', host.url).replaceAll('APP', app.url);
  const outcomeOf = ([name, options]) => {
    const verdict = check(name, options);
    return verdict.then(
      ({ needs }) => needs.downloadBytes,
      () => failure(verdict),
    );
  };
  for (const [name, ...rest] of TABLE) {
    const expected = rest.pop();
    const outcome = await run(outcomeOf, [spelled(name), rest[0]]);
    if (expected in PADDING) assert.equal(outcome, statSync(join(tiny, expected)).size, name);
    else assert.ok(String(outcome).startsWith(spelled(expected)), `${name}: ${outcome}`);
  }
});

// The API in Node.js, on local files.

import assert from 'node:assert/strict';
import { copyFileSync, mkdirSync, openAsBlob, readdirSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { dirname, join, relative } from 'node:path';
import { test } from 'node:test';
import { pathToFileURL } from 'node:url';
import { check, deleteSaved, listSaved, load, loadEmbedder, loadReranker } from 'tokmill';
import { assertRecited, FIXTURES, MODELS, STORYTELLER } from './support/fixtures.js';
import { moveTensors, split } from './support/gguf.js';
import { failure, nodeTest, recite, SMALL } from './support/node.js';
import { assertSeen, VISION, visionCase } from './support/vision.js';

const PAST_4_GIB = 5 * 2 ** 30;

nodeTest('a path may be relative, a URL, a later shard or a folder, and a file may be large', async ({ home }) => {
  const shards = split(STORYTELLER, home, 'tiny #1 é', 3);
  assertRecited(await recite(relative('.', shards[1])));
  assertRecited(await recite(pathToFileURL(home)));
  assertRecited(await recite(moveTensors(STORYTELLER, join(home, 'no extension'), PAST_4_GIB)));
  rmSync(shards[2]);
  assert.match(await failure(load(shards[0])), /^not-found: .*00003-of-00003.gguf is missing/);
});

nodeTest('an abort stops a reply on two threads, and the next reply runs', async ({ t }) => {
  const model = await load(STORYTELLER, { context: 2048, threads: 2 });
  t.after(() => model.dispose());
  const stop = new AbortController();
  const read = async () => {
    for await (const _ of model.complete('The keeper climbs', { signal: stop.signal })) stop.abort();
  };
  assert.match(await failure(read()), /AbortError/);
  assertRecited(await model.complete('The keeper climbs', { maxTokens: 12 }).text());
});

nodeTest('a Blob may stand for a file', async () => {
  assertRecited(await recite(new File([await openAsBlob(STORYTELLER)], 'tiny.gguf')));
});

nodeTest('a path that exists wins over a hub name, and one that does not is named', async ({ t, home }) => {
  const before = process.cwd();
  t.after(() => process.chdir(before));
  process.chdir(home);
  mkdirSync('acme/tiny', { recursive: true });
  copyFileSync(STORYTELLER, 'acme/tiny/model.gguf');
  assert.equal((await check('acme/tiny', SMALL)).runs, true);
  assert.equal(
    await failure(load('acme/tiny.gguf')),
    `not-found: ${join(process.cwd(), 'acme/tiny.gguf')} does not exist`,
  );
  assert.match(await failure(load('qwen3:4b')), /^not-found: .*owner\/repo/);
  assert.match(await failure(load('acme/tiny', { backend: 'webgpu' })), /^unavailable: .*Node\.js has no WebGPU/);
});

nodeTest('a chat follows a format, and is saved as a file', async ({ home }) => {
  const model = await load(join(MODELS, 'qwen3/hf/config.json'), SMALL);
  const chat = model.chat({ system: 'Be brief.' });
  assert.match(await chat.stream('Hi', { regex: '[a-z]{5}' }).text(), /^[a-z]{5}$/);
  await chat.save('../a chat');
  assert.deepEqual(readdirSync(join(home, 'state/saved-v1')), [Buffer.from('../a chat').toString('hex')]);
  assert.deepEqual(
    (await listSaved()).map(({ name }) => name),
    ['../a chat'],
  );
  const restored = model.chat();
  await restored.restore('../a chat');
  assert.deepEqual(restored.messages, chat.messages);

  assert.equal(await deleteSaved('../a chat'), true);
  assert.equal(await deleteSaved('../a chat'), false);
  assert.match(await failure(restored.restore('../a chat')), /^not-found: cannot restore/);
  rmSync(join(home, 'state'), { recursive: true });
  writeFileSync(join(home, 'state'), 'no folder');
  assert.match(await failure(chat.save('chat')), /^io: cannot save chat/);
  model.dispose();
});

nodeTest('an embedder has its subfolders, and a reranker loads', async () => {
  const embed = async (path) => {
    const embedder = await loadEmbedder(join(FIXTURES, 'encoders/embeddinggemma', path), { threads: 1 });
    return (await embedder.embed('Hi').finally(() => embedder.dispose())).vector;
  };
  const fromFolder = await embed('hf');
  const fromFile = await embed('model.gguf');
  assert.ok(fromFolder.reduce((sum, value, index) => sum + value * fromFile[index], 0) > 0.99);

  const reranker = await loadReranker(join(FIXTURES, 'encoders/bert-reranker/hf'), { threads: 1 });
  const [first, second] = await reranker.score('Hi', ['Hello', 'A lighthouse']).finally(() => reranker.dispose());
  assert.notEqual(first.logit, second.logit);
});

nodeTest('a projector is found beside a file, and in its repository', async ({ t, home, hub }) => {
  const seer = visionCase('smolvlm');
  const path = join(VISION, 'smolvlm/model.gguf');
  hub.repos['acme/seer'] = join(home, 'seer');
  mkdirSync(hub.repos['acme/seer']);
  for (const file of ['model.gguf', 'mmproj-f16.gguf'])
    copyFileSync(join(dirname(path), file), join(home, 'seer', file));
  for (const source of [path, 'acme/seer:model.gguf']) {
    const model = await load(source, SMALL);
    t.after(() => model.dispose());
    const images = await Promise.all(seer.images.map((file) => openAsBlob(join(dirname(path), file))));
    const reply = model
      .chat()
      .stream(seer.prompt, { images, maxTokens: seer.tokens.length, temperature: 0, logprobs: 0 });
    const text = await reply.text();
    const logprobs = reply.logprobs.map(({ logprob }) => logprob);
    assertSeen({ text, logprobs, prompt: reply.usage.prompt, takesImages: model.takesImages }, seer);
  }
});

test('sharp gives the pixels that Pillow does', async () => {
  const { decodeImage } = await import('../dist/node/images.js');
  const folder = join(VISION, 'pictures/files');
  for (const name of readdirSync(folder).filter((name) => !name.endsWith('.rgb'))) {
    const { data } = await decodeImage(readFileSync(join(folder, name)));
    const overWhite = (pixel, channel) => 255 - ((255 - data[4 * pixel + channel]) * data[4 * pixel + 3]) / 255;
    const expected = [...readFileSync(join(folder, `${name}.rgb`))];
    const worst = Math.max(
      ...expected.map((value, index) => Math.abs(value - overWhite(Math.floor(index / 3), index % 3))),
    );
    // Decoders of lossy formats round differently.
    const tolerance = /jpg|lossy/.test(name) ? 4 : 1;
    assert.ok(data.length * 3 === expected.length * 4 && worst <= tolerance, `${name} is off by ${worst}`);
  }
});

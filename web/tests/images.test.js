// Images in chats, and where their tower comes from.

import assert from 'node:assert/strict';
import { copyFileSync } from 'node:fs';
import { join } from 'node:path';
import { browserTest } from './support/browser.js';
import { MODELS, scratch } from './support/fixtures.js';
import { assertSeen, look, VISION, visionCase } from './support/vision.js';

const SMOL = visionCase('smolvlm');
const folderOf = (host, { name }) => `${host.url}/fixtures/vision/${name}`;

browserTest('every tower sees what transformers sees, with no option', async ({ run, host }) => {
  for (const miniature of ['qwen35', 'qwen3-vl', 'smolvlm'].map(visionCase)) {
    assertSeen(await run(look, [miniature, `${folderOf(host, miniature)}/hf/`]), miniature);
  }
});

browserTest('a tower runs on WebGPU', async ({ run, host }) => {
  const miniature = visionCase('qwen3-vl');
  const seen = await run(look, [miniature, `${folderOf(host, miniature)}/hf/`, { backend: 'webgpu', cache: false }]);
  assert.equal(seen.backend, 'webgpu');
  assertSeen(seen, miniature);
});

browserTest('a projector is found among Files, beside a URL, or where the option says', async (test) => {
  const { t, run, page, host } = test;
  const [model, projector] = ['model.gguf', 'mmproj-f16.gguf'].map((file) => join(VISION, 'smolvlm', file));
  await page.setInputFiles('input', [projector, model]);
  assertSeen(await run(look, [SMOL]), SMOL);

  const folder = scratch(t);
  host.folders['/served/'] = folder;
  copyFileSync(model, join(folder, 'seer.gguf'));
  const url = `${host.url}/served/seer.gguf`;
  await assert.rejects(run(look, [SMOL, url]), /takes no images, since no projector .* the option projector/);
  assertSeen(await run(look, [SMOL, url, { projector: `${folderOf(host, SMOL)}/mmproj-f16.gguf` }]), SMOL);
  copyFileSync(projector, join(folder, 'mmproj-seer.gguf'));
  assertSeen(await run(look, [SMOL, url]), SMOL);
});

browserTest("a hub GGUF's projector is fetched for the first image, can be aborted, and is cached", async (test) => {
  const { t, run, host, app } = test;
  host.repos['acme/seer'] = scratch(t);
  for (const file of ['model.gguf', 'mmproj-f16.gguf'])
    copyFileSync(join(VISION, 'smolvlm', file), join(host.repos['acme/seer'], file));
  const forImages = () => [...host.log, ...app.log].filter(({ path }) => /mmproj|encoders.*\.wasm/.test(path));
  await run(async () => {
    globalThis.onProgress = () => {};
    globalThis.model = await load('acme/seer', { onProgress: (progress) => onProgress(progress) });
    await model.chat().stream('Hi', { maxTokens: 2 }).text();
  });
  assert.deepEqual(forImages(), []);

  // Its header is read first, and its download stalls.
  host.faults = ({ range }) => range?.endsWith('-') && { stallAt: 50_000 };
  const { aborted, text } = await run(async () => {
    const stop = new AbortController();
    globalThis.onProgress = ({ stage, done }) => stage === 'download' && done > 0 && stop.abort();
    const aborted = await failure(model.loadVision({ signal: stop.signal }));
    return { aborted, text: await model.chat().stream('Hi', { maxTokens: 2 }).text() };
  });
  assert.ok(/^AbortError/.test(aborted) && text, aborted);

  // The projector comes from the model's commit, though `main` has moved on to one without it.
  host.faults = () => ({});
  host.moveOn('acme/seer', scratch(t));
  await run(() => model.loadVision());
  assertSeen(await run(look, [SMOL, 'acme/seer']), SMOL);
  const cached = () => run(async () => (await tokmill.listCached()).map(({ name, complete }) => complete && name));
  assert.deepEqual(await cached(), ['acme/seer', 'acme/seer#projector']);
  host.close();
  assertSeen(await run(look, [SMOL, 'acme/seer']), SMOL);
  await run(() => tokmill.deleteCached('acme/seer'));
  assert.deepEqual(await cached(), []);
});

browserTest('a text model refuses an image, and goes on', async ({ run, host }) => {
  host.repos['acme/tiny'] = join(MODELS, 'bonsai2');
  for (const source of [`${host.url}/models/qwen3/hf/`, 'acme/tiny:ptq1_0']) {
    const { refusal, takesImages, roles } = await run(async (source) => {
      const model = await load(source);
      const chat = model.chat();
      const refusal = await failure(chat.stream('Hi', { images: [await fixture('vision/smolvlm/0.png')] }).text());
      await chat.stream('Hi', { maxTokens: 2 }).text();
      return { refusal, takesImages: model.takesImages, roles: chat.messages.map(({ role }) => role) };
    }, source);
    assert.match(refusal, /^invalid-input: .*takes no images/);
    assert.deepEqual([takesImages, roles], [false, ['user', 'assistant']]);
  }
});

browserTest('bitmaps, messages and data URLs give the same prompt, and other pixels another', async ({ run, host }) => {
  const replies = await run(
    async ([{ images, prompt }, source]) => {
      const model = await load(source, { context: 512 });
      const blobs = await Promise.all(images.map((file) => fixture(`vision/smolvlm/${file}`)));
      const answer = async (reply) => ({ text: await reply.text(), ...reply.usage });
      const options = { maxTokens: 4, temperature: 0 };

      const bitmaps = await Promise.all(blobs.map((blob) => createImageBitmap(blob)));
      const ofBitmaps = model.chat().stream(prompt, { ...options, images: bitmaps });
      const other = await createImageBitmap(bitmaps[0], { imageOrientation: 'flipY' });
      for (const bitmap of bitmaps) bitmap.close();
      const first = await answer(ofBitmaps);
      const listed = await answer(model.chat().stream([{ role: 'user', content: prompt, images: blobs }], options));
      const flipped = await answer(model.chat().stream(prompt, { ...options, images: [other, blobs[1]] }));

      const toPart = async (blob) => {
        const url = `data:image/png;base64,${btoa(String.fromCharCode(...new Uint8Array(await blob.arrayBuffer())))}`;
        return { type: 'image_url', image_url: { url } };
      };
      const content = [...(await Promise.all(blobs.map(toPart))), { type: 'text', text: prompt }];
      const request = { messages: [{ role: 'user', content }], max_tokens: 4, temperature: 0 };
      const { choices, usage } = await model.chat.completions.create(request);
      const completed = { text: choices[0].message.content, cached: usage.prompt_tokens_details.cached_tokens };
      return { first, listed, flipped, completed };
    },
    [SMOL, `${folderOf(host, SMOL)}/hf/`],
  );
  const { first, listed, flipped, completed } = replies;
  assert.deepEqual([first.text, listed.text, completed.text], Array(3).fill(SMOL.text));
  const whole = SMOL.prompt_tokens.length - 1;
  assert.deepEqual([first.cached, listed.cached, completed.cached], [0, whole, whole]);
  assert.ok(flipped.cached < 10, JSON.stringify(flipped));
});

browserTest("a chat's images are decoded and encoded once, and come back with a saved chat", async (test) => {
  const { run, host, visit, inWorker } = test;
  inWorker(() => {
    const channel = new BroadcastChannel('work');
    const tell = (what) => {
      channel.onmessage = ({ data }) => data === 'flush' && channel.postMessage('flushed');
      channel.postMessage(what);
    };
    const decode = createImageBitmap;
    globalThis.createImageBitmap = (...given) => tell('decode') ?? decode(...given);
    addEventListener('message', ({ data }) => data.method === 'encode' && tell('encode'));
  });
  const start = async (source) => {
    globalThis.work = { decode: 0, encode: 0 };
    const channel = new BroadcastChannel('work');
    channel.addEventListener('message', ({ data }) => data in work && work[data]++);
    // A reply can overtake the tower's last reports, but the answer to this comes after them.
    const flush = () =>
      new Promise((resolve) => {
        channel.onmessage = ({ data }) => data === 'flushed' && resolve();
        channel.postMessage('flush');
      });
    globalThis.chat = (await load(source, { context: 512 })).chat();
    globalThis.say = async (text, images) => {
      const reply = chat.stream(text, { images, maxTokens: 4, temperature: 0 });
      const answer = await reply.text();
      await flush();
      return { text: answer, ...reply.usage, work: { ...work } };
    };
  };
  const source = `${folderOf(host, SMOL)}/hf/`;
  await run(start, source);
  const before = await run(async () => {
    const images = [
      await fixture('vision/smolvlm/0.png'),
      await createImageBitmap(await fixture('vision/smolvlm/1.png')),
    ];
    const first = await say('the lamp', images);
    await chat.save('seen');
    const isKept = chat.messages[0].images.every((image, index) => image === images[index]);
    return { first, isKept, second: await say('the reef'), bytes: images[0].size };
  });
  assert.ok(before.isKept && before.first.work.decode === 1 && before.first.work.encode > 1);
  assert.deepEqual(before.second.work, before.first.work);

  await visit();
  await run(start, source);
  const after = await run(async () => {
    await chat.restore('seen');
    const [{ content, images }] = chat.messages;
    return { content, sizes: images.map(({ size }) => size), second: await say('the reef') };
  });
  assert.deepEqual([after.content, after.sizes.length, after.sizes[0]], ['the lamp', 2, before.bytes]);
  assert.deepEqual([after.second.text, after.second.work.encode], [before.second.text, 0]);
  assert.ok(after.second.cached >= before.first.prompt);
});

browserTest('maxImageTokens shrinks an image, and dispose ends the tower too', async ({ run, page, host }) => {
  const miniature = visionCase('qwen3-vl');
  const { prompt } = await run(look, [miniature, `${folderOf(host, miniature)}/hf/`, { maxImageTokens: 4 }]);
  assert.ok(prompt < miniature.prompt_tokens.length);
  await Promise.all(page.workers().map((worker) => new Promise((resolve) => worker.once('close', resolve))));
});

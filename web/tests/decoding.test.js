// Image files as the browser decodes them, against the pixels that Pillow gives.

import assert from 'node:assert/strict';
import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { browserTest } from './support/browser.js';
import { VISION } from './support/vision.js';

const FILES = join(VISION, 'pictures/files');
/** Decoders of lossy formats round differently, and so does laying a pixel over white. */
const toleranceOf = (name) => (/jpg|lossy/.test(name) ? 4 : 1);

async function importDecoder() {
  const { startCpuModule } = await import('/dist/worker/modules.js');
  const { useWasm } = await import('/dist/worker/wasm.js');
  useWasm(await startCpuModule('encoders'));
  Object.assign(globalThis, await import('/dist/worker/encoders/decode.js'));
}

browserTest('files of every kind are turned upright and laid over white', async ({ run }) => {
  await run(importDecoder);
  for (const name of readdirSync(FILES).filter((name) => !name.endsWith('.rgb'))) {
    const pixels = await run(async (name) => {
      const file = await fixture(`vision/pictures/files/${name}`);
      const { data } = await decode(new Uint8Array(await file.arrayBuffer()));
      return [...data].filter((_, index) => index % 4 < 3);
    }, name);
    const expected = readFileSync(join(FILES, `${name}.rgb`));
    const worst = Math.max(...pixels.map((value, index) => Math.abs(value - expected[index])));
    assert.ok(pixels.length === expected.length && worst <= toleranceOf(name), `${name} is off by ${worst}`);
  }
});

browserTest('a bitmap that is larger than a canvas tile keeps every pixel, as a file too', async ({ run }) => {
  await run(importDecoder);
  const areEqual = await run(async () => {
    const original = new ImageData(2051, 2049);
    for (let index = 0; index < original.data.length; index++) original.data[index] = index % 4 < 3 ? index % 251 : 255;
    const bitmap = await createImageBitmap(original);
    const copies = [paint(bitmap), await decode(new Uint8Array(await (await toPng(bitmap)).arrayBuffer()))];
    return copies.map(({ data }) => original.data.every((value, index) => value === data[index]));
  });
  assert.deepEqual(areEqual, [true, true]);
});

browserTest('a bad image is refused before it is decoded, and before the tower is fetched', async (test) => {
  const { run, host, inWorker } = test;
  host.repos['acme/seer'] = join(VISION, 'smolvlm');
  inWorker(() => {
    const decode = createImageBitmap;
    globalThis.createImageBitmap = (...given) => {
      new BroadcastChannel('decoded').postMessage(null);
      return decode(...given);
    };
  });
  const { refusals, decoded, damaged } = await run(async () => {
    let decoded = 0;
    new BroadcastChannel('decoded').onmessage = () => decoded++;
    const model = await load('acme/seer');
    const ask = (image) =>
      failure(
        (async () =>
          model
            .chat()
            .stream('Hi', { images: [image] })
            .text())(),
      );
    const askUrl = (url) =>
      failure(
        model.chat.completions.create({
          messages: [{ role: 'user', content: [{ type: 'image_url', image_url: { url } }] }],
        }),
      );
    const bytesOf = async (name) =>
      new Uint8Array(await (await fixture(`vision/pictures/files/${name}`)).arrayBuffer());
    const patched = async (name, offsetIn, bytes) => {
      const file = await bytesOf(name);
      file.set(bytes, offsetIn(file));
      return new Blob([file]);
    };
    const frameOf = (jpeg) => jpeg.findIndex((byte, index) => byte === 0xff && jpeg[index + 1] === 0xc0);
    const closed = await createImageBitmap(new ImageData(1, 1));
    closed.close();
    const refusals = [
      await ask(await patched('colour.png', () => 16, [0, 0, 0x20, 1, 0, 0, 0x20, 0])),
      await ask(await patched('colour.jpg', (file) => frameOf(file) + 5, [0x40, 0, 0x50, 0])),
      await ask(new Blob(['RIFF....WEBPVP8 ....', new Uint8Array([0, 0, 0, 0x9d, 1, 0x2a, 0xff, 0x3f, 0xfe, 0x3f])])),
      await ask(new Blob(['RIFF....WEBPVP8L....', new Uint8Array([0x2f, 0xff, 0x3f, 0xff, 0x0f])])),
      await ask(await patched('animated.webp', () => 24, [0, 0, 1, 0, 0, 0])),
      await ask(new Blob([await bytesOf('colour.png'), new Uint8Array(32 << 20)])),
      await ask(new Blob(['GIF89a'])),
      await ask(new Blob([(await bytesOf('colour.jpg')).subarray(0, 30)])),
      await ask(closed),
      await ask('a.png'),
      await askUrl(`${host}/fixtures/vision/smolvlm/0.png`),
      await askUrl('data:image/png;base64,*'),
    ];
    const before = decoded;
    const damaged = [];
    for (const name of ['colour.png', 'colour.jpg', 'lossy.webp']) {
      const file = await bytesOf(name);
      damaged.push(await ask(new Blob([file.subarray(0, 0.7 * file.length)])));
    }
    return { refusals, decoded: before, damaged };
  });
  const reasons = [
    /8193 × 8192 pixels is too large/,
    /20480 × 16384 pixels is too large/,
    /16383 × 16382 pixels is too large/,
    /16384 × 16381 pixels is too large/,
    /65537 × 1 pixels is too large/,
    /32 MiB/,
    /must be PNG, JPEG or WebP/,
    /damaged or cut short/,
    /not closed/,
    /must be a Blob/,
    /must be a data: URL/,
    /must have the form/,
  ];
  for (const [index, reason] of reasons.entries()) assert.match(refusals[index], reason);
  for (const refusal of refusals) assert.match(refusal, /^invalid-input/);
  for (const refusal of damaged) assert.match(refusal, /^invalid-input: .*damaged/);
  assert.equal(decoded, 0);
  assert.ok(!host.log.some(({ path }) => /mmproj|0\.png/.test(path)));
});

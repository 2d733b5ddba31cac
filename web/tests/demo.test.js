// The chat page, as a person uses it.

import assert from 'node:assert/strict';
import { cpSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { browserTest } from './support/browser.js';
import { MODELS, scratch } from './support/fixtures.js';
import { VISION, visionCase } from './support/vision.js';

const MARKUP = '<img src=x onerror="document.title=1">';

browserTest(
  'the demo loads, chats, stops and deletes by keyboard, at phone width',
  async ({ page, app, host, inWorker }) => {
    host.repos['acme/tiny'] = join(MODELS, 'qwen3/hf');
    // A slow reply is still going when it is stopped.
    inWorker(() => {
      const post = MessagePort.prototype.postMessage;
      MessagePort.prototype.postMessage = function (message) {
        setTimeout(() => post.call(this, message), 50);
      };
    });
    await page.setViewportSize({ width: 340, height: 640 });
    await page.goto(`${app.url}/demo/index.html?hub=${host.url}`);
    const press = async (...keys) => {
      for (const key of keys) await page.keyboard.press(key);
    };
    const type = (text) => page.keyboard.insertText(text).then(() => press('Enter'));
    const fits = () => page.evaluate(() => document.documentElement.scrollWidth <= innerWidth);

    await page.selectOption('#backend', 'cpu');
    await page.focus('#toggle');
    await press('Tab');
    await type('acme/missing');
    await page.getByRole('alert').getByText('acme/missing is not on the hub').waitFor();
    await press('ControlOrMeta+a');
    await type('acme/tiny');
    await page.getByRole('status').getByText('tiny on the CPU').waitFor();
    await type('Hi');
    await page.getByText(/[\d.]+ tokens\/s/).waitFor();
    await press('Escape');
    await page.getByText(/· stopped$/).waitFor();
    assert.ok((await page.textContent('.assistant')) && (await fits()));

    await press('Shift+Tab', 'Shift+Tab', 'Enter');
    assert.ok(await fits());
    await page.getByRole('button', { name: 'Delete acme/tiny' }).press('Enter');
    await page.getByText('Nothing yet').waitFor();
  },
);

browserTest('the demo takes dropped files, and shows all text as text', async ({ t, run, page, app }) => {
  // Every token of this model's reply spells an element.
  const folder = scratch(t);
  cpSync(join(MODELS, 'qwen3/hf'), folder, { recursive: true });
  const tokenizer = JSON.parse(readFileSync(join(folder, 'tokenizer.json')));
  const ids = Object.values(tokenizer.model.vocab).filter(
    (id) => !tokenizer.added_tokens.some((added) => added.id === id),
  );
  tokenizer.added_tokens.push(...ids.map((id) => ({ id, content: MARKUP + id, special: false })));
  writeFileSync(join(folder, 'tokenizer.json'), JSON.stringify(tokenizer));
  const config = JSON.parse(readFileSync(join(folder, 'config.json')));
  writeFileSync(join(folder, 'config.json'), JSON.stringify({ ...config, max_position_embeddings: 128 }));
  const names = ['config.json', 'tokenizer.json', 'tokenizer_config.json', 'chat_template.jinja', 'model.safetensors'];
  app.folders['/dropped/'] = folder;

  await page.goto(`${app.url}/demo/index.html`);
  await page.selectOption('#backend', 'cpu');
  await run(async (names) => {
    const dataTransfer = new DataTransfer();
    for (const name of names) dataTransfer.items.add(new File([await (await fetch(`/dropped/${name}`)).blob()], name));
    document.body.dispatchEvent(new DragEvent('drop', { dataTransfer, bubbles: true }));
  }, names);
  await page.getByRole('textbox', { name: 'Message' }).fill(MARKUP);
  await page.keyboard.press('Enter');
  await page.locator('.assistant').getByText(MARKUP).waitFor();
  assert.deepEqual(
    [await page.textContent('.user'), await page.locator('img').count(), await page.title()],
    [MARKUP, 0, 'tokmill'],
  );
});

browserTest('the demo takes pictures in three ways, and keeps them with the text on an error', async (test) => {
  const { run, page, app, host } = test;
  const { prompt, text } = visionCase('smolvlm');
  const folder = `${host.url}/fixtures/vision/smolvlm`;
  const give = (way, name) =>
    run(
      async ([way, name]) => {
        const transfer = new DataTransfer();
        transfer.items.add(new File([await fixture(`vision/smolvlm/${name}`)], name, { type: 'image/png' }));
        const Kind = way === 'drop' ? DragEvent : ClipboardEvent;
        document.body.dispatchEvent(new Kind(way, { dataTransfer: transfer, clipboardData: transfer, bubbles: true }));
      },
      [way, name],
    );
  const shown = (where) => page.locator(`${where} img`).evaluateAll((images) => images.map(({ alt }) => alt));
  const choose = async (name) => {
    await page.fill('#name', name);
    await page.keyboard.press('Enter');
    await page.getByRole('status').getByText('on the CPU').waitFor();
  };
  await page.setViewportSize({ width: 900, height: 640 });
  await page.goto(`${app.url}/demo/index.html`);
  await page.selectOption('#backend', 'cpu');
  await page.selectOption('#quantize', '');
  await choose(`${host.url}/models/qwen3/hf/`);
  assert.ok(await page.isHidden('#attach'));
  await give('drop', '0.png');
  await give('paste', 'case.json');
  await page.getByRole('button', { name: 'Remove case.json' }).click();
  await page.keyboard.insertText(prompt);
  await page.keyboard.press('Enter');
  await page.getByText('takes no images').waitFor();
  assert.deepEqual([await page.inputValue('#message'), await shown('#pictures')], [prompt, ['0.png']]);

  await choose(`${folder}/hf/`);
  const [chooser] = await Promise.all([page.waitForEvent('filechooser'), page.click('#attach')]);
  await chooser.setFiles(join(VISION, 'smolvlm/1.png'));
  await page.getByRole('button', { name: 'Remove 1.png' }).waitFor();
  await page.keyboard.press('Enter');
  await page.locator('.assistant').getByText(text).waitFor();
  assert.deepEqual([await shown('.user'), await shown('#pictures')], [['0.png', '1.png'], []]);
  assert.ok(await run(() => [...document.images].every(({ naturalWidth }) => naturalWidth > 0)));
});

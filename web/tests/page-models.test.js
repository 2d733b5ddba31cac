// The chat page: loading models, the list of downloads, and the suggestions.

import assert from 'node:assert/strict';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { pageTest, TINY, tinyWithContext } from './support/chat-page.js';
import { filesOf } from './support/fixtures.js';

const HALF_THE_WEIGHTS = 150_000;

pageTest('whatever becomes of a load is said, and the chat goes on', async ({ t, page, host, chat, inWorker }) => {
  await chat.open();
  await chat.load();
  await chat.exchange('First', 'One');

  await t.test('a dropped text file is refused, and offered as text', async () => {
    await chat.give('drop', { name: 'notes.txt', type: 'text/plain', text: 'Line 1\r\nLine 2' });
    await chat.notice('notes.txt is not a picture or a model').waitFor();
    await chat.button('Add the text to my message').click();
    assert.equal(await chat.box.inputValue(), 'Line 1\nLine 2');
  });

  await t.test('a misspelt name, a name with no owner and a damaged file leave the model loaded', async () => {
    await chat.startLoading('acme/tinny');
    await chat.notice(/Could not load tinny: .*acme\/tinny.*tiny is still loaded/).waitFor();
    await chat.startLoading('smollm2');
    await chat.notice(/Could not load smollm2.*owner\/repo/).waitFor();
    await chat.give('drop', { name: 'bad.gguf', text: 'nonsense' });
    await chat.notice('Could not load bad.gguf').waitFor();
    await chat.exchange('Second', 'Two');
    assert.deepEqual(await chat.lastPrompt(), ['First', 'One', 'Second']);
  });

  await t.test('a lost network and a cancelled load each have a message, and the old model answers', async () => {
    host.repos['acme/slow'] = TINY;
    host.faults = ({ path }) => path.endsWith('.safetensors') && { cutAt: HALF_THE_WEIGHTS };
    await chat.startLoading('acme/slow');
    await chat.notice('The download is interrupted').waitFor();
    await page.locator('#cache li', { hasText: 'acme/slow' }).getByText('0.2 MB so far').waitFor();
    await chat.button('Cancel').click();
    await chat.notice('Loading slow was cancelled. tiny is still loaded.').waitFor();
    assert.equal(await chat.notice('The download is interrupted').count(), 0);
    await chat.exchange('Third', 'Three');
    host.faults = () => ({});
    await chat.button('Resume').click();
    await chat.loaded('slow');
    await chat.button('Use acme/slow').waitFor();
  });

  await t.test('a full quota has a message, and the model still loads', async () => {
    host.repos['acme/large'] = TINY;
    inWorker(() => {
      StorageManager.prototype.estimate = async () => ({ quota: 1, usage: 1 });
    });
    await chat.load('acme/large');
    await chat.notice(/large cannot be saved.*quota/).waitFor();
  });

  await t.test('a model that does not fit beside the old one can take its place', async () => {
    await page.evaluate(() => {
      const post = Worker.prototype.postMessage;
      Worker.prototype.postMessage = function (message) {
        if (message.method !== 'load') return post.call(this, message);
        Worker.prototype.postMessage = post;
        const data = { id: message.id, failure: { code: 'out-of-memory', message: 'no room' } };
        queueMicrotask(() => this.dispatchEvent(new MessageEvent('message', { data })));
      };
    });
    await chat.startLoading('acme/tiny');
    await chat.button('Unload large and retry').click();
    await chat.loaded('tiny');
  });

  await t.test('dropped files load, and the chat is whole', async () => {
    const files = filesOf('llama/hf').map((path) => ({
      name: path.split('/').at(-1),
      url: `/fixtures/models/${path}`,
    }));
    await chat.give('drop', ...files);
    await chat.loaded('model.safetensors');
    assert.deepEqual(await chat.log(), ['First', 'One', 'Second', 'Two', 'Third', 'Three']);
    await chat.reload();
    await chat.notice('To go on with model.safetensors').waitFor();
  });
});

pageTest('the lists of models are true, and a second click deletes no other', async (test) => {
  const { t, page, context, host, chat, openTab } = test;
  const unknown = tinyWithContext(t, 64);
  const config = join(unknown, 'config.json');
  writeFileSync(config, JSON.stringify({ ...JSON.parse(readFileSync(config)), model_type: 'martian' }));
  Object.assign(host.repos, {
    'acme/other': TINY,
    'HuggingFaceTB/SmolLM2-135M-Instruct': TINY,
    'HuggingFaceTB/SmolLM2-360M-Instruct': unknown,
  });
  const suggestion = (title) => page.locator('#catalog li', { hasText: title });
  await chat.open();

  await t.test('suggestions are checked once their tab is chosen, and say what they need offline', async () => {
    await suggestion('SmolLM2 135M').getByText('271 MB').waitFor();
    assert.deepEqual([page.workers(), host.log], [[], []]);
    await page.evaluate(() => Object.assign(navigator.connection, { saveData: false }) && 0);
    await chat.showTab('Models');
    await suggestion('SmolLM2 135M').getByText('Runs here on the CPU').waitFor();
    await suggestion('SmolLM2 360M')
      .getByText(/Will not run here.*martian/)
      .waitFor();
    await suggestion('SmolLM2 1.7B').getByText('Not on this hub').waitFor();
    host.repos['HuggingFaceTB/SmolLM2-1.7B-Instruct'] = TINY;
    await chat.button('Check which run here').click();
    await suggestion('SmolLM2 1.7B').getByText('Runs here').waitFor();
    await context.setOffline(true);
    await suggestion('SmolLM2 135M').getByText('Needs a connection').waitFor();
    await context.setOffline(false);
  });

  await t.test('a download in another tab shows, and two clicks on Delete delete one after asking', async () => {
    await chat.load();
    const other = await openTab();
    await other.load('acme/other');
    await chat.button('Delete acme/other').waitFor();
    const first = chat.button('Delete acme/tiny');
    await first.scrollIntoViewIfNeeded();
    const { x, y } = await first.boundingBox();
    const clickThere = () => page.mouse.click(x + 10, y + 10);
    await clickThere();
    await clickThere();
    await page.getByRole('dialog').getByText('acme/tiny').waitFor();
    await chat.button('Delete').click();
    await page.locator('#cache').getByText('Deleted').waitFor();
    await clickThere();
    assert.equal(await page.getByRole('dialog').count(), 0);
    await other.page.locator('#cache').getByText('Deleted').waitFor();
    const names = await page.evaluate(async () =>
      (await (await import('tokmill')).listCached()).map(({ name }) => name),
    );
    assert.deepEqual(names, ['acme/other']);
  });
});

pageTest('the page chats on WebGPU', async ({ page, chat }) => {
  const ask = async (backend) => {
    await chat.showTab('Models');
    await page.selectOption('#backend', backend);
    await chat.load();
    await chat.button('New chat').click();
    await chat.send('Hi');
    await chat.shows('Cut off');
    return (await chat.log())[1];
  };
  await chat.open();
  await chat.unscript();
  await page.selectOption('#quantize', '');
  await chat.set('maxTokens', '3');
  const onCpu = await ask('cpu');
  assert.match(await page.textContent('#status'), /^tiny on the CPU, 1 thread$/);
  const onGpu = await ask('webgpu');
  assert.equal(await page.textContent('#status'), 'tiny on WebGPU');
  assert.ok(onGpu);
  assert.equal(onGpu, onCpu);
});

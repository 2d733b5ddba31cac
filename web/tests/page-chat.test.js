// The chat page: sending, stopping, failing, and what the model is given.

import assert from 'node:assert/strict';
import { join } from 'node:path';
import { pageTest, tinyWithContext } from './support/chat-page.js';
import { VISION, visionCase } from './support/vision.js';

/** The paste takes over three quarters of this, so it stays only if little room is kept for the reply. */
const LONG_CONTEXT = 3600;

pageTest('a message is sent once or comes back, and typing goes to the box', async ({ t, page, chat }) => {
  await chat.open();
  await t.test('with no model, the text stays', async () => {
    await chat.send('Hi');
    await chat.notice('Load a model first').waitFor();
    assert.equal(await chat.box.inputValue(), 'Hi');
  });
  await chat.load();

  await t.test('a double click on Send sends one message, and a space does not stop its reply', async () => {
    await chat.button('Send').dblclick();
    await chat.button('Send').click();
    await chat.act({ prompt: { stage: 'prompt', done: 25, total: 100 } });
    await chat.shows('Reading… 25%');
    await chat.write('Hello');
    await page.keyboard.type('and a next one');
    await page.keyboard.press('Enter');
    await chat.notice('Wait for the reply').waitFor();
    await chat.write(' there');
    await chat.finish();
    assert.deepEqual(await chat.log(), ['Hi', 'Hello there']);
    assert.equal(await chat.box.inputValue(), 'and a next one');
    assert.equal((await page.textContent('#announcer')).trim(), 'Hello there');
  });

  await t.test('a stop before the first word puts the text back, ahead of what was typed since', async () => {
    await chat.send('Too early');
    await page.keyboard.type('more');
    await chat.button('Stop').dblclick();
    await chat.notice('back in the box').waitFor();
    assert.equal(await chat.box.inputValue(), 'Too early\n\nmore');
    assert.deepEqual(await chat.log(), ['Hi', 'Hello there']);
  });

  await t.test('a message that comes back in another chat is pointed to', async () => {
    await chat.send('Elsewhere');
    await chat.button('New chat').click();
    await chat.button('Stop').click();
    await chat.button('Open it').click();
    await chat.notice('back in the box').waitFor();
    assert.equal(await chat.box.inputValue(), 'Elsewhere');
  });

  await t.test('the Enter that ends a composition does not send', async () => {
    await chat.box.dispatchEvent('keydown', { key: 'Enter', isComposing: true });
    await chat.box.dispatchEvent('keydown', { key: 'Enter', keyCode: 229 });
    assert.deepEqual(await chat.log(), ['Hi', 'Hello there']);
  });

  await t.test('stopped, cut-off and failed replies are marked, and a retry keeps them', async () => {
    await chat.send('Count');
    await chat.write('One');
    await page.keyboard.press('Escape');
    await chat.shows('Stopped.');
    await chat.button('Retry').click();
    await chat.write('Uno');
    await chat.finish('length');
    await chat.shows('Cut off');
    assert.deepEqual(await chat.lastPrompt(), ['Hi', 'Hello there', 'Count']);
    await chat.button('Retry').click();
    await chat.write('Eins');
    await chat.shows('Eins');
    await chat.act({ failure: { code: 'device', message: 'the GPU was lost' } });
    await chat.shows('Failed: the GPU was lost.');
    await page.getByText('Earlier replies').filter({ visible: true }).click();
    assert.deepEqual(await chat.log(), ['Hi', 'Hello there', 'Count', 'One', 'Uno', 'Eins']);
  });

  await t.test('after a lost device or a crash, the next message loads the model again', async () => {
    await chat.notice('has stopped working').waitFor();
    await chat.send('Again');
    await chat.act({ crash: 'planted' });
    await chat.notice(/back in the box.*planted/).waitFor();
    await chat.box.press('Enter');
    await chat.write('Back');
    await chat.finish();
    assert.deepEqual(await chat.lastPrompt(), ['Hi', 'Hello there', 'Count', 'Eins', 'Again']);
  });

  await t.test('the system prompt and sampling reach the model, and a bad value is refused', async () => {
    await chat.set('system', 'Be brief.');
    await chat.set('temperature', 'warm');
    await chat.send('Settings');
    await chat.notice('Temperature must be a number from 0 to 10').waitFor();
    await chat.set('temperature', '0,5');
    await chat.exchange('Settings', 'Fine');
    const { history, options } = await chat.lastRequest();
    assert.deepEqual(history[0], { role: 'system', content: 'Be brief.' });
    assert.deepEqual(options, { temperature: 0.5 });
  });
});

pageTest('a long paste is read, and what does not fit is said', async ({ t, page, host, chat }) => {
  host.repos['acme/long'] = tinyWithContext(t, LONG_CONTEXT);
  host.repos['acme/short'] = tinyWithContext(t, 256);
  const words = (count) => Array(count).fill('a').join(' ');
  const mark = page.locator('.context-mark:visible');
  const ask = async (text) => {
    await chat.send(text);
    await chat.idle();
  };
  await chat.open();
  await chat.unscript();
  await chat.load('acme/long');

  await t.test('2,900 words are folded, and stay in the next prompt', async () => {
    await chat.set('maxTokens', '4');
    await ask(words(2900));
    await chat.set('maxTokens', '');
    await ask('What was that?');
    assert.equal((await chat.lastPrompt())[0], words(2900));
    assert.ok((await chat.log())[3]);
    await chat.set('maxTokens', '4');
    assert.equal(await mark.count(), 0);
    const height = async () => (await page.locator('.bubble').first().boundingBox()).height;
    assert.ok((await height()) < 300);
    await chat.button('Show all 5,799 characters').click();
    assert.ok((await height()) > 1000);
  });

  await t.test('a mark shows where turns no longer fit, and the log keeps them', async () => {
    await chat.load('acme/short');
    await ask('And now?');
    await chat.shows('Written without the oldest messages');
    const firstRead = await page.locator('.turn', { has: mark }).locator('.user').textContent();
    assert.ok(['What was that?', 'And now?'].includes(firstRead));
    await ask('Next');
    assert.equal((await chat.lastPrompt())[0], firstRead);
    assert.equal((await chat.log())[0], words(2900));
  });

  await t.test('too much text stays in the box, and fits once the advised part is cut', async () => {
    const turns = await page.locator('.turn').count();
    await ask(words(900));
    const advice = await chat.notice('too long for short').textContent();
    assert.doesNotMatch(advice, /token|context/);
    assert.equal(await chat.box.inputValue(), words(900));
    assert.equal(await page.locator('.turn').count(), turns);
    const cut = Number(advice.match(/Cut about (\d+) of its 900 words/)[1]);
    assert.ok(cut < 850, advice);
    await ask(words(900 - cut));
    assert.equal(await page.locator('.turn').count(), turns + 1);
  });
});

pageTest('pictures come in three ways, and outlast errors, reloads and a text model', async ({ page, host, chat }) => {
  const { prompt, text } = visionCase('smolvlm');
  const picture = (name) => ({ name, type: 'image/png', url: `/fixtures/vision/smolvlm/${name}` });
  const shown = (where) => page.locator(`${where} img`).evaluateAll((images) => images.map(({ alt }) => alt));
  host.repos['acme/eyes'] = join(VISION, 'smolvlm/hf');
  await chat.open();
  await page.selectOption('#quantize', '');
  await chat.set('maxTokens', '8');
  await chat.load();
  assert.ok(await page.isHidden('#attach'));
  await chat.give('drop', picture('0.png'));
  await chat.button('Remove 0.png').waitFor();
  await chat.give('paste', picture('case.json'));
  await chat.button('Remove case.json').click();
  await chat.send(prompt);
  await chat.notice('tiny cannot see pictures').waitFor();
  await chat.reload();
  await chat.boxHolds(prompt);
  assert.deepEqual(await shown('#pictures'), ['0.png']);

  await chat.unscript();
  await chat.load('acme/eyes');
  const [chooser] = await Promise.all([page.waitForEvent('filechooser'), page.click('#attach')]);
  await chooser.setFiles(join(VISION, 'smolvlm/1.png'));
  await chat.button('Remove 1.png').waitFor();
  await page.keyboard.press('Enter');
  await page.locator('.assistant').getByText(text).waitFor();
  await chat.idle();

  await chat.load();
  await chat.reload();
  await chat.exchange('And now?', 'Nothing');
  await chat.shows('The model did not see 2 pictures');
  assert.deepEqual(await shown('.bubble'), ['0.png', '1.png']);
  assert.deepEqual(await shown('#pictures'), []);
  await page.waitForFunction(() => [...document.images].every(({ naturalWidth }) => naturalWidth > 0));
});

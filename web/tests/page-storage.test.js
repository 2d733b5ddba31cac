// The chat page keeps what was typed and read.

import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { pageTest } from './support/chat-page.js';

/** Runs in the page. It adds records to the page's database, and gives all that it then has. */
function putRecords(records) {
  return new Promise((resolve) => {
    const opening = indexedDB.open('tokmill-chat');
    opening.onupgradeneeded = () => opening.result.createObjectStore('items', { keyPath: 'id' });
    opening.onsuccess = () => {
      const transaction = opening.result.transaction('items', 'readwrite');
      for (const record of records) transaction.objectStore('items').put(record);
      const reading = transaction.objectStore('items').getAll();
      transaction.oncomplete = () => resolve(reading.result);
      opening.result.close();
    };
  });
}

pageTest('chats, drafts and settings outlast reloads, loads and other tabs', async ({ t, page, chat, openTab }) => {
  await chat.open();
  await chat.set('system', 'Be brief.');
  await chat.load();
  await chat.exchange('First', 'One');

  await t.test('loading the same model changes nothing', async () => {
    await chat.box.fill('A draft');
    await chat.load();
    assert.deepEqual(await chat.log(), ['First', 'One']);
    await chat.boxHolds('A draft');
  });

  await t.test('a reload in the middle of a reply keeps all of it, and the model comes back', async () => {
    await chat.send('Second');
    await chat.write('Half of');
    await chat.shows('Half of');
    await page.keyboard.type(' Typed  ');
    await chat.reload();
    await chat.shows('Interrupted');
    assert.deepEqual(await chat.log(), ['First', 'One', 'Second', 'Half of']);
    await chat.boxHolds(' Typed  ');
    await chat.exchange('Third', 'Three');
    assert.deepEqual(await chat.lastPrompt(), ['Be brief.', 'First', 'One', 'Second', 'Half of', 'Third']);
  });

  await t.test('New chat loses nothing, and deleting asks first', async () => {
    await chat.box.fill('Unsent');
    await chat.button('New chat').click();
    await chat.box.fill('Only a draft');
    assert.deepEqual(await chat.log(), []);
    await chat.showTab('Chats');
    await page.getByRole('button', { name: /^First/ }).click();
    await chat.boxHolds('Unsent');
    await chat.button('Delete the chat Only a draft').press('Enter');
    await page.keyboard.press('Enter');
    await page.getByRole('dialog').waitFor({ state: 'hidden' });
    await chat.button('Delete the chat Only a draft').click();
    assert.equal(await page.locator('#chat-list li').count(), 2);
    await chat.button('Delete').click();
    await chat.button('Delete the chat Only a draft').waitFor({ state: 'detached' });
    assert.equal((await chat.log()).length, 6);
  });

  await t.test('two tabs share a log, and neither overwrites the other', async () => {
    const other = await openTab();
    assert.equal(await other.box.inputValue(), '');
    await other.send('Fourth');
    await other.write('Four');
    await chat.shows('Being written in another tab');
    await chat.box.press('Enter');
    await chat.notice('Another tab is writing').waitFor();
    await other.finish();
    await other.box.fill('From the other tab');
    await chat.reload();
    await chat.boxHolds('Unsent');
    assert.deepEqual((await chat.log()).slice(-2), ['Fourth', 'Four']);

    await other.send('Never answered');
    await other.box.fill('Left behind');
    await chat.shows('Never answered');
    await other.page.close();
    await chat.shows('Not answered, because the page was closed');
    await chat.reload();
    await chat.boxHolds('Unsent\n\nLeft behind');
    await chat.exchange('Last', 'Done');
    assert.deepEqual((await chat.lastPrompt()).slice(-3), ['Four', 'Never answered', 'Last']);
  });
});

pageTest('version 1 opens, and what cannot be read or saved is said', async ({ t, run, page, context, chat }) => {
  const base = { version: 1, chat: 'c', at: 1 };
  const answer = { kind: 'answer', tab: 't', state: 'done', reasoning: '', model: 'm', context: 64 };
  const unreadable = [
    { ...base, id: 'x-damaged', kind: 'question', text: 7 },
    { ...base, id: 'x-newer', kind: 'question', text: 'Later', pictures: [], version: 2 },
  ];
  await run(putRecords, [
    { ...base, id: 'q', kind: 'question', text: 'Asked', pictures: [] },
    { ...base, id: 'a', ...answer, question: 'q', text: 'Answered' },
    { ...base, id: 'd', kind: 'draft', tab: 't', text: 'Drafted', pictures: [] },
    { version: 1, at: 1, id: 's', kind: 'setting', name: 'system', value: 'Set' },
    ...unreadable,
  ]);
  await chat.open();
  assert.deepEqual(await chat.log(), ['Asked', 'Answered']);
  assert.equal(await chat.box.inputValue(), 'Drafted');
  assert.equal(await page.inputValue('#system'), 'Set');
  await chat.notice('cannot read 2 saved items').waitFor();

  await t.test('with a full quota the chat can be exported, and is saved once there is room', async () => {
    await run(() => {
      globalThis.put = IDBObjectStore.prototype.put;
      IDBObjectStore.prototype.put = () => {
        throw new DOMException('', 'QuotaExceededError');
      };
    });
    await chat.box.fill('Precious');
    await chat.notice('storage is full').waitFor();
    const [download] = await Promise.all([page.waitForEvent('download'), chat.button('Export this chat').click()]);
    assert.match(readFileSync(await download.path(), 'utf8'), /Asked.*Answered.*Precious/s);
    await chat.give('drop', { name: 'large.png', type: 'image/png', text: 'pixels' });
    await chat.button('Remove large.png').waitFor();
    await run(() => {
      const refuse = IDBObjectStore.prototype.put;
      IDBObjectStore.prototype.put = function (record) {
        globalThis.hasSavedText ||= record.text === 'Precious';
        return (record.kind === 'picture' ? refuse : put).call(this, record);
      };
    });
    await page.waitForFunction(() => globalThis.hasSavedText);
    assert.ok(
      (await run(putRecords, [])).some(({ text }) => text === 'Precious'),
      'the picture held the text back',
    );
    await chat.button('Remove large.png').click();
    await chat.notice('storage is full').waitFor({ state: 'detached' });
  });

  await t.test('a read that fails is said, and tried again', async () => {
    await context.addInitScript(() => {
      const { getAll } = IDBObjectStore.prototype;
      IDBObjectStore.prototype.getAll = function () {
        if (!globalThis.isReadable) throw new DOMException('busy', 'UnknownError');
        return getAll.call(this);
      };
    });
    await chat.reload();
    await chat.notice('cannot be read for now: busy').waitFor();
    await run(() => Object.assign(globalThis, { isReadable: true }) && 0);
    await chat.shows('Answered');
    await chat.boxHolds('Precious');
  });

  await t.test('deleting the chat leaves the unreadable records as they were', async () => {
    await chat.showTab('Chats');
    await chat.button('Delete the chat Asked').click();
    await chat.button('Delete').click();
    await page.getByText('Your chats will be kept here').waitFor();
    const records = await run(putRecords, []);
    assert.deepEqual(
      records.filter(({ chat }) => chat === 'c'),
      unreadable,
    );
  });

  await t.test('with storage blocked, the page says so and chats', async () => {
    await context.addInitScript(() => {
      const get = () => {
        throw new DOMException('denied', 'SecurityError');
      };
      for (const name of ['indexedDB', 'sessionStorage']) Object.defineProperty(globalThis, name, { get });
    });
    await chat.reload();
    await chat.load();
    await chat.notice('does not let this page save your chats: denied').waitFor();
    await chat.exchange('Hi', 'Hello');
    assert.deepEqual(await chat.log(), ['Hi', 'Hello']);
  });
});

// Chats that take turns on one model, and chats in the browser's storage.

import assert from 'node:assert/strict';
import { browserTest } from './support/browser.js';

browserTest('a chat keeps its state beside others, and comes back on a later visit', async (test) => {
  const { run, visit, host, app, page, context } = test;
  const url = `${host.url}/models/qwen35/model.gguf`;
  const name = 'Keeper/1 ü';

  const first = await run(
    async ([url, name]) => {
      const model = await load(url, { context: 512 });
      const chats = ['You keep the lamp. ', 'A ship is in the fog. '].map((text) =>
        model.chat({ system: text.repeat(6) }),
      );
      const usages = [];
      for (const chat of [...chats, ...chats]) {
        const reply = chat.stream('the lamp', { maxTokens: 4 });
        await reply.text();
        usages.push(reply.usage);
      }
      // The other chat has had the last turn.
      await chats[0].save(name);
      const { messages } = chats[0];
      return { usages, messages, next: await chats[0].stream('the reef', { maxTokens: 6 }).text() };
    },
    [url, name],
  );
  for (const chat of [0, 1]) {
    const [earlier, later] = [first.usages[chat], first.usages[chat + 2]];
    assert.ok(later.cached > 0.8 * earlier.prompt, JSON.stringify(first.usages));
  }

  await visit();
  const second = await run(
    async ([url, name]) => {
      globalThis.model = await load(url, { context: 512 });
      const chat = model.chat({ system: 'Be brief.' });
      const other = (await load(url, { kvCache: 'q8_0' })).chat();
      const failures = [await failure(chat.restore('absent')), await failure(other.restore(name))];
      await chat.restore(name);
      const { messages } = chat;
      const reply = chat.stream('the reef', { maxTokens: 6 });
      return { failures, messages, next: await reply.text(), usage: reply.usage, listed: await tokmill.listSaved() };
    },
    [url, name],
  );
  assert.deepEqual([second.messages, second.next], [first.messages, first.next]);
  assert.ok(second.usage.cached > first.usages[2].prompt, JSON.stringify(second.usage));
  assert.match(second.failures[0], /^not-found: cannot restore absent/);
  assert.match(second.failures[1], /^invalid-input: cannot restore Keeper\/1 ü: its KV cache type is "f16"/);
  assert.deepEqual(
    second.listed.map(({ name }) => name),
    [name],
  );

  // The recipe of docs/context.md, on a first visit, with a new system prompt, and with that one again.
  for (const topic of ['lamp', 'reef', 'reef']) {
    const manual = `You keep the ${topic}. `.repeat(6);
    const { system, usage } = await run(
      async ([url, manual]) => {
        const model = await load(url, { context: 512 });
        const chat = model.chat({ system: manual });
        const stored = model.chat();
        await stored.restore('manual').catch(() => {});
        if (stored.messages[0]?.content !== manual) await chat.save('manual');
        const reply = chat.stream('fog', { maxTokens: 1 });
        await reply.text();
        return { system: chat.messages[0].content, usage: reply.usage };
      },
      [url, manual],
    );
    assert.equal(system, manual);
    assert.ok(usage.cached > usage.prompt / 2, JSON.stringify(usage));
  }
  await run(() => tokmill.deleteSaved('manual'));

  // A save that fails leaves what was there, and nothing else.
  const session = await context.newCDPSession(page);
  const { usage } = await run(() => navigator.storage.estimate());
  await session.send('Storage.overrideQuotaForOrigin', { origin: app.url, quotaSize: usage + 4000 });
  const third = await run(async (name) => {
    const chat = model.chat({ system: 'The tower is tall. '.repeat(6) });
    const failures = [await failure(chat.save(name)), await failure(chat.save('new'))];
    const aborted = await failure(chat.save(name, { signal: AbortSignal.abort('stopped') }));
    await chat.restore(name);
    const listed = await tokmill.listSaved();
    const deleted = [await tokmill.deleteSaved(name), await tokmill.deleteSaved('new')];
    return { failures, aborted, messages: chat.messages, listed, deleted, left: await tokmill.listSaved() };
  }, name);
  for (const failure of third.failures) assert.match(failure, /^storage-full: cannot save .*quota/);
  assert.deepEqual([third.aborted, third.messages, third.listed], ['stopped', first.messages, second.listed]);
  assert.deepEqual([third.deleted, third.left], [[true, false], []]);
});

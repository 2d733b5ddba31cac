// Stopping. The worker's steps are counted, so that no test depends on the clock.

import assert from 'node:assert/strict';
import { browserTest } from './support/browser.js';
import { assertRecited, STORY } from './support/fixtures.js';

/** By this clock every step is long, so the worker pauses after each. Each pause is made slow, and counted. */
function countSteps() {
  let milliseconds = 0;
  performance.now = () => (milliseconds += 100);
  const post = MessagePort.prototype.postMessage;
  globalThis.steps = 0;
  MessagePort.prototype.postMessage = function (message) {
    steps++;
    setTimeout(() => post.call(this, message), 20);
  };
}

const stepsOf = (page) => page.workers()[0].evaluate(() => steps);

browserTest('an abort or leaving the loop stops a reply, and the next one works', async ({ run, page, inWorker }) => {
  inWorker(countSteps);
  await run(async () => Object.assign(globalThis, { model: await load(`${host}/models/bonsai2/ptq1_0.gguf`) }) && 0);
  for (const how of ['abort', 'break']) {
    const before = await stepsOf(page);
    const { pieces, why, next } = await run(async (how) => {
      const [stop, pieces] = [new AbortController(), []];
      const read = async () => {
        for await (const piece of model.complete('The keeper climbs', { signal: stop.signal })) {
          if (pieces.push(piece) === 3 && how === 'break') break;
          if (pieces.length === 3) stop.abort();
        }
      };
      return {
        why: await failure(read()),
        pieces,
        next: await model.complete('The keeper climbs', { maxTokens: 12 }).text(),
      };
    }, how);
    assert.match(why, how === 'abort' ? /^AbortError/ : /^no failure/);
    assert.ok(pieces.length === 3 && STORY.startsWith(pieces.join('')));
    assertRecited(next);
    // Two steps make a token, and the whole story has 160.
    assert.ok((await stepsOf(page)) - before < 2 * (3 + 12) + 30);
  }
});

browserTest('an abort or a return stops a prefill, and the turn leaves no trace', async ({ run, page, inWorker }) => {
  inWorker(countSteps);
  const { why, messages, long, again } = await run(async () => {
    const model = await load(`${host}/models/qwen3/model.gguf`, { context: 16384 });
    const [chat, text, options] = [model.chat(), 'the reef and the bell '.repeat(600), { maxTokens: 5 }];
    const fresh = await model.chat().stream('Hi', options).text();
    const why = await failure(chat.stream(text, { signal: AbortSignal.timeout(100) }).text());
    const pieces = chat.stream(text)[Symbol.asyncIterator]();
    await Promise.all([pieces.next(), new Promise((resolve) => setTimeout(resolve, 100)).then(() => pieces.return())]);
    const { messages } = chat;
    return {
      why,
      messages,
      long: (await model.tokenize(text)).length,
      again: [fresh, await chat.stream('Hi', options).text()],
    };
  });
  assert.match(why, /^TimeoutError/);
  assert.deepEqual([messages, again[1]], [[], again[0]]);
  // A step takes 64 tokens of the prompt at most.
  assert.ok((await stepsOf(page)) < long / 64, `${await stepsOf(page)} steps for ${long} tokens`);
});

browserTest('the history holds what was read of a stopped reply', async ({ run }) => {
  const { pieces, messages } = await run(async () => {
    const [chat, pieces] = [(await load(`${host}/models/qwen3/model.gguf`)).chat(), []];
    for await (const piece of chat.stream('Hi', { maxTokens: 50 })) {
      await new Promise((resolve) => setTimeout(resolve, 100));
      if (pieces.push(piece) === 2) break;
    }
    return { pieces, messages: chat.messages };
  });
  assert.deepEqual(
    messages.map(({ content }) => content),
    ['Hi', pieces.join('')],
  );
});

browserTest('an abort stops a load in any stage, and the next one works', async ({ run }) => {
  const { failures, text } = await run(async () => {
    const url = `${host}/models/bonsai2/ptq1_0.gguf`;
    const failures = [await failure(load(url, { signal: AbortSignal.abort() }))];
    for (const [when, backend] of [
      ['download', 'cpu'],
      ['upload', 'cpu'],
      ['compile', 'webgpu'],
    ]) {
      const stop = new AbortController();
      const onProgress = ({ stage }) => stage === when && stop.abort();
      failures.push(await failure(load(url, { backend, onProgress, signal: stop.signal })));
    }
    const late = new AbortController();
    const model = await load(url, { signal: late.signal });
    late.abort();
    return { failures, text: await model.complete('The keeper climbs', { maxTokens: 12 }).text() };
  });
  for (const why of failures) assert.match(why, /^AbortError/);
  assertRecited(text);
});

// What a page does with a loaded model.

import assert from 'node:assert/strict';
import { browserTest } from './support/browser.js';
import { assertRecited, STORY } from './support/fixtures.js';

const storyteller = (host) => `${host.url}/models/bonsai2/ptq1_0.gguf`;
const chatter = (host) => `${host.url}/models/qwen3/model.gguf`;

browserTest('speculation and a quantised cache recite the same story', async ({ run, host }) => {
  const results = await run(async (url) => {
    const apart = { draftModel: `${host}/models/bonsai2/mtp.gguf` };
    const results = [];
    for (const options of [{}, { draft: 'mtp', draftTokens: 3 }, { draft: 'ngram' }, { kvCache: 'q8_0' }, apart]) {
      const model = await load(options === apart ? `${host}/models/bonsai2/trunk.gguf` : url, options);
      const reply = model.complete('The keeper climbs', { maxTokens: 100 });
      results.push({ text: await reply.text(), finishReason: reply.finishReason, ...reply.usage });
      model.dispose();
    }
    return results;
  }, storyteller(host));
  for (const { text, finishReason, generated } of results) {
    assertRecited(text);
    assert.deepEqual([text, finishReason, generated], [results[0].text, 'length', 100]);
  }
  assert.deepEqual(
    [0, 1, 4].map((index) => results[index].accepted > 0),
    [false, true, true],
  );
});

browserTest('a given template gets its variables, and a continued message stays one', async ({ run, host }) => {
  const { text, messages } = await run(async (url) => {
    const model = await load(url, { chatTemplate: '{{ article }} {{ messages[0].content }}<|im_end|>' });
    const chat = model.chat();
    const options = { templateVariables: { article: 'The' }, continueFinalMessage: true, stop: ' at dusk' };
    const text = await chat.stream([{ role: 'assistant', content: 'keeper climbs' }], options).text();
    return { text, messages: chat.messages };
  }, storyteller(host));
  assert.equal(text, ' the tower');
  assert.deepEqual(messages, [{ role: 'assistant', content: 'keeper climbs the tower' }]);
});

browserTest('a chat keeps its history, and a new turn costs its new tokens', async ({ run, host }) => {
  const { replies, messages, cached, alone, cleared, together } = await run(async (url) => {
    const model = await load(url);
    const [chat, options] = [model.chat({ system: 'Be brief.' }), { maxTokens: 8 }];
    const replies = [await chat.stream('the lamp', options).text()];
    const second = chat.stream('the reef', options);
    replies.push(await second.text());
    const { messages } = chat;
    const alone = await model.chat.completions.create({ messages: messages.slice(0, -1), max_tokens: 8 });
    chat.clear();
    const cleared = chat.messages;
    const together = await Promise.all(['the lamp', 'the reef'].map((text) => chat.stream(text, options).text()));
    return { replies, messages, cached: second.usage.cached, alone, cleared, together };
  }, chatter(host));
  assert.deepEqual(
    messages.map(({ role, content }) => [role, content]),
    [
      ['system', 'Be brief.'],
      ['user', 'the lamp'],
      ['assistant', replies[0]],
      ['user', 'the reef'],
      ['assistant', replies[1]],
    ],
  );
  assert.ok(cached > 20 && replies.every(Boolean));
  assert.equal(alone.choices[0].message.content, replies[1]);
  assert.deepEqual([cleared, together], [messages.slice(0, 1), replies]);
});

browserTest(
  'a full context drops the oldest turns, and a message that never fits changes nothing',
  async ({ run, host, warnings }) => {
    const { before, after, why, dropped } = await run(async (url) => {
      const chat = (await load(url, { context: 128 })).chat({ system: 'S' });
      let dropped = 0;
      for (let turn = 0; turn < 8; turn++) {
        const reply = chat.stream(`turn ${turn}`, { maxTokens: 4 });
        await reply.text();
        dropped += reply.droppedMessages;
      }
      const before = chat.messages;
      return { before, why: await failure(chat.stream('reef '.repeat(200)).text()), after: chat.messages, dropped };
    }, chatter(host));
    assert.ok(before.length < 17 && before[0].content === 'S' && before[1].role === 'user');
    assert.equal(dropped, 17 - before.length);
    assert.equal(before.at(-2).content, 'turn 7');
    assert.match(warnings.join(), /oldest \d+ messages were dropped/);
    assert.match(why, /^invalid-input: the prompt has \d+ tokens, but the context holds 128/);
    assert.deepEqual(after, before);
  },
);

browserTest('a turn builds on all of a reply that is still being read', async ({ run, host }) => {
  const [inTurn, overlapping] = await run(async (url) => {
    const [model, options] = [await load(url), { maxTokens: 8 }];
    const [a, b] = [model.chat(), model.chat()];
    for (const text of ['the lamp', 'the reef']) await a.stream(text, options).text();
    const slow = b.stream('the lamp', options);
    await slow[Symbol.asyncIterator]().next();
    await b.stream('the reef', options).text();
    await slow.text();
    return [a.messages, b.messages];
  }, chatter(host));
  assert.deepEqual(overlapping, inTurn);
});

browserTest("chat.completions.create has OpenAI's shapes", async ({ run, host }) => {
  const { whole, chunks, several, refusals } = await run(async (url) => {
    const { completions } = (await load(url)).chat;
    const messages = [
      { role: 'developer', content: 'S' },
      { role: 'user', content: [{ type: 'text', text: 'the bell' }] },
    ];
    const request = { model: 'any', messages, max_completion_tokens: 9, temperature: 0.8, seed: 1, n: 1, stop: null };
    const [whole, chunks] = [await completions.create(request), []];
    for await (const chunk of await completions.create({
      ...request,
      stream: true,
      stream_options: { include_usage: true },
    })) {
      chunks.push(chunk);
    }
    const bad = [{ mirostat: 2 }, { tools: [{}] }, { messages: [] }, { messages: [{ role: 'tool', content: '' }] }];
    return {
      whole,
      chunks,
      several: await completions.create({ ...request, n: 2 }),
      refusals: await Promise.all(bad.map((change) => failure(completions.create({ ...request, ...change })))),
    };
  }, chatter(host));
  const [{ message, finish_reason }] = whole.choices;
  assert.deepEqual(
    [whole.object, whole.model, message.role, finish_reason],
    ['chat.completion', 'any', 'assistant', 'length'],
  );
  assert.equal(whole.usage.total_tokens, whole.usage.prompt_tokens + 9);
  assert.equal(chunks.map(({ choices }) => choices[0]?.delta.content ?? '').join(''), message.content);
  assert.deepEqual(
    [chunks[0].choices[0].delta.role, chunks.at(-2).choices[0].finish_reason, chunks.at(-1).usage.completion_tokens],
    ['assistant', 'length', 9],
  );
  assert.deepEqual(
    several.choices.map((choice) => choice.message.content === message.content),
    [true, false],
  );
  assert.deepEqual(
    refusals.map((why) => why.split(':')[0]),
    ['unsupported', 'invalid-input', 'invalid-input', 'invalid-input'],
  );
});

browserTest('biases, and the penalties for presence and frequency', async ({ run, host }) => {
  const texts = await run(async (url) => {
    const model = await load(url);
    const [[one], [two]] = await Promise.all([model.tokenize('1'), model.tokenize('2')]);
    const logitBias = { [one]: 1050, [two]: 1000 };
    const say = (options) => model.complete('The keeper', { maxTokens: 4, logitBias, ...options }).text();
    const banned = { logitBias: { ...logitBias, [one]: false } };
    return Promise.all([{}, banned, { presencePenalty: 100 }, { frequencyPenalty: 100 }].map(say));
  }, chatter(host));
  assert.deepEqual(texts, ['1111', '2222', '1211', '1212']);
});

browserTest('a tokenizer that asks for NFC gets it from the browser', async ({ run }) => {
  const [composed, decomposed, other] = await run(async () => {
    const open = async (name) => new File([await fixture(`models/qwen3/hf/${name}`)], name);
    const tokenizer = { ...JSON.parse(await (await open('tokenizer.json')).text()), normalizer: { type: 'NFC' } };
    const others = await Promise.all(['config.json', 'model.safetensors'].map(open));
    const model = await load([new File([JSON.stringify(tokenizer)], 'tokenizer.json'), ...others]);
    return Promise.all(
      ['caf\u00e9 \ud55c', 'cafe\u0301 \u1112\u1161\u11ab', 'cafe'].map((text) => model.tokenize(text)),
    );
  });
  assert.deepEqual(decomposed, composed);
  assert.notDeepEqual(other, composed);
});

browserTest('sampling options, stops and tokenize', async ({ run, host }) => {
  const { texts, stopped, tokens, prompt } = await run(async (url) => {
    const model = await load(url);
    const say = (options) => model.complete('The keeper climbs', { maxTokens: 24, ...options }).text();
    const hot = { temperature: 50 };
    const filters = [{ topK: 1 }, { topP: 0 }, { minP: 1 }].map((filter) => ({ ...hot, ...filter }));
    const others = [
      { ...hot, seed: 1 },
      { ...hot, seed: 1 },
      { ...hot, seed: 2 },
      hot,
      hot,
      { repetitionPenalty: 1000 },
    ];
    const text = 'a cut 😀'.slice(0, -1);
    const reply = model.complete(text, { maxTokens: 0 });
    await reply.text();
    return {
      texts: await Promise.all([{}, ...filters, ...others].map(say)),
      stopped: await say({ stop: ' at dusk' }),
      tokens: await Promise.all([
        model.tokenize(text, { addSpecial: true }),
        model.tokenize('<|im_end|>'),
        model.tokenize(''),
      ]),
      prompt: reply.usage.prompt,
    };
  }, storyteller(host));
  assertRecited(texts[0]);
  assert.deepEqual(
    texts.map((text) => texts.indexOf(text)),
    [0, 0, 0, 0, 4, 4, 6, 7, 8, 9],
  );
  assert.equal(stopped, STORY.split(' at dusk')[0]);
  assert.deepEqual(
    tokens.map(({ length }) => length),
    [prompt, 1, 0],
  );
});

browserTest('bad input gets a typed error that names it', async ({ run, host }) => {
  const failures = await run(async (url) => {
    const [model, file] = [await load(url), await (await fetch(url)).blob()];
    const empty = model.complete('');
    const calls = [
      load(url, { backend: 'webgl' }),
      load(url, { contxt: 5 }),
      load(url, { context: -1 }),
      load(url, { draft: 'mtp' }),
      load(7),
      load('acme/missing'),
      load(`${host}/models/missing.gguf`),
      load(`${host}/`),
      load(new Blob(['GGML and more'])),
      load(file.slice(0, 100_000)),
      model.complete('a', { temperature: -1 }).text(),
      model.complete('a', { topK: Number.NaN }).text(),
      empty.text(),
      failure(empty.text()).then(() => empty.text()),
      model.chat.completions.create({ messages: [{ role: 'user', content: 'reef '.repeat(300) }], stream: true }),
      model.tokenize(5),
    ];
    return [...(await Promise.all(calls.map(failure))), await failure(model.complete('a', { maxTokens: 1 }).text())];
  }, chatter(host));
  const expected = [
    /^invalid-input: backend must be one of auto, webgpu, cpu, not "webgl"/,
    /^invalid-input: there is no option contxt/,
    /^invalid-input: context must be a whole number/,
    /^(unsupported|invalid-input): .*MTP/,
    /^invalid-input: a model is a hub name/,
    /^not-found: acme\/missing: .* has no such model/,
    /^not-found: .*missing.gguf does not exist/,
    /^not-found: there is no model/,
    /^invalid-model: .* is not a GGUF file/,
    /^invalid-model: .* is truncated/,
    /^invalid-input: temperature must be from 0/,
    /^invalid-input: topK must be a whole number/,
    /^invalid-input: the prompt is empty/,
    /^invalid-input: the prompt is empty/,
    /^invalid-input: the prompt has \d+ tokens/,
    /^invalid-input: the text must be a string/,
    /^no failure/,
  ];
  for (const [index, pattern] of expected.entries()) assert.match(failures[index], pattern);
});

browserTest('two models in turn, and side by side', async ({ run, host, page }) => {
  const results = await run(
    async ([first, second]) => {
      const say = (model) => model.complete('The keeper climbs', { maxTokens: 12 }).text();
      const a = await load(first);
      const texts = [await say(a)];
      const pending = failure(a.complete('The').text());
      a.dispose();
      const b = await load(second);
      texts.push(await say(b));
      const c = await load(first);
      texts.push(...(await Promise.all([say(c), say(b)])));
      for (const model of [b, c, c]) model.dispose();
      return { texts, failures: [await pending, await failure(say(a)), await failure(a.tokenize('a'))] };
    },
    [storyteller(host), chatter(host)],
  );
  const [story, other] = results.texts;
  assertRecited(story);
  assert.notEqual(story, other);
  assert.deepEqual(results.texts, [story, other, story, other]);
  for (const why of results.failures) assert.match(why, /^disposed/);
  await Promise.all(page.workers().map((worker) => new Promise((resolve) => worker.once('close', resolve))));
});

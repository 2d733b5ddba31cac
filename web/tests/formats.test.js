// Schemas, tools, reasoning and log-probabilities. The miniature babbles, so only a grammar keeps it in line.

import assert from 'node:assert/strict';
import { cpSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { browserTest } from './support/browser.js';
import { MODELS, scratch } from './support/fixtures.js';

const chatter = (host) => `${host.url}/models/qwen3/model.gguf`;
const CITY = {
  type: 'object',
  properties: { city: { enum: ['Oslo', 'São Paulo'] }, days: { type: 'integer', minimum: 1, maximum: 7 } },
  required: ['city', 'days'],
  additionalProperties: false,
};

function assertCity(json) {
  const { city, days, ...rest } = JSON.parse(json);
  assert.ok(CITY.properties.city.enum.includes(city) && days >= 1 && days <= 7, json);
  assert.deepEqual(rest, {});
}

browserTest('a format holds, and its module is fetched when it is first needed', async ({ run, host, app }) => {
  let fetches = 0;
  app.faults = ({ path }) => path.endsWith('grammar_bg.wasm') && ++fetches === 1 && { status: 503 };
  await run(async (url) => {
    globalThis.model = await load(url, { draft: 'ngram' });
    await model.chat().stream('Hi', { maxTokens: 2, logprobs: 1 }).text();
  }, chatter(host));
  assert.equal(fetches, 0);
  const { failures, replies, matched, openai } = await run(async (jsonSchema) => {
    const say = (options) => model.chat().stream('Hi', options).text();
    const bad = [{ regex: 'a' }, { regex: '(' }, { jsonSchema: { type: 'array', uniqueItems: true } }];
    const response_format = { type: 'json_schema', json_schema: { name: 'city', schema: jsonSchema } };
    return {
      failures: await Promise.all(bad.map((options) => failure(say(options)))),
      replies: await Promise.all([1, 2, 3, 4, 5, 6].map((seed) => say({ jsonSchema, seed, temperature: 5 }))),
      matched: await model.complete('a', { regex: '(é中){3}\\d' }).text(),
      openai: await model.chat.completions.create({ messages: [{ role: 'user', content: 'Hi' }], response_format }),
    };
  }, CITY);
  assert.match(
    failures.join('\n'),
    /^unavailable: .*grammar_bg.*\ninvalid-input: .*unclosed.*\ninvalid-input: .*unique/,
  );
  [...replies, openai.choices[0].message.content].forEach(assertCity);
  assert.ok(new Set(replies).size > 1 && fetches === 2);
  assert.match(matched, /^(é中){3}\d$/);
});

browserTest('a call comes back parsed, and its result joins the history', async ({ run, host }) => {
  const { events, finishReason, messages, chunks } = await run(
    async ([url, parameters]) => {
      const model = await load(url, { context: 1500 });
      const [chat, tools, events, chunks] = [model.chat(), [{ name: 'weather', parameters }], [], []];
      const reply = chat.stream('Hi', { tools, toolChoice: 'required' });
      for await (const event of reply.events()) events.push(event);
      const results = reply.message.toolCalls.map(({ id }) => ({ role: 'tool', toolCallId: id, content: 'Sleet' }));
      await chat.stream(results, { tools, maxTokens: 3 }).text();
      for await (const { choices } of await model.chat.completions.create({
        messages: [{ role: 'user', content: 'Hi' }],
        tools: [{ type: 'function', function: tools[0] }],
        tool_choice: { type: 'function', function: { name: 'weather' } },
        stream: true,
      })) {
        chunks.push(choices[0]);
      }
      return { events, finishReason: reply.finishReason, messages: chat.messages, chunks };
    },
    [chatter(host), CITY],
  );
  const [{ type, call }] = events;
  assert.deepEqual([events.length, type, call.name, finishReason], [1, 'tool-call', 'weather', 'tool_calls']);
  assertCity(call.arguments);
  assert.deepEqual(messages.slice(1, 3), [
    { role: 'assistant', content: '', toolCalls: [call] },
    { role: 'tool', toolCallId: call.id, content: 'Sleet' },
  ]);
  assert.equal(messages[3].role, 'assistant');
  assert.deepEqual(chunks[0].delta.tool_calls[0].function, { name: 'weather', arguments: call.arguments });
  assert.equal(chunks.at(-1).finish_reason, 'tool_calls');
});

browserTest('reasoning comes apart, in the demo too, and tokens have their odds', async ({ t, run, page, app }) => {
  const folder = scratch(t);
  cpSync(join(MODELS, 'qwen3/hf'), folder, { recursive: true });
  const template = join(folder, 'chat_template.jinja');
  writeFileSync(template, `${readFileSync(template, 'utf8').trim()}{% if add_generation_prompt %}<think>{% endif %}`);
  app.folders['/thinker/'] = folder;
  const [thought, direct] = await run(async () => {
    const model = await load('/thinker/');
    const ask = async (thinking) => {
      const reply = model.chat().stream('Hi', { thinking, maxTokens: 6, logprobs: 2 });
      return { text: await reply.text(), reasoning: reply.message.reasoning, logprobs: reply.logprobs };
    };
    return [await ask(true), await ask(false)];
  });
  assert.ok(thought.reasoning && !thought.text && direct.text && !direct.reasoning);
  assert.equal(direct.logprobs.length, 6);
  for (const { topLogprobs, ...greedy } of direct.logprobs) {
    assert.ok(topLogprobs[1].logprob <= greedy.logprob && greedy.logprob < 0);
    assert.deepEqual(topLogprobs[0], greedy);
  }

  await page.goto(`${app.url}/demo/index.html?hub=${app.url}`);
  await page.selectOption('#backend', 'cpu');
  await page.fill('#name', '/thinker/');
  await page.keyboard.press('Enter');
  await page.getByRole('status').getByText('thinker on the CPU').waitFor();
  await page.getByRole('textbox', { name: 'Message' }).fill('Hi');
  await page.keyboard.press('Enter');
  await page.getByText('Reasoning').click();
  assert.ok((await page.innerText('.thought')) && !(await page.textContent('.assistant')));
});

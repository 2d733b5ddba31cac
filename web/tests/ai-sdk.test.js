// The provider, through the real AI SDK in Node.js. The miniature babbles, so only a grammar keeps it in line.

import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { after, test } from 'node:test';
import * as ai from 'ai';
import { load, loadEmbedder } from 'tokmill';
import { createTokmill } from 'tokmill/ai-sdk';
import { z } from 'zod';
import { FIXTURES, MODELS } from './support/fixtures.js';
import { Server } from './support/server.js';
import { VISION, visionCase } from './support/vision.js';

globalThis.AI_SDK_LOG_WARNINGS = false;

const OPTIONS = { threads: 1, cache: false };
const CHATTER = join(MODELS, 'qwen3/hf');
const TEMPLATE = readFileSync(join(CHATTER, 'chat_template.jinja'), 'utf8').trim();
const City = z.object({ city: z.enum(['Oslo', 'São Paulo']).describe('Where'), days: z.int().min(1).max(7) });

const tokmill = createTokmill({ ...OPTIONS, context: 2048 });
after(() => tokmill.dispose());
const model = tokmill(CHATTER);
const hello = { model, prompt: 'Hi', maxOutputTokens: 8 };

async function partsOf(stream) {
  const parts = [];
  for await (const part of stream) parts.push(part);
  return parts;
}

/** The types of a stream's parts, with each run of one type given once. */
const outline = (parts) => parts.map(({ type }) => type).filter((type, index, all) => type !== all[index - 1]);

/** Notes the requests that reach the loaded model, which still answers them. */
async function watchRequests(t) {
  const { mock } = t.mock.method((await model.load()).chat.completions, 'create');
  return () => mock.calls.map((call) => call.arguments[0]);
}

test('text, whole or streamed, is what the model itself gives, with its usage', async () => {
  const sampling = { temperature: 2, topK: 30, topP: 0.9, presencePenalty: 0.5, frequencyPenalty: 0.5, seed: 7 };
  const own = { minP: 0.01, repetitionPenalty: 1.3, repetitionWindow: 8, logitBias: { 40: false }, logprobs: 2 };
  const chat = (await model.load()).chat({ system: 'Be brief.' });
  const reply = chat.stream('Hi', { ...sampling, ...own, maxTokens: 8 });
  const text = await reply.text();
  const call = { ...hello, ...sampling, system: 'Be brief.', providerOptions: { tokmill: own } };

  const streamed = ai.streamText(call);
  const types = outline(await partsOf(streamed.fullStream));
  assert.deepEqual(types, ['start', 'start-step', 'text-start', 'text-delta', 'text-end', 'finish-step', 'finish']);
  for (const step of [...(await streamed.steps), ...(await ai.generateText(call)).steps]) {
    assert.deepEqual([step.text, step.finishReason, step.warnings], [text, 'length', []]);
    const { inputTokens, outputTokens, inputTokenDetails } = step.usage;
    assert.deepEqual([inputTokens, outputTokens], [reply.usage.prompt, 8]);
    assert.ok(inputTokenDetails.cacheReadTokens > 0);
    assert.equal(inputTokenDetails.cacheReadTokens + inputTokenDetails.noCacheTokens, inputTokens);
    assert.deepEqual(
      step.providerMetadata.tokmill.logprobs.map(({ token, topLogprobs }) => [token, topLogprobs.length]),
      reply.logprobs.map(({ token }) => [token, 2]),
    );
  }

  const stopped = await ai.generateText({
    ...hello,
    stopSequences: ['cd'],
    providerOptions: { tokmill: { regex: 'abcdef' } },
  });
  assert.deepEqual([stopped.text, stopped.finishReason], ['ab', 'stop']);
});

test('objects follow their schema, which the model is shown', async (t) => {
  const requests = await watchRequests(t);
  const call = { model, prompt: 'Hi' };
  const output = ai.Output.object({ schema: City });
  const streamed = ai.streamObject({ ...call, schema: City });
  const partials = await partsOf(streamed.partialObjectStream);
  const object = await streamed.object;
  assert.ok(partials.length > 1 && City.safeParse(object).success);
  assert.deepEqual((await ai.generateObject({ ...call, schema: City })).object, object);
  assert.deepEqual((await ai.generateText({ ...call, output })).output, object);
  assert.match(requests().at(-1).messages[0].content[1].text, /^Answer in JSON .*"description":"Where"/);

  const providerOptions = { tokmill: { schemaInPrompt: false } };
  const chosen = await ai.generateText({ ...call, output: ai.Output.choice({ options: ['a', 'b'] }), providerOptions });
  assert.match(chosen.output, /^[ab]$/);
  assert.deepEqual(requests().at(-1).messages, [{ role: 'user', content: [{ type: 'text', text: 'Hi' }] }]);
});

test('a loop of tools gives the model their results and their errors', async (t) => {
  const requests = await watchRequests(t);
  const tools = {
    weather: ai.tool({ inputSchema: City, execute: ({ city }) => ({ city, sky: 'Sleet' }) }),
    clock: ai.tool({ inputSchema: z.object({}), execute: () => Promise.reject(new Error('Stopped')) }),
  };
  const settings = [
    { toolChoice: 'required', activeTools: ['weather'] },
    { toolChoice: { type: 'tool', toolName: 'clock' } },
    { toolChoice: 'none', providerOptions: { tokmill: { regex: 'Cold' } } },
  ];
  const prepareStep = ({ stepNumber }) => settings[stepNumber];
  const call = { model, prompt: 'Hi', seed: 1, tools, prepareStep, stopWhen: ai.stepCountIs(5) };
  for (const start of [ai.generateText, ai.streamText]) {
    const steps = await (await start(call)).steps;
    assert.deepEqual(
      steps.map(({ finishReason, text }) => finishReason + text),
      ['tool-calls', 'tool-calls', 'stopCold'],
    );
    const [weather, clock] = steps.flatMap(({ toolCalls }) => toolCalls);
    assert.ok(City.safeParse(weather.input).success && weather.toolCallId !== clock.toolCallId);
    const [, asked, forecast, , failed] = requests().at(-1).messages;
    assert.deepEqual(asked.tool_calls[0].function, { name: 'weather', arguments: JSON.stringify(weather.input) });
    const content = JSON.stringify({ city: weather.input.city, sky: 'Sleet' });
    assert.deepEqual(forecast, { role: 'tool', tool_call_id: weather.toolCallId, content });
    assert.deepEqual(failed, { role: 'tool', tool_call_id: clock.toolCallId, content: 'Stopped' });
  }
});

test('reasoning comes apart from the answer, and can be switched off', async () => {
  const thinker = tokmill(CHATTER, { chatTemplate: `${TEMPLATE}{% if add_generation_prompt %}<think>{% endif %}` });
  const thought = ai.streamText({ ...hello, model: thinker });
  const types = outline(await partsOf(thought.fullStream));
  assert.deepEqual(types.slice(2, -2), ['reasoning-start', 'reasoning-delta', 'reasoning-end']);
  assert.equal((await thought.usage).outputTokenDetails.reasoningTokens, 8);
  assert.equal((await ai.generateText({ ...hello, model: thinker })).reasoningText, await thought.reasoningText);
  for (const own of [{ thinking: false }, { reasoningEffort: 'none' }]) {
    const direct = await ai.generateText({ ...hello, model: thinker, providerOptions: { tokmill: own } });
    assert.ok(direct.text && !direct.reasoningText);
  }
});

test('images and text files are read, and other files are refused', async () => {
  const seer = visionCase('smolvlm');
  const [first, second] = seer.images.map((file) => readFileSync(join(VISION, 'smolvlm', file)));
  const ask = (...content) =>
    ai.generateText({
      model: tokmill(join(VISION, 'smolvlm/hf'), { context: 256 }),
      messages: [{ role: 'user', content }],
      maxOutputTokens: seer.tokens.length,
    });
  const seen = await ask(
    { type: 'image', image: first },
    { type: 'image', image: `data:image/png;base64,${second.toString('base64')}` },
    { type: 'file', mediaType: 'text/plain', data: Buffer.from(seer.prompt) },
  );
  assert.deepEqual([seen.text, seen.usage.inputTokens], [seer.text, seer.prompt_tokens.length]);
  await assert.rejects(ask({ type: 'file', mediaType: 'application/pdf', data: Buffer.from('%PDF') }), {
    code: 'unsupported',
    message: /application\/pdf/,
  });
});

test('what is not supported gives a warning, and what cannot be done an error', async () => {
  const { warnings } = await ai.generateText({
    ...hello,
    headers: { 'x-key': '1' },
    providerOptions: { tokmill: { mirostat: 1 }, openai: { store: true } },
    tools: { search: { type: 'provider', id: 'other.search', args: {}, inputSchema: z.object({}) } },
  });
  assert.deepEqual(
    warnings.map(({ feature }) => feature),
    ['providerOptions.tokmill.mirostat', 'headers', "the provider's tool other.search"],
  );

  const tooLong = { ...hello, prompt: 'Hi '.repeat(3000) };
  await assert.rejects(ai.generateText(tooLong), { name: 'TokmillError', code: 'invalid-input' });
  const parts = await partsOf(ai.streamText({ ...tooLong, onError() {} }).fullStream);
  assert.equal(parts.find(({ type }) => type === 'error').error.code, 'invalid-input');
  assert.equal(parts.at(-1).finishReason, 'error');
});

test('an abort, or cancelling the stream, stops the reply', async (t) => {
  const endless = { maxOutputTokens: 2000, providerOptions: { tokmill: { regex: 'a{100000}' } } };
  const stop = new AbortController();
  const aborted = ai.streamText({ ...hello, ...endless, abortSignal: stop.signal, onChunk: () => stop.abort() });
  assert.equal((await partsOf(aborted.fullStream)).at(-1).type, 'abort');
  await assert.rejects(ai.generateText({ ...hello, abortSignal: stop.signal }), { name: 'AbortError' });

  const { mock } = t.mock.method((await model.load()).chat.completions, 'create');
  const prompt = [{ role: 'user', content: [{ type: 'text', text: 'Hi' }] }];
  const { stream } = await model.doStream({ prompt, ...endless });
  for await (const { type } of stream) if (type === 'text-delta') break;
  assert.ok(mock.calls[0].arguments[1].signal.aborted);
});

test('a model loads once for all its calls, and again after a failure, an abort or its disposal', async (t) => {
  const host = await Server.start({ '/': join(MODELS, 'qwen3') });
  t.after(() => host.close());
  const named = () => tokmill(`${host.url}/model.gguf?signature=1`, { onProgress() {} });
  assert.deepEqual([named().modelId, host.log], [`${host.url}/model.gguf`, []]);

  host.faults = () => ({ status: 404 });
  await assert.rejects(ai.generateText({ ...hello, model: named() }), { code: 'not-found' });
  const stop = new AbortController();
  host.faults = () => stop.abort();
  await assert.rejects(ai.generateText({ ...hello, model: named(), abortSignal: stop.signal }), { name: 'AbortError' });

  // One of three calls leaves during the load that they share.
  const impatient = new AbortController();
  host.faults = () => impatient.abort();
  const left = assert.rejects(named().load({ signal: impatient.signal }), { name: 'AbortError' });
  const [first, second] = await Promise.all([named().load(), named().load(), left]);
  assert.equal(first, second);

  named().dispose();
  await assert.rejects(first.tokenize('Hi'), { code: 'disposed' });
  const interrupted = named().load();
  named().dispose();
  await assert.rejects(interrupted, { code: 'disposed' });

  // A model that has ended, as one does when its GPU is lost, fails one call.
  (await named().load()).dispose();
  await assert.rejects(ai.generateText({ ...hello, model: named() }), { code: 'disposed' });
  assert.ok((await ai.generateText({ ...hello, model: named() })).text);
});

test('a model that is already loaded serves as it is, also in a registry', async () => {
  const loaded = await load(CHATTER, OPTIONS);
  const registry = ai.createProviderRegistry({ tokmill });
  const { text } = await ai.generateText({ ...hello, model: registry.languageModel(`tokmill:${CHATTER}`) });
  assert.equal((await ai.generateText({ ...hello, model: tokmill(loaded) })).text, text);
  tokmill(loaded).dispose();
  await assert.rejects(ai.generateText({ ...hello, model: tokmill(loaded) }), { code: 'disposed' });
});

const encoderCase = (name) => JSON.parse(readFileSync(join(FIXTURES, 'encoders', name, 'case.json')));

test("embeddings are the embedder's own, with a warning for texts that were cut", async (t) => {
  const { texts, tokens } = encoderCase('bert');
  const folder = join(FIXTURES, 'encoders/bert/hf');
  const embedder = await loadEmbedder(folder, OPTIONS);
  t.after(() => embedder.dispose());
  const vectors = (await embedder.embed(texts)).map(({ vector }) => [...vector]);

  const many = await ai.embedMany({ model: tokmill.embeddingModel(folder), values: texts });
  assert.deepEqual([many.embeddings, many.usage.tokens], [vectors, tokens.reduce((sum, count) => sum + count)]);
  assert.match(many.warnings[0].message, /^1 of \d+ texts were cut/);
  const providerOptions = { tokmill: { dimensions: 4 } };
  const one = await ai.embed({ model: tokmill.embeddingModel(embedder), value: texts[0], providerOptions });
  assert.deepEqual([one.embedding.length, one.warnings], [4, []]);
});

test('reranking gives the order of the reference', async () => {
  const { query, texts, scores } = encoderCase('bert-reranker');
  const reranker = tokmill.rerankingModel(join(FIXTURES, 'encoders/bert-reranker/hf'));
  const { ranking } = await ai.rerank({ model: reranker, query, documents: texts, topN: 2 });
  const best = [...scores.keys()].sort((a, b) => scores[b] - scores[a]).slice(0, 2);
  assert.deepEqual(
    ranking.map(({ originalIndex }) => originalIndex),
    best,
  );
});

// Usage: node converse.js BASE_URL
// Runs a tool loop and one more turn through the AI SDK's default provider, and prints what it saw as JSON.

import { createOpenAI } from '@ai-sdk/openai';
import { generateText, stepCountIs, streamText, tool } from 'ai';
import { z } from 'zod';

const baseURL = process.argv[2];
if (!baseURL) throw new Error('give the base URL of a tokmill server');
const model = createOpenAI({ baseURL, apiKey: 'unused' })('any');
const weather = tool({
  inputSchema: z.object({ city: z.string() }),
  execute: ({ city }) => ({ Oslo: 'Sleet', 'São Paulo': 'Sun' })[city],
});

async function streamed(request) {
  const result = streamText(request);
  for await (const part of result.fullStream) {
    if (part.type === 'error') throw part.error;
  }
  return { steps: await result.steps, response: await result.response };
}

async function converse(generate, providerOptions) {
  const messages = [{ role: 'user', content: 'How is the weather?' }];
  const loop = await generate({ model, messages, providerOptions, tools: { weather }, stopWhen: stepCountIs(3) });
  messages.push(...loop.response.messages, { role: 'user', content: 'Thanks' });
  const [next] = (await generate({ model, messages, providerOptions })).steps;
  return {
    reasoning: loop.steps[0].reasoningText,
    calls: loop.steps[0].toolCalls.map((call) => call.input),
    texts: [...loop.steps, next].map((step) => step.text),
    finishes: loop.steps.map((step) => step.finishReason),
    lastPrompt: next.usage.inputTokens,
  };
}

const seen = [];
for (const generate of [generateText, streamed]) {
  seen.push(await converse(generate), await converse(generate, { openai: { store: false } }));
}
console.log(JSON.stringify(seen));

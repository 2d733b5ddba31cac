// The miniature models that take images, and what `transformers` makes of their two pictures.

import assert from 'node:assert/strict';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { FIXTURES, floatsOf } from './fixtures.js';

export const VISION = join(FIXTURES, 'vision');
const LOGPROB_TOLERANCE = 0.02;

export function visionCase(name) {
  return { name, ...JSON.parse(readFileSync(join(VISION, name, 'case.json'))) };
}

/** Runs in the page. It loads a model, and asks it the case's question with the case's pictures. */
export async function look([{ name, images, prompt, tokens }, source, options]) {
  const model = await load(source ?? document.querySelector('input').files, options);
  const pictures = await Promise.all(images.map((file) => fixture(`vision/${name}/${file}`)));
  const reply = model
    .chat()
    .stream(prompt, { images: pictures, maxTokens: tokens.length, temperature: 0, logprobs: 0 });
  const text = await reply.text().finally(() => model.dispose());
  const logprobs = reply.logprobs.map(({ logprob }) => logprob);
  return { text, logprobs, prompt: reply.usage.prompt, backend: model.backend, takesImages: model.takesImages };
}

/** Four greedy tokens can survive a wrong picture, so their probabilities are judged too. */
export function assertSeen(seen, { name, text, tokens, prompt_tokens }) {
  assert.deepEqual([seen.text, seen.prompt, seen.takesImages], [text, prompt_tokens.length, true]);
  const logits = floatsOf(readFileSync(join(VISION, name, 'logits.npy')));
  const width = logits.length / tokens.length;
  for (const [index, token] of tokens.entries()) {
    const row = logits.subarray(index * width, (index + 1) * width);
    const expected = -Math.log(row.reduce((sum, logit) => sum + Math.exp(logit - row[token]), 0));
    assert.ok(
      Math.abs(seen.logprobs[index] - expected) < LOGPROB_TOLERANCE,
      `${name}: ${seen.logprobs[index]}, not ${expected}`,
    );
  }
}

// The part of the app that uses the AI SDK.

import { embed, streamText } from 'ai';
import type { LoadOptions } from 'tokmill';
import { createTokmill, type TokmillLanguageOptions } from 'tokmill/ai-sdk';

async function useSdk(name: string, embedder: string, options: LoadOptions, prompt: string, regex: string) {
  const tokmill = createTokmill(options);
  const providerOptions = { tokmill: { regex } satisfies TokmillLanguageOptions };
  const text = await streamText({ model: tokmill(name), prompt, providerOptions }).text;
  const { embedding } = await embed({ model: tokmill.embeddingModel(embedder), value: prompt });
  tokmill.dispose();
  return { text, vector: embedding };
}

Object.assign(globalThis, { useSdk });

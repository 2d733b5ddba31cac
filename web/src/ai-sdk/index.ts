// The entry `tokmill/ai-sdk`, a provider for the Vercel AI SDK. It imports only types from the SDK.

import type { ProviderV3 } from '@ai-sdk/provider';
import type { Embedder, Reranker } from '../encoders.js';
import { TokmillError } from '../errors.js';
import { load, loadEmbedder, loadReranker } from '../load.js';
import type { Model } from '../model.js';
import type { EncoderOptions, LoadOptions, ModelSource } from '../types.js';
import { TokmillEmbeddingModel, TokmillRerankingModel } from './encoders.js';
import { given } from './holder.js';
import { TokmillLanguageModel } from './language.js';
import { Pool } from './pool.js';

export type { TokmillLanguageOptions } from './request.js';
export type { TokmillEmbeddingModel, TokmillLanguageModel, TokmillRerankingModel };

/** A model that is named by its source loads at its first call. Those of one source and the same options are one model. */
export interface TokmillProvider extends ProviderV3 {
  (source: ModelSource | Model, options?: LoadOptions): TokmillLanguageModel;
  languageModel(source: ModelSource | Model, options?: LoadOptions): TokmillLanguageModel;
  embeddingModel(source: ModelSource | Embedder, options?: EncoderOptions): TokmillEmbeddingModel;
  rerankingModel(source: ModelSource | Reranker, options?: EncoderOptions): TokmillRerankingModel;
  /** Frees every model that this provider has loaded. A later call loads its model again. */
  dispose(): void;
}

/** An encoder's `context` is its length limit, which a default for language models must not set. */
const FOR_LANGUAGE_MODELS: Record<Exclude<keyof LoadOptions, keyof EncoderOptions> | 'context', undefined> = {
  context: undefined,
  cacheMemory: undefined,
  kvCache: undefined,
  draft: undefined,
  draftTokens: undefined,
  draftModel: undefined,
  chatTemplate: undefined,
  projector: undefined,
  maxImageTokens: undefined,
};

/** Makes a provider whose loads have these options, unless a model sets its own. */
export function createTokmill(defaults: LoadOptions = {}): TokmillProvider {
  const encoderDefaults = { ...defaults, ...FOR_LANGUAGE_MODELS };
  const models = new Pool<Model, LoadOptions>(load);
  const embedders = new Pool<Embedder, EncoderOptions>(loadEmbedder);
  const rerankers = new Pool<Reranker, EncoderOptions>(loadReranker);

  const languageModel: TokmillProvider['languageModel'] = (source, options) => {
    const holder = has(source, 'chat') ? given(source) : models.holderOf(source, { ...defaults, ...options });
    return new TokmillLanguageModel(nameOf(source), holder);
  };
  const embeddingModel: TokmillProvider['embeddingModel'] = (source, options) => {
    const settings = { ...encoderDefaults, ...options };
    const holder = has(source, 'embed') ? given(source) : embedders.holderOf(source, settings);
    return new TokmillEmbeddingModel(nameOf(source), holder);
  };
  const rerankingModel: TokmillProvider['rerankingModel'] = (source, options) => {
    const settings = { ...encoderDefaults, ...options };
    const holder = has(source, 'score') ? given(source) : rerankers.holderOf(source, settings);
    return new TokmillRerankingModel(nameOf(source), holder);
  };
  return Object.assign(languageModel, {
    specificationVersion: 'v3' as const,
    languageModel,
    embeddingModel,
    rerankingModel,
    imageModel(): never {
      throw new TokmillError('unsupported', 'tokmill does not generate images');
    },
    dispose(): void {
      for (const pool of [models, embedders, rerankers]) pool.dispose();
    },
  });
}

/** The provider with no defaults. */
export const tokmill: TokmillProvider = createTokmill();

/** Tells a loaded model from a source. `instanceof` would miss one that has outlived a dev server's reload. */
function has<T, Member extends string>(value: T, member: Member): value is Extract<T, Record<Member, unknown>> {
  return typeof value === 'object' && value !== null && member in value;
}

/** The AI SDK shows it in warnings and telemetry, so it leaves out a URL's query, which may be a signature. */
function nameOf(source: unknown): string {
  if (typeof source === 'string' || source instanceof URL) return String(source).replace(/\?.*/s, '');
  return (source as File | undefined)?.name ?? 'local';
}

// Embedders and rerankers for the AI SDK.

import type {
  EmbeddingModelV3,
  EmbeddingModelV3CallOptions,
  EmbeddingModelV3Result,
  RerankingModelV3,
  RerankingModelV3CallOptions,
  SharedV3Warning,
} from '@ai-sdk/provider';
import type { Embedder, Reranker } from '../encoders.js';
import type { EmbedOptions, RerankOptions } from '../types.js';
import { ownOptions, ProvidedModel } from './base.js';

type Ranking = Awaited<ReturnType<RerankingModelV3['doRerank']>>;

export class TokmillEmbeddingModel extends ProvidedModel<Embedder> implements EmbeddingModelV3 {
  /** The embedder reads a long list in slices by itself. */
  readonly maxEmbeddingsPerCall = Number.POSITIVE_INFINITY;
  readonly supportsParallelCalls = false;

  async doEmbed(call: EmbeddingModelV3CallOptions): Promise<EmbeddingModelV3Result> {
    const { options, warnings } = ownOptions<EmbedOptions>(call, ['promptName', 'dimensions']);
    const signal = call.abortSignal;
    const results = await this.holder.use(signal, (embedder) => embedder.embed(call.values, { ...options, signal }));
    return {
      embeddings: results.map(({ vector }) => Array.from(vector)),
      usage: { tokens: results.reduce((sum, { tokens }) => sum + tokens, 0) },
      warnings: [...warnings, ...cutWarnings(results)],
    };
  }
}

export class TokmillRerankingModel extends ProvidedModel<Reranker> implements RerankingModelV3 {
  async doRerank(call: RerankingModelV3CallOptions): Promise<Ranking> {
    const { options, warnings } = ownOptions<RerankOptions>(call, ['instruction']);
    const { query, documents, topN, abortSignal: signal } = call;
    const texts = documents.type === 'text' ? documents.values : documents.values.map((value) => JSON.stringify(value));
    const results = await this.holder.use(signal, (reranker) => reranker.score(query, texts, { ...options, signal }));
    // Scores near 0 and 1 can round to the same number, where their logits do not.
    const best = results.map((result, index) => ({ ...result, index })).sort((a, b) => b.logit - a.logit);
    return {
      ranking: best.slice(0, topN).map(({ index, score }) => ({ index, relevanceScore: score })),
      warnings: [...warnings, ...cutWarnings(results)],
    };
  }
}

function cutWarnings(results: readonly { droppedTokens: number }[]): SharedV3Warning[] {
  const cut = results.filter(({ droppedTokens }) => droppedTokens > 0);
  if (cut.length === 0) return [];
  return [{ type: 'other', message: `${cut.length} of ${results.length} texts were cut to the model's length limit.` }];
}

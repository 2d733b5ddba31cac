// Embedders and rerankers. Their worker and its wasm are fetched when the first is loaded.

import type { Connection } from './connection.js';
import { TokmillError } from './errors.js';
import { requireText, toJson } from './json.js';
import type { EmbedderDescription, EncoderDescription, EncoderMethods } from './protocol.js';
import type { Backend, Embedding, EmbedOptions, Relevance, RerankOptions } from './types.js';

abstract class Encoder {
  readonly backend: Backend;
  /** Why `auto` did not take WebGPU. */
  readonly fallbackReason: string | undefined;
  /** The threads that it has on the CPU. On WebGPU it is 1. */
  readonly threads: number;
  /** The most tokens that the model reads of a text, or of a query and a document together. The rest is cut off. */
  readonly maxTokens: number;
  /** @internal */
  protected readonly connection: Connection<EncoderMethods>;

  /** @internal */
  constructor(connection: Connection<EncoderMethods>, description: EncoderDescription) {
    this.connection = connection;
    this.backend = description.backend;
    this.fallbackReason = description.fallbackReason;
    this.threads = description.threads;
    this.maxTokens = description.maxTokens;
  }

  /** Frees the model's memory. Calls that are waiting, and later ones, reject with the code `disposed`. */
  dispose(): void {
    this.connection.close();
  }
}

/** Turns texts into vectors. */
export class Embedder extends Encoder {
  /** The length of a vector that has not been shortened. */
  readonly dimensions: number;
  /** What the option `promptName` may be. */
  readonly promptNames: readonly string[];

  /** @internal */
  constructor(connection: Connection<EncoderMethods>, description: EmbedderDescription) {
    super(connection, description);
    this.dimensions = description.dimensions;
    this.promptNames = description.promptNames;
  }

  /** Gives a vector for each text. A list is faster than a call for each, and gives the same vectors. */
  embed(texts: readonly string[], options?: EmbedOptions): Promise<Embedding[]>;
  embed(text: string, options?: EmbedOptions): Promise<Embedding>;
  async embed(texts: string | readonly string[], options: EmbedOptions = {}): Promise<unknown> {
    if (typeof texts === 'string') return (await this.embed([texts], options))[0];
    requireTexts('texts', texts);
    const { signal, ...rest } = options;
    return this.connection.call('embed', { texts: [...texts], options: toJson(rest) }, undefined, signal);
  }
}

/** Scores documents against a query. */
export class Reranker extends Encoder {
  /** Gives the relevance of each document, in the order of `documents`. */
  async score(query: string, documents: readonly string[], options: RerankOptions = {}): Promise<Relevance[]> {
    requireText('the query', query);
    requireTexts('documents', documents);
    const { signal, ...rest } = options;
    return this.connection.call('score', { query, texts: [...documents], options: toJson(rest) }, undefined, signal);
  }
}

function requireTexts(name: string, texts: unknown): void {
  if (!Array.isArray(texts)) throw new TokmillError('invalid-input', `${name} must be a list of strings`);
  for (const [index, text] of texts.entries()) requireText(`${name}[${index}]`, text);
}

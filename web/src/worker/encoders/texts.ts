// What the worker of an embedder or a reranker does for each call.

import type { EncoderDescription, EncoderMethods, Loading } from '../../protocol.js';
import type { Embedder, Reranker } from '../core/encoders_cpu.js';
import { findAll, obtain } from '../loading.js';
import { Placer } from '../placer.js';
import { type Caller, type Handlers, report, Turns } from '../serve.js';

/** How much text a thread reads before the worker looks for an abort and lets other calls in. A GPU needs more to be busy. */
const SLICE_CHARACTERS = { cpu: 2048, webgpu: 32_768 };
/** What a text's special tokens count for. */
const FRAME_CHARACTERS = 16;

const turns = new Turns();
let encoder: Embedder | Reranker;
let sliceCharacters: number;

async function load<Description extends EncoderDescription>(
  task: 'embed' | 'rerank',
  loading: Loading,
): Promise<Description> {
  const placer = await Placer.open('encoders', loading);
  const { folder } = await obtain(await findAll(loading), async ({ files }) => {
    const headers = await files.peek();
    await placer.examine((wasm, options) => wasm.checkEncoder(headers, task, options));
  });
  const { result, placed, threads } = await placer.load<Embedder | Reranker>((wasm, options) =>
    (task === 'embed' ? wasm.Embedder : wasm.Reranker).load(folder, options, report),
  );
  encoder = result;
  sliceCharacters = SLICE_CHARACTERS[placed.backend] * threads;
  return { ...JSON.parse(encoder.describe()), ...placed, threads };
}

/** `repeated` counts the characters that the model reads with every text. No texts are one slice, to check options. */
function* slices(texts: readonly string[], repeated: number): Generator<string[]> {
  let slice: string[] = [];
  let characters = 0;
  for (const text of texts) {
    if (characters >= sliceCharacters) {
      yield slice;
      slice = [];
      characters = 0;
    }
    slice.push(text);
    characters += text.length + repeated + FRAME_CHARACTERS;
  }
  yield slice;
}

async function inTurns<T>(
  all: Iterable<string[]>,
  caller: Caller,
  read: (slice: string[]) => Promise<T[]>,
): Promise<T[]> {
  const results = [];
  for (const slice of all) results.push(...(await turns.take(caller, () => read(slice))));
  return results;
}

export const textHandlers: Handlers<EncoderMethods> = {
  loadEmbedder: (loading) => load('embed', loading),
  loadReranker: (loading) => load('rerank', loading),
  embed: ({ texts, options }, caller) =>
    inTurns(slices(texts, 0), caller, (slice) => (encoder as Embedder).embed(slice, options)),
  score: ({ query, texts, options }, caller) =>
    inTurns(slices(texts, query.length), caller, (slice) => (encoder as Reranker).score(query, slice, options)),
};

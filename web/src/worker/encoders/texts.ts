// What the worker of an embedder or a reranker does for each call.

import type { EncoderDescription, EncoderMethods, Loading } from '../../protocol.js';
import { checkEncoder, Embedder, Reranker } from '../core/encoders.js';
import type { ModelFolder } from '../files.js';
import { bringUp, findAll, obtain } from '../loading.js';
import { type Caller, type Handlers, report, Turns } from '../serve.js';

/** How much text is read before the worker looks for an abort and lets other calls in. A GPU needs more to be busy. */
const SLICE_CHARACTERS = { cpu: 2048, webgpu: 32_768 };
/** What a text's special tokens count for. */
const FRAME_CHARACTERS = 16;

const turns = new Turns();
let embedder: Embedder;
let reranker: Reranker;
let sliceCharacters: number;

async function filesFor(task: 'embed' | 'rerank', loading: Loading): Promise<ModelFolder> {
  const parts = await findAll(loading);
  const obtained = await obtain(parts, async ({ files }) => checkEncoder(await files.peek(), task, loading.options));
  return obtained.folder;
}

function describe<Description extends EncoderDescription>(model: Embedder | Reranker): Description {
  const description: Description = JSON.parse(model.describe());
  sliceCharacters = SLICE_CHARACTERS[description.backend];
  return description;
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
  async loadEmbedder(loading) {
    const folder = await filesFor('embed', loading);
    embedder = await bringUp(loading, () => Embedder.load(folder, loading.options, report));
    return describe(embedder);
  },
  async loadReranker(loading) {
    const folder = await filesFor('rerank', loading);
    reranker = await bringUp(loading, () => Reranker.load(folder, loading.options, report));
    return describe(reranker);
  },
  embed: ({ texts, options }, caller) => inTurns(slices(texts, 0), caller, (slice) => embedder.embed(slice, options)),
  score: ({ query, texts, options }, caller) =>
    inTurns(slices(texts, query.length), caller, (slice) => reranker.score(query, slice, options)),
};

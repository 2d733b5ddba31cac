import { Connection } from './connection.js';
import { Embedder, Reranker } from './encoders.js';
import { TokmillError } from './errors.js';
import { toJson } from './json.js';
import { Model } from './model.js';
import { namedBlobs } from './names.js';
import { type EncoderMethods, HUB, type Loading, type Source } from './protocol.js';
import type { EncoderOptions, LoadOptions, ModelSource, Verdict } from './types.js';

function startChatWorker(): Worker {
  return new Worker(new URL('./worker/main.js', import.meta.url), { type: 'module', name: 'tokmill' });
}

function startEncoderWorker(): Worker {
  return new Worker(new URL('./worker/encoders/main.js', import.meta.url), { type: 'module', name: 'tokmill' });
}

/** Downloads a model if need be, and brings it onto the GPU or into memory, in a worker of its own. */
export async function load(source: ModelSource, options: LoadOptions = {}): Promise<Model> {
  const request = loading(source, options);
  const connection = new Connection(startChatWorker, options.onProgress);
  const loaded = connection.call('load', request, undefined, options.signal);
  return new Model(connection, await closingOnFailure(connection, loaded));
}

/** As `load`, for a model that turns texts into vectors. */
export async function loadEmbedder(source: ModelSource, options: EncoderOptions = {}): Promise<Embedder> {
  const request = loading(source, options);
  const connection = new Connection<EncoderMethods>(startEncoderWorker, options.onProgress);
  const loaded = connection.call('loadEmbedder', request, undefined, options.signal);
  return new Embedder(connection, await closingOnFailure(connection, loaded));
}

/** As `load`, for a model that scores documents against a query. */
export async function loadReranker(source: ModelSource, options: EncoderOptions = {}): Promise<Reranker> {
  const request = loading(source, options);
  const connection = new Connection<EncoderMethods>(startEncoderWorker, options.onProgress);
  const loaded = connection.call('loadReranker', request, undefined, options.signal);
  return new Reranker(connection, await closingOnFailure(connection, loaded));
}

function closingOnFailure<T>(connection: { close(): void }, loaded: Promise<T>): Promise<T> {
  return loaded.catch((thrown) => {
    connection.close();
    throw thrown instanceof TokmillError ? new TokmillError(thrown.code, withAdvice(thrown.message)) : thrown;
  });
}

/** The runtime's advice names its own functions, and the wasm that `load` uses knows no encoder's architecture. */
function withAdvice(message: string): string {
  if (/the architecture \S*(bert|embedding)\S* is not supported;/.test(message))
    return `${message}. For an embedder or a reranker, use loadEmbedder or loadReranker`;
  return message
    .replace(/`tokmill \w+`, or (`\w+`) in a program/, '$1')
    .replace('load_embedder', 'loadEmbedder')
    .replace('load_reranker', 'loadReranker');
}

/**
 * Reads only a model's header, and says whether `load` with these options will succeed here. It rejects if the model
 * cannot be reached.
 */
export async function check(source: ModelSource, options: LoadOptions = {}): Promise<Verdict> {
  const request = loading(source, options);
  const connection = new Connection(startChatWorker);
  const finding = await connection.call('check', request, undefined, options.signal).finally(() => connection.close());
  if ('failure' in finding) {
    return {
      runs: false,
      needs: finding.needs,
      error: new TokmillError(finding.failure.code, finding.failure.message),
    };
  }
  const { backend, fallbackReason } = finding.placed;
  return { runs: true, needs: finding.needs, backend, fallbackReason: fallbackReason ?? undefined };
}

function loading(source: ModelSource, options: LoadOptions): Loading {
  const { draftModel, projector, cache = true, hubUrl = HUB, hubToken, onProgress, signal, ...rest } = options;
  const hub = absolute(hubUrl).replace(/\/+$/, '');
  return {
    model: cloneable(source),
    draftModel: draftModel === undefined ? undefined : cloneable(draftModel),
    projector: projector === undefined ? undefined : cloneable(projector),
    access: { cache, hubUrl: hub === HUB ? undefined : hub, hubToken },
    options: toJson(rest),
  };
}

function absolute(url: string | URL): string {
  try {
    return new URL(url, globalThis.document?.baseURI ?? location.href).href;
  } catch {
    throw new TokmillError('invalid-input', `${url} is not a URL`);
  }
}

function cloneable(source: ModelSource): Source {
  if (source === '') throw new TokmillError('invalid-input', "the model's name is empty");
  if (typeof source === 'string' || source instanceof URL) return { text: String(source), url: absolute(source) };
  const blobs = source instanceof Blob ? [source] : Array.from(source ?? []);
  if (blobs.length > 0 && blobs.every((blob) => blob instanceof Blob)) return { blobs: namedBlobs(blobs) };
  throw new TokmillError('invalid-input', 'a model is a hub name, a URL, a File or Blob, or a list of Files or Blobs');
}

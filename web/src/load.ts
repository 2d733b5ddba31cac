import { Connection } from './connection.js';
import { Embedder, Reranker } from './encoders.js';
import { TokmillError } from './errors.js';
import { toJson } from './json.js';
import { Model } from './model.js';
import { namedBlobs } from './names.js';
import { platform } from './platform.js';
import type { EncoderMethods, Loading, Source } from './protocol.js';
import type { EncoderOptions, LoadOptions, ModelSource, Verdict } from './types.js';
import type { StartWorker } from './workers.js';

/** As on the command line. */
const MAX_THREADS = 1024;

function starter(options: EncoderOptions): StartWorker {
  return (events) => platform.startWorker(events, options);
}

/** Downloads a model if need be, and brings it onto the GPU or into memory, in a worker of its own. */
export async function load(source: ModelSource, options: LoadOptions = {}): Promise<Model> {
  const request = loading(source, options);
  const connection = new Connection(starter(options), 'model', options);
  const loaded = connection.call('load', request, undefined, options.signal);
  return new Model(connection, await closingOnFailure(connection, loaded));
}

/** As `load`, for a model that turns texts into vectors. */
export async function loadEmbedder(source: ModelSource, options: EncoderOptions = {}): Promise<Embedder> {
  const request = loading(source, options);
  const connection = new Connection<EncoderMethods>(starter(options), 'encoders', options);
  const loaded = connection.call('loadEmbedder', request, undefined, options.signal);
  return new Embedder(connection, await closingOnFailure(connection, loaded));
}

/** As `load`, for a model that scores documents against a query. */
export async function loadReranker(source: ModelSource, options: EncoderOptions = {}): Promise<Reranker> {
  const request = loading(source, options);
  const connection = new Connection<EncoderMethods>(starter(options), 'encoders', options);
  const loaded = connection.call('loadReranker', request, undefined, options.signal);
  return new Reranker(connection, await closingOnFailure(connection, loaded));
}

function closingOnFailure<T>(connection: { close(): void }, loaded: Promise<T>): Promise<T> {
  return loaded.catch((thrown) => {
    connection.close();
    throw thrown;
  });
}

/**
 * Reads only a model's header, and says whether `load` with these options will succeed here. It rejects if the model
 * cannot be reached.
 */
export async function check(source: ModelSource, options: LoadOptions = {}): Promise<Verdict> {
  const request = loading(source, options);
  const connection = new Connection(starter(options), 'model', { onWarning: options.onWarning });
  const finding = await connection.call('check', request, undefined, options.signal).finally(() => connection.close());
  if ('failure' in finding) {
    return {
      runs: false,
      needs: finding.needs,
      error: new TokmillError(finding.failure.code, finding.failure.message),
    };
  }
  const { backend, fallbackReason } = finding.placed;
  return { runs: true, needs: finding.needs, backend, fallbackReason };
}

function loading(source: ModelSource, options: LoadOptions): Loading {
  const { draftModel, projector, threads, cache, hubUrl, hubToken, workerUrl, onProgress, onWarning, signal, ...rest } =
    options;
  return {
    model: cloneable(source),
    draftModel: draftModel === undefined ? undefined : cloneable(draftModel),
    projector: projector === undefined ? undefined : cloneable(projector),
    access: platform.access(options),
    threads: threadCount(threads),
    options: toJson(rest),
  };
}

/** As for the other options, null means that it is not set. */
function threadCount(asked: number | undefined): number | undefined {
  if (asked === undefined || asked === null) return undefined;
  if (Number.isInteger(asked) && asked >= 1 && asked <= MAX_THREADS) return asked;
  throw new TokmillError(
    'invalid-input',
    `threads must be a whole number from 1 to ${MAX_THREADS}, not ${toJson(asked)}`,
  );
}

function cloneable(source: ModelSource): Source {
  if (typeof source === 'string' && source.trim() === '')
    throw new TokmillError('invalid-input', "the model's name is empty");
  if (typeof source === 'string' || source instanceof URL) return platform.locate(source);
  const blobs = source instanceof Blob ? [source] : Array.from(source ?? []);
  if (blobs.length > 0 && blobs.every((blob) => blob instanceof Blob)) return { blobs: namedBlobs(blobs) };
  throw new TokmillError('invalid-input', 'a model is a hub name, a URL, a File or Blob, or a list of Files or Blobs');
}

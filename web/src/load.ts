import { Connection } from './connection.js';
import { TokmillError } from './errors.js';
import { toJson } from './json.js';
import { Model } from './model.js';
import { HUB, type Loading, type Source } from './protocol.js';
import type { LoadOptions, ModelSource, Verdict } from './types.js';

/** Downloads a model if need be, and brings it onto the GPU or into memory, in a worker of its own. */
export async function load(source: ModelSource, options: LoadOptions = {}): Promise<Model> {
  const [request, connection] = [loading(source, options), new Connection()];
  try {
    return new Model(connection, await connection.call('load', request, options.onProgress, options.signal));
  } catch (thrown) {
    connection.close();
    throw thrown;
  }
}

/**
 * Reads only a model's header, and says whether `load` with these options will succeed here. It rejects if the model
 * cannot be reached.
 */
export async function check(source: ModelSource, options: LoadOptions = {}): Promise<Verdict> {
  const [request, connection] = [loading(source, options), new Connection()];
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
  const { draftModel, cache = true, hubUrl = HUB, hubToken, onProgress, signal, ...rest } = options;
  const hub = absolute(hubUrl).replace(/\/+$/, '');
  return {
    model: cloneable(source),
    draftModel: draftModel === undefined ? undefined : cloneable(draftModel),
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
  if (blobs.length > 0 && blobs.every((blob) => blob instanceof Blob)) return { blobs };
  throw new TokmillError('invalid-input', 'a model is a hub name, a URL, a File or Blob, or a list of Files or Blobs');
}

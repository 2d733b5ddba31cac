// The models of one provider. Programs name a model anew for each call, and that must not load it anew.

import type { EncoderOptions, ModelSource } from '../types.js';
import { type Holder, Lazy } from './holder.js';

type Load<T, Options> = (source: ModelSource, options: Options) => Promise<T>;

export class Pool<T extends { dispose(): void }, Options extends EncoderOptions> {
  readonly #load: Load<T, Options>;
  readonly #models = new Map<string, Lazy<T>>();

  constructor(load: Load<T, Options>) {
    this.#load = load;
  }

  holderOf(source: ModelSource, options: Options): Holder<T> {
    // A `FileList` changes with its input.
    const files = isList(source) ? Array.from(source) : source;
    const key = keyOf(files, options);
    const load = (signal: AbortSignal): Promise<T> =>
      this.#load(files, { ...options, signal: options.signal ? AbortSignal.any([signal, options.signal]) : signal });
    return {
      use: (signal, work) => {
        const model = this.#models.get(key) ?? new Lazy<T>();
        this.#models.set(key, model);
        return model.use(load, signal, work);
      },
      dispose: () => this.#dispose(key),
    };
  }

  dispose(): void {
    for (const key of this.#models.keys()) this.#dispose(key);
  }

  #dispose(key: string): void {
    this.#models.get(key)?.dispose();
    this.#models.delete(key);
  }
}

function isList(value: unknown): value is ArrayLike<Blob> {
  return typeof value === 'object' && value !== null && 'length' in value;
}

const blobNumbers = new WeakMap<Blob, number>();
let lastBlobNumber = 0;

/** It is the same for loads that give the same model. JSON leaves out the callbacks. */
function keyOf(source: ModelSource, { signal, ...options }: EncoderOptions): string {
  const names = Object.keys(options).sort() as (keyof typeof options)[];
  const sorted = Object.fromEntries(names.map((name) => [name, options[name]]));
  return JSON.stringify({ source, options: sorted }, (_, value) => {
    if (!(value instanceof Blob)) return isList(value) ? Array.from(value) : value;
    if (!blobNumbers.has(value)) blobNumbers.set(value, ++lastBlobNumber);
    return { blob: blobNumbers.get(value) };
  });
}

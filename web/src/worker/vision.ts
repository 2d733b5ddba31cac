// A language model's images. They are decoded and encoded by a further worker, which starts when the first one comes.

import { Connection, type Listeners } from '../connection.js';
import type { Attachment } from '../protocol.js';
import type { Model, SeenImage } from './core/chat_cpu.js';
import type { Facts, TowerMethods, TowerRequest } from './encoders/protocol.js';
import { platform } from './platform.js';
import { type Caller, report, Turns, warn } from './serve.js';

type Seen = SeenImage & { source: Attachment['source'] };

/** The page hears of the tower as it does of the model. */
const RELAY: Listeners = {
  onProgress: ({ stage, done, total }) => report(stage, done, total),
  onWarning: ({ code, message }) => warn(code, message),
};

export class Vision {
  readonly #turns = new Turns();
  /** By the attachment's id, so that a chat's earlier images cost a turn nothing. */
  readonly #facts = new Map<number | undefined, Facts>();
  /** As JSON, by width and height. The wasm cannot wait for one. */
  readonly #layouts = new Map<string, string>();
  /** The images of the reply that is running. */
  #shown: Seen[] = [];
  #worker: Connection<TowerMethods> | undefined;
  #isLoaded = false;

  constructor(
    private readonly model: Model,
    private readonly request: TowerRequest,
  ) {}

  async load(caller: Caller): Promise<undefined> {
    await this.#withWorker(caller, (worker) => this.#loadTower(worker, caller));
  }

  /** Makes the images ready for a prompt. Replies without any do not wait for that. */
  async see(images: Attachment[], caller: Caller): Promise<Seen[]> {
    if (images.length === 0) return [];
    return this.#withWorker(caller, async (worker) => {
      const seen = [];
      // A bad image should not wait for the tower's download.
      for (const { id, source } of images) {
        const facts = this.#facts.get(id) ?? (await worker.call('identify', source, undefined, caller.signal));
        if (id !== undefined) this.#facts.set(id, facts);
        seen.push({ ...facts, source });
      }
      await this.#loadTower(worker, caller);
      for (const { width, height } of seen) {
        const size = `${width}x${height}`;
        if (!this.#layouts.has(size)) this.#layouts.set(size, await worker.call('layout', { width, height }));
      }
      return seen;
    });
  }

  /** Adds the files that a saved chat keeps. */
  async withFiles(images: Seen[]): Promise<Seen[]> {
    for (const image of images) image.file = await this.#worker?.call('fileOf', image.source);
    return images;
  }

  /** Runs a reply, during which the wasm may ask for the rows of these images. */
  showing(images: Seen[], reply: () => Promise<void>): Promise<void> {
    this.#shown = images;
    return reply().finally(() => (this.#shown = []));
  }

  /** A worker whose tower has not loaded is ended on any failure, which also stops its download on an abort. */
  #withWorker<T>(caller: Caller, work: (worker: Connection<TowerMethods>) => Promise<T>): Promise<T> {
    return this.#turns.take(caller, async () => {
      this.#worker ??= new Connection(platform.startWorker, 'encoders', RELAY);
      try {
        if (!this.#isLoaded) await this.#worker.call('open', this.request, undefined, caller.signal);
        return await work(this.#worker);
      } finally {
        if (!this.#isLoaded) {
          this.#worker.close();
          this.#worker = undefined;
        }
      }
    });
  }

  async #loadTower(worker: Connection<TowerMethods>, { signal }: Caller): Promise<void> {
    if (this.#isLoaded) return;
    this.model.installVision({
      ...(await worker.call('loadTower', undefined, undefined, signal)),
      layout: (width, height) => this.#layouts.get(`${width}x${height}`) as string,
      encode: (identity, span) => {
        const { source } = this.#shown.find((image) => `${image.identity}` === `${identity}`) as Seen;
        return worker.call('encode', { identity, source, span });
      },
    });
    this.#isLoaded = true;
  }
}

import { Chat } from './chat.js';
import type { Connection } from './connection.js';
import { requireText } from './json.js';
import { Completions } from './openai.js';
import type { Description } from './protocol.js';
import { generate, Reply } from './reply.js';
import type { Backend, GenerateOptions } from './types.js';

/** A loaded model. It generates one reply at a time, and others wait their turn. */
export class Model {
  readonly backend: Backend;
  /** Why `auto` did not take WebGPU. */
  readonly fallbackReason: string | undefined;
  /** The threads that it has on the CPU. On WebGPU it is 1. */
  readonly threads: number;
  /** The most tokens that a prompt and its reply have together. */
  readonly context: number;
  /** Whether the model can chat, and not only `complete`. */
  readonly hasChatTemplate: boolean;
  /** Whether its messages may have images. */
  readonly takesImages: boolean;
  /** Starts a conversation. `chat.completions.create` is OpenAI's call, for callers that keep the history. */
  readonly chat: { (options?: { system?: string }): Chat; readonly completions: Completions };
  readonly #connection: Connection;

  /** @internal */
  constructor(connection: Connection, description: Description) {
    this.#connection = connection;
    this.backend = description.backend;
    this.fallbackReason = description.fallbackReason;
    this.threads = description.threads;
    this.context = description.context;
    this.hasChatTemplate = description.hasChatTemplate;
    this.takesImages = description.takesImages;
    const chat = ({ system }: { system?: string } = {}): Chat => new Chat(connection, system);
    this.chat = Object.assign(chat, { completions: new Completions(connection) });
  }

  /** Continues `text`, with no chat template. Control tokens that it spells are read as such. */
  complete(text: string, options: GenerateOptions = {}): Reply {
    requireText('the text', text);
    return new Reply(generate(this.#connection, { text }, options), options.signal);
  }

  /** `addSpecial` adds the tokens that the model wants around a prompt, such as its BOS. */
  async tokenize(text: string, { addSpecial = false }: { addSpecial?: boolean } = {}): Promise<number[]> {
    requireText('the text', text);
    return this.#connection.call('tokenize', { text, addSpecial });
  }

  /** Fetches and loads what images need, which the first one would wait for. It reports to the load's `onProgress`. */
  loadVision({ signal }: { signal?: AbortSignal } = {}): Promise<void> {
    return this.#connection.call('loadVision', undefined, undefined, signal);
  }

  /** Frees the model's memory. Calls that are waiting, and later ones, reject with the code `disposed`. */
  dispose(): void {
    this.#connection.close();
  }
}

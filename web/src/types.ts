import type { TokmillError } from './errors.js';

/** A class of the DOM. A program for Node.js is compiled without those. */
type FromDom<Name extends string> = typeof globalThis extends Record<Name, { prototype: infer T }> ? T : never;

/**
 * A hub name (`owner/repo`, with any `@revision` and `:Q4_K_M`, or the address of its page), the URL of a GGUF file or
 * of a safetensors folder, or a model's files. Blobs that have no names are the shards of a split GGUF, in order.
 * In Node.js it may also be the path of a file or a folder.
 */
export type ModelSource = string | URL | Blob | readonly Blob[] | FromDom<'FileList'>;

export type Backend = 'webgpu' | 'cpu';

export interface Progress {
  /** Later releases may add stages. */
  readonly stage: 'download' | 'compile' | 'upload';
  /** Bytes, or for `compile` kinds of step. */
  readonly done: number;
  /** Zero while a server has not told the size. */
  readonly total: number;
}

/** How much of a prompt the model has read, in tokens. Those that were cached count as done. */
export interface PromptProgress {
  readonly stage: 'prompt';
  readonly done: number;
  readonly total: number;
}

/** Something that the user may want to know, and that does not stop the work. */
export interface Warning {
  /**
   * `retrying` comes within a few seconds of a cut, refused or stalled transfer, and `resumed` when it goes on. Later
   * releases may add codes.
   */
  readonly code: 'retrying' | 'resumed' | 'not-cached' | 'outdated' | 'token-rejected' | 'other';
  readonly message: string;
}

/** The options of `loadEmbedder` and `loadReranker`. `load` has them too. */
export interface EncoderOptions {
  /** `auto`, the default, takes WebGPU if there is a hardware adapter on which the model fits, and else the CPU. */
  backend?: Backend | 'auto';
  /** The most tokens that are read of a text. The default is the limit in the model's files. */
  context?: number;
  /**
   * The threads to use on the CPU. The default is one for each core, up to 8. A page that is not cross-origin isolated
   * has one, whatever is asked.
   */
  threads?: number;
  /** Quantises float matrices as they load. */
  quantize?: 'q8_0' | 'q4_0';
  /** With `false`, the cache is neither read nor written. */
  cache?: boolean;
  /** A mirror of `https://huggingface.co`. */
  hubUrl?: string | URL;
  /** For a private or gated model. It goes to the hub only. */
  hubToken?: string;
  /**
   * Where the package's `dist/worker/main.js` is served, if the bundler does not take care of it. It may be on another
   * origin. Node.js does not use it.
   */
  workerUrl?: string | URL;
  onProgress?: (progress: Progress) => void;
  /** Gets the warnings of the load, and the model's later ones, in place of `console.warn`. */
  onWarning?: (warning: Warning) => void;
  signal?: AbortSignal;
}

export interface LoadOptions extends EncoderOptions {
  /**
   * The most tokens that a prompt and its reply have together. The default is what the model was trained for, or as
   * much of that as `cacheMemory` holds.
   */
  context?: number;
  /** The most bytes that the KV cache and recurrent state of all the model's chats take together. */
  cacheMemory?: number;
  /** How keys and values are stored. The default is `f16`. */
  kvCache?: 'f16' | 'q8_0' | 'q4_0';
  /** Decodes speculatively. The text is the same as without. */
  draft?: 'none' | 'ngram' | 'mtp';
  /** The most drafts that a step verifies, from 1 to 3. The default is 2 for `mtp` and 3 for `ngram`. */
  draftTokens?: number;
  /** A GGUF file with the model's MTP head, to draft with. */
  draftModel?: ModelSource;
  /** The text of a Jinja chat template, to use in place of the model's. */
  chatTemplate?: string;
  /** The GGUF file with the model's vision tower. The default is the one beside it on the hub, or among its Files. */
  projector?: ModelSource;
  /** The most tokens that one image becomes. The default is what the model's own processor allows. */
  maxImageTokens?: number;
}

/** What a model needs. */
export interface Needs {
  /** What is not in the cache yet. */
  readonly downloadBytes: number;
  /** The weights, on the GPU or in wasm memory. */
  readonly weightBytes: number;
  /** The KV cache and any recurrent state of a full context. The cache starts empty, and grows with the tokens. */
  readonly stateBytes: number;
  /** The tokens that `stateBytes` has room for, which is the context that a load would give. */
  readonly context: number;
}

/** Whether a model will run here. `needs` is missing if its header is refused. */
export type Verdict =
  | { readonly runs: true; readonly needs: Needs; readonly backend: Backend; readonly fallbackReason?: string }
  | { readonly runs: false; readonly needs?: Needs; readonly error: TokmillError };

export type ReasoningEffort = 'none' | 'minimal' | 'low' | 'medium' | 'high' | 'xhigh' | 'max';

/** What is not set takes the model's own default. A model with no defaults is greedy. */
export interface GenerateOptions {
  /** Divides the logits. Zero always takes the most likely token. */
  temperature?: number;
  /** Keeps this many of the most likely tokens. Zero keeps all. */
  topK?: number;
  /** Keeps the most likely tokens that together have this probability. */
  topP?: number;
  /** Keeps the tokens that have at least this share of the top probability. */
  minP?: number;
  /** Above 1, makes each token of the prompt and the reply so far less likely. */
  repetitionPenalty?: number;
  /** How many of the latest tokens `repetitionPenalty` looks at. The default is all. */
  repetitionWindow?: number;
  /** Is taken from the logit of each token that is in the reply so far. It is usually from 0 to 2. */
  presencePenalty?: number;
  /** As `presencePenalty`, but it is taken once for each time that the token is in the reply. */
  frequencyPenalty?: number;
  /** For token ids, what is added to their logits before any penalty. `false` bans a token. */
  logitBias?: Readonly<Record<number, number | false>>;
  /** Makes sampling repeatable, for one release on one device. */
  seed?: number;
  /** The default is 32,768, or if the model was loaded with a `context`, all that it has room for. */
  maxTokens?: number;
  /** Texts before which the answer ends. Reasoning and tool calls may contain them. */
  stop?: string | readonly string[];
  /** Makes the answer JSON that follows this JSON Schema. The model does not see it, so the prompt should say. */
  jsonSchema?: object;
  /** Makes the whole answer match this regular expression. */
  regex?: string;
  tools?: readonly Tool[];
  /** The default is `auto`. */
  toolChoice?: 'auto' | 'none' | 'required' | { readonly name: string };
  /** With `false`, the reply ends at its first call. */
  parallelToolCalls?: boolean;
  /** Whether a model that can reason before it answers does so. The default is its template's. */
  thinking?: boolean;
  /** How much the model reasons. A template that refuses the level gets the nearest that it takes. */
  reasoningEffort?: ReasoningEffort;
  /** Further variables for the chat template, under the names that it uses. */
  templateVariables?: Readonly<Record<string, unknown>>;
  /** Goes on from the end of the last message, which must be the assistant's. The reply has only the new text. */
  continueFinalMessage?: boolean;
  /** Reports the log-probability of each token, and of this many of the likeliest in its place, from 0 to 20. */
  logprobs?: number;
  /** Follows the reading of the prompt. Its last call has `done` equal to `total`, and comes before the first piece. */
  onProgress?: (progress: PromptProgress) => void;
  signal?: AbortSignal;
}

/** A function that the model may call. */
export interface Tool {
  readonly name: string;
  readonly description?: string;
  /** A JSON Schema of an object. */
  readonly parameters?: object;
  /** Holds a call to the schema even when the model is free not to call. */
  readonly strict?: boolean | null;
}

export interface ToolCall {
  readonly id: string;
  readonly name: string;
  /** A JSON object, as text. */
  readonly arguments: string;
}

/** A PNG, JPEG or WebP file, or pixels from anywhere. A bitmap may be closed once it has been passed. */
export type Picture = Blob | FromDom<'ImageBitmap'>;

export interface TurnOptions extends GenerateOptions {
  /** They go before the user's text. */
  images?: readonly Picture[];
}

export interface Message {
  readonly role: 'system' | 'user' | 'assistant' | 'tool';
  /** Only ever text: spelling a control token does not end the turn. */
  readonly content: string;
  /** They go before the text. */
  readonly images?: readonly Picture[];
  /** What an assistant thought before it answered. */
  readonly reasoning?: string;
  readonly toolCalls?: readonly ToolCall[];
  /** The call that a tool's message answers. */
  readonly toolCallId?: string;
}

export interface TokenLogprob {
  readonly token: string;
  /** They need not be whole characters. */
  readonly bytes: readonly number[];
  /** As the model gave it, before any bias, penalty, temperature or format. */
  readonly logprob: number;
}

export interface Logprob extends TokenLogprob {
  /** The likeliest tokens in its place, from the top. */
  readonly topLogprobs: readonly TokenLogprob[];
}

/** A token's log-probability comes ahead of its text. Later releases may add types. */
export type ReplyEvent =
  | { readonly type: 'text' | 'reasoning'; readonly text: string }
  | { readonly type: 'tool-call'; readonly call: ToolCall }
  | { readonly type: 'logprob'; readonly logprob: Logprob };

/**
 * `stop` if the model or a stop string ended the reply, `length` if `maxTokens` or the context did, and `tool_calls` if
 * the model waits for results. Later releases may add reasons.
 */
export type FinishReason = 'stop' | 'length' | 'tool_calls';

/** What a reply has cost, in tokens and time. */
export interface Usage {
  readonly prompt: number;
  /** The part of the prompt that was not computed again. */
  readonly cached: number;
  /** The reply, with its end token. */
  readonly generated: number;
  readonly drafted: number;
  readonly accepted: number;
  /** Until the first token. */
  readonly prefillMs: number;
  /** From the first token on. */
  readonly decodeMs: number;
}

export interface EmbedOptions {
  /** One of the embedder's `promptNames`, such as `query`, whose text then goes before each text. */
  promptName?: string;
  /** Shortens each vector to this many numbers, and normalises it again. */
  dimensions?: number;
  signal?: AbortSignal;
}

export interface Embedding {
  readonly vector: Float32Array;
  /** What the model read, with any prompt and special tokens. */
  readonly tokens: number;
  /** What was cut off a text that is longer than `maxTokens`. */
  readonly droppedTokens: number;
}

export interface RerankOptions {
  /** Says what makes a document relevant, to a model that takes an instruction. */
  instruction?: string;
  signal?: AbortSignal;
}

export interface Relevance {
  /** From 0 to 1. */
  readonly score: number;
  /** The model's raw score. */
  readonly logit: number;
  /** What the model read of the query and the document together. */
  readonly tokens: number;
  /** What was cut off a pair that is longer than `maxTokens`. */
  readonly droppedTokens: number;
}

export interface CachedModel {
  /** The hub name or the URL. */
  readonly name: string;
  /** The mirror that it came from, if any. */
  readonly hubUrl?: string;
  readonly bytes: number;
  /** If not, the next load resumes the download. */
  readonly complete: boolean;
}

export interface SavedChat {
  readonly name: string;
  readonly bytes: number;
  /** When it was saved, in milliseconds since 1970. */
  readonly savedAt: number;
}

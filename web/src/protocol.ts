// What the page and the workers say to each other.

import type { ErrorCode, Overflow } from './errors.js';
import type {
  Backend,
  Embedding,
  FinishReason,
  Message,
  Needs,
  Picture,
  Progress,
  PromptProgress,
  Relevance,
  ReplyEvent,
  Usage,
  Warning,
} from './types.js';

export const HUB = 'https://huggingface.co';

export type Source = NamedSource | { blobs: NamedBlob[] };

/** `text` is a hub name, or else stands for `url`. */
export interface NamedSource {
  text: string;
  url: string;
}

export interface NamedBlob {
  /** Its path in the model's folder. */
  name: string;
  blob: Blob;
}

export interface Access {
  cache: boolean;
  /** A mirror. */
  hubUrl: string | undefined;
  hubToken: string | undefined;
}

export interface Loading {
  model: Source;
  draftModel: Source | undefined;
  projector: Source | undefined;
  access: Access;
  /** The most that the CPU should have. */
  threads: number | undefined;
  /** The runtime's own options, as JSON. */
  options: string;
}

export interface Failure {
  code: ErrorCode;
  message: string;
  overflow?: Overflow;
}

export interface Placed {
  backend: Backend;
  fallbackReason?: string;
}

export interface Description extends Placed {
  threads: number;
  context: number;
  hasChatTemplate: boolean;
  takesImages: boolean;
}

export interface EncoderDescription extends Placed {
  threads: number;
  maxTokens: number;
}

export interface EmbedderDescription extends EncoderDescription {
  dimensions: number;
  promptNames: string[];
}

/** A picture or a data URL, of which the JSON of the messages has only the index. */
export interface Attachment {
  source: Picture | string;
  /** The same in every call that has the same object. A data URL has none. */
  id?: number;
}

export type Finding = { needs: Needs; placed: Placed } | { needs?: Needs; failure: Failure };

/** Of a `history`, the oldest turns are dropped when it leaves no room for a reply. */
export type Prompt = { text: string } | { history: readonly Message[] };

export interface Step {
  event: ReplyEvent | null;
  /** Messages of the history that the prompt leaves out. */
  dropped: number;
  finishReason: FinishReason | null;
  usage: Usage;
}

export interface ChatMethods {
  check: { input: Loading; event: never; output: Finding };
  load: { input: Loading; event: never; output: Description };
  loadVision: { input: undefined; event: never; output: undefined };
  tokenize: { input: { text: string; addSpecial: boolean }; event: never; output: number[] };
  generate: { input: { prompt: string; options: string; images: Attachment[] }; event: Step; output: undefined };
  /** An OpenAI request as JSON, and the objects of its response. */
  complete: { input: { request: string; images: Attachment[] }; event: unknown; output: undefined };
  /** The history and the options are JSON. */
  save: {
    input: { name: string; history: string; options: string; images: Attachment[] };
    event: never;
    output: undefined;
  };
  restore: { input: string; event: never; output: Message[] | null };
}

export interface EncoderMethods {
  loadEmbedder: { input: Loading; event: never; output: EmbedderDescription };
  loadReranker: { input: Loading; event: never; output: EncoderDescription };
  embed: { input: { texts: readonly string[]; options: string }; event: never; output: Embedding[] };
  score: { input: { query: string; texts: readonly string[]; options: string }; event: never; output: Relevance[] };
}

/** What each of a worker's methods takes, sends while it runs, and gives. */
export type Signatures<Methods> = Record<keyof Methods, { input: unknown; event: unknown; output: unknown }>;

export type ToWorker = { id: number; method: string; input: unknown } | { id: number; cancel: true };

export type FromWorker =
  | { id: number; event: unknown }
  | { id: number; output: unknown }
  | { id: number; failure: Failure }
  | { id: number; prompt: PromptProgress }
  | { progress: Progress }
  | { warning: Warning }
  | { crash: string };

// What the page and the worker say to each other.

import type { ErrorCode } from './errors.js';
import type { Backend, FinishReason, Message, Needs, Progress, ReplyEvent, Usage } from './types.js';

export const HUB = 'https://huggingface.co';

/** `text` is a hub name, or else stands for `url`. */
export type Source = { text: string; url: string } | { blobs: Blob[] };

export interface Access {
  cache: boolean;
  /** A mirror. */
  hubUrl: string | undefined;
  hubToken: string | undefined;
}

export interface Loading {
  model: Source;
  draftModel: Source | undefined;
  access: Access;
  /** The runtime's own options, as JSON. */
  options: string;
}

export interface Failure {
  code: ErrorCode;
  message: string;
}

export interface Placed {
  backend: Backend;
  fallbackReason: string | null;
}

export interface Description extends Placed {
  context: number;
  hasChatTemplate: boolean;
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

export interface Methods {
  check: { input: Loading; event: never; output: Finding };
  load: { input: Loading; event: Progress; output: Description };
  tokenize: { input: { text: string; addSpecial: boolean }; event: never; output: number[] };
  generate: { input: { prompt: string; options: string }; event: Step; output: undefined };
  /** An OpenAI request as JSON, and the objects of its response. */
  complete: { input: string; event: unknown; output: undefined };
  /** The history and the options are JSON. */
  save: { input: { name: string; history: string; options: string }; event: never; output: undefined };
  restore: { input: string; event: never; output: Message[] | null };
}

export type Method = keyof Methods;

export type ToWorker = { id: number; method: Method; input: unknown } | { id: number; cancel: true };

export type FromWorker =
  | { id: number; event: unknown }
  | { id: number; output: unknown }
  | { id: number; failure: Failure }
  | { crash: string };

// Chat completions in the shapes of OpenAI's API. The wasm reads and writes them, with the server's code.

import type { Connection } from './connection.js';
import { detachImages } from './images.js';
import { toJson } from './json.js';
import { type Run, steps } from './steps.js';
import type { FinishReason, GenerateOptions, ReasoningEffort, Tool } from './types.js';

interface CompletionToolCall {
  id: string;
  type: 'function';
  function: { name: string; arguments: string };
}

/** The `url` of an image must be a `data:` URL. Its `detail` has no effect. */
type RequestPart = { type: 'text'; text: string } | { type: 'image_url'; image_url: { url: string; detail?: string } };

interface RequestMessage {
  role: 'system' | 'developer' | 'user' | 'assistant' | 'tool';
  content?: string | readonly RequestPart[] | null;
  refusal?: string | null;
  reasoning_content?: string;
  tool_calls?: readonly CompletionToolCall[];
  tool_call_id?: string;
}

type ResponseFormat =
  | { type: 'text' | 'json_object' }
  | { type: 'json_schema'; json_schema: { name?: string; schema: object; strict?: boolean | null } };

/** An unknown parameter is passed over with a warning. One that is known but cannot be honoured is refused. */
export interface ChatCompletionRequest {
  messages: readonly RequestMessage[];
  /** It is only echoed. */
  model?: string;
  stream?: boolean | null;
  stream_options?: { include_usage?: boolean } | null;
  temperature?: number | null;
  top_p?: number | null;
  max_tokens?: number | null;
  max_completion_tokens?: number | null;
  stop?: string | readonly string[] | null;
  seed?: number | null;
  /** How many choices to give. They are generated one after another. */
  n?: number | null;
  presence_penalty?: number | null;
  frequency_penalty?: number | null;
  /** What to add to the logits of tokens, by their ids. */
  logit_bias?: Readonly<Record<string, number>> | null;
  response_format?: ResponseFormat;
  tools?: readonly { type: 'function'; function: Tool }[];
  tool_choice?: 'auto' | 'none' | 'required' | { type: 'function'; function: { name: string } };
  parallel_tool_calls?: boolean;
  reasoning_effort?: ReasoningEffort | null;
  logprobs?: boolean | null;
  top_logprobs?: number | null;
  top_k?: number | null;
  min_p?: number | null;
  repetition_penalty?: number | null;
  repetition_window?: number | null;
  regex?: string | null;
  chat_template_kwargs?: Readonly<Record<string, unknown>>;
  continue_final_message?: boolean;
  add_generation_prompt?: boolean;
}

interface CompletionUsage {
  prompt_tokens: number;
  completion_tokens: number;
  total_tokens: number;
  prompt_tokens_details: { cached_tokens: number };
  completion_tokens_details: { reasoning_tokens: number };
}

interface Heading {
  id: string;
  created: number;
  model: string;
}

interface Token {
  token: string;
  logprob: number;
  bytes: number[];
}

interface Choice {
  index: number;
  logprobs: { content: (Token & { top_logprobs: Token[] })[] } | null;
}

interface ResponseMessage<Call> {
  role: 'assistant';
  /** Null if there are only calls. */
  content: string | null;
  reasoning_content?: string;
  tool_calls?: Call[];
}

type WholeChoice = Choice & { message: ResponseMessage<CompletionToolCall>; finish_reason: FinishReason };

export interface ChatCompletion extends Heading {
  object: 'chat.completion';
  choices: [WholeChoice, ...WholeChoice[]];
  usage: CompletionUsage;
}

type Delta = Partial<ResponseMessage<CompletionToolCall & { index: number }>>;

export interface ChatCompletionChunk extends Heading {
  object: 'chat.completion.chunk';
  /** Empty in the chunk that has `usage`. */
  choices: (Choice & { delta: Delta; finish_reason: FinishReason | null })[];
  usage?: CompletionUsage;
}

type Options = Pick<GenerateOptions, 'signal' | 'onProgress'>;
type Chunks = AsyncIterable<ChatCompletionChunk>;

export class Completions {
  readonly #connection: Connection;

  /** @internal */
  constructor(connection: Connection) {
    this.#connection = connection;
  }

  create(request: ChatCompletionRequest & { stream: true }, options?: Options): Promise<Chunks>;
  create(request: ChatCompletionRequest & { stream?: false | null }, options?: Options): Promise<ChatCompletion>;
  create(request: ChatCompletionRequest, options?: Options): Promise<ChatCompletion | Chunks>;
  async create(request: ChatCompletionRequest, { signal, onProgress }: Options = {}): Promise<ChatCompletion | Chunks> {
    const { messages, images } = detachImages(request?.messages);
    const input = { request: toJson(images.length > 0 ? { ...request, messages } : request), images };
    const run: Run<unknown> = (onStep, stopped) =>
      this.#connection.call('complete', input, onStep, stopped, onProgress);
    const objects = steps(run, signal);
    // So that a request that is refused rejects `create`, as with OpenAI's client.
    const first = await objects.next();
    async function* chunks(): Chunks {
      try {
        yield first.value as ChatCompletionChunk;
        yield* objects as Chunks;
      } finally {
        await objects.return();
      }
    }
    if (request.stream) return chunks();
    await objects.return();
    return first.value as ChatCompletion;
  }
}

// Chat completions in the shapes of OpenAI's API.

import type { Connection } from './connection.js';
import { TokmillError } from './errors.js';
import { generate, Reply } from './reply.js';
import type { FinishReason, GenerateOptions, Message } from './types.js';

interface RequestMessage {
  role: Message['role'] | 'developer';
  content: string | readonly { type: 'text'; text: string }[] | null;
}

/** Any other parameter is refused, unless its value asks for nothing. */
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
  top_k?: number | null;
  min_p?: number | null;
  repetition_penalty?: number | null;
}

interface CompletionUsage {
  prompt_tokens: number;
  completion_tokens: number;
  total_tokens: number;
  prompt_tokens_details: { cached_tokens: number };
}

interface Heading {
  id: string;
  created: number;
  model: string;
}

export interface ChatCompletion extends Heading {
  object: 'chat.completion';
  choices: [{ index: 0; message: { role: 'assistant'; content: string }; logprobs: null; finish_reason: FinishReason }];
  usage: CompletionUsage;
}

interface ChunkChoice {
  index: 0;
  delta: { role?: 'assistant'; content?: string };
  finish_reason: FinishReason | null;
}

export interface ChatCompletionChunk extends Heading {
  object: 'chat.completion.chunk';
  /** Empty in the chunk that has `usage`. */
  choices: ChunkChoice[];
  usage?: CompletionUsage;
}

type Options = { signal?: AbortSignal };
type Chunks = AsyncIterable<ChatCompletionChunk>;

const SAMPLING = new Map<string, keyof GenerateOptions>([
  ['temperature', 'temperature'],
  ['top_p', 'topP'],
  ['top_k', 'topK'],
  ['min_p', 'minP'],
  ['repetition_penalty', 'repetitionPenalty'],
  ['max_tokens', 'maxTokens'],
  ['max_completion_tokens', 'maxTokens'],
  ['stop', 'stop'],
  ['seed', 'seed'],
]);

/** The values, as JSON, that ask for nothing. */
const NEUTRAL = new Map([
  ['n', '1'],
  ['frequency_penalty', '0'],
  ['presence_penalty', '0'],
  ['logprobs', 'false'],
  ['logit_bias', '{}'],
  ['tools', '[]'],
  ['tool_choice', '"none"'],
  ['response_format', '{"type":"text"}'],
  ['store', 'false'],
]);

export class Completions {
  readonly #connection: Connection;

  /** @internal */
  constructor(connection: Connection) {
    this.#connection = connection;
  }

  create(request: ChatCompletionRequest & { stream: true }, options?: Options): Promise<Chunks>;
  create(request: ChatCompletionRequest & { stream?: false | null }, options?: Options): Promise<ChatCompletion>;
  create(request: ChatCompletionRequest, options?: Options): Promise<ChatCompletion | Chunks>;
  async create(request: ChatCompletionRequest, { signal }: Options = {}): Promise<ChatCompletion | Chunks> {
    const { messages, model = 'tokmill', stream, stream_options, ...parameters } = { ...request };
    if (!Array.isArray(messages) || messages.length === 0) refuse('messages must be a list of at least one message');
    const reply = new Reply(
      generate(this.#connection, { messages: messages.map(plain) }, sampling(parameters)),
      signal,
    );
    const heading = {
      id: `chatcmpl-${Math.random().toString(36).slice(2)}`,
      created: Math.floor(Date.now() / 1000),
      model,
    };
    if (stream) return startChunks(reply, heading, stream_options?.include_usage === true);
    const message = { role: 'assistant', content: await reply.text() } as const;
    const choice = { index: 0, message, logprobs: null, finish_reason: reply.finishReason ?? 'stop' } as const;
    return { ...heading, object: 'chat.completion', choices: [choice], usage: usageOf(reply) };
  }
}

/** It waits for the first piece, so that a request that is refused rejects `create`, as with OpenAI's client. */
async function startChunks(reply: Reply, heading: Heading, withUsage: boolean): Promise<Chunks> {
  const empty: ChatCompletionChunk = { ...heading, object: 'chat.completion.chunk', choices: [] };
  const chunk = (delta: ChunkChoice['delta'], finish_reason: FinishReason | null = null): ChatCompletionChunk => ({
    ...empty,
    choices: [{ index: 0, delta, finish_reason }],
  });
  const pieces = reply[Symbol.asyncIterator]();
  const first = await pieces.next();
  async function* chunks(): Chunks {
    try {
      yield chunk({ role: 'assistant', content: first.done ? '' : first.value });
      for await (const content of reply) yield chunk({ content });
      yield chunk({}, reply.finishReason);
      if (withUsage) yield { ...empty, usage: usageOf(reply) };
    } finally {
      await pieces.return?.();
    }
  }
  return chunks();
}

function usageOf({ usage }: Reply): CompletionUsage {
  const { prompt = 0, generated = 0, cached = 0 } = usage ?? {};
  return {
    prompt_tokens: prompt,
    completion_tokens: generated,
    total_tokens: prompt + generated,
    prompt_tokens_details: { cached_tokens: cached },
  };
}

function sampling(parameters: object): GenerateOptions {
  const options: Record<string, unknown> = {};
  for (const [name, value] of Object.entries(parameters).filter(([, value]) => value !== null && value !== undefined)) {
    const ours = SAMPLING.get(name);
    if (ours) options[ours] = value;
    else if (name !== 'user' && NEUTRAL.get(name) !== JSON.stringify(value)) {
      throw new TokmillError('unsupported', `the parameter ${name} is not supported with ${JSON.stringify(value)}`);
    }
  }
  return options;
}

function plain(message: RequestMessage): Message {
  const { role, content } = { ...message };
  const parts = typeof content === 'string' ? [{ type: 'text', text: content }] : (content ?? []);
  if (!Array.isArray(parts) || !parts.every((part) => part?.type === 'text' && typeof part.text === 'string')) {
    refuse("a message's content must be a string or a list of text parts");
  }
  if (!['system', 'developer', 'user', 'assistant'].includes(role)) refuse(`a message cannot have the role ${role}`);
  return { role: role === 'developer' ? 'system' : role, content: parts.map((part) => part.text).join('\n') };
}

function refuse(why: string): never {
  throw new TokmillError('invalid-input', why);
}

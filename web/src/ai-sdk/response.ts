// A chat completion, whole or in chunks, as the AI SDK's result or the parts of its stream.

import type {
  JSONArray,
  LanguageModelV3FinishReason,
  LanguageModelV3GenerateResult,
  LanguageModelV3Reasoning,
  LanguageModelV3ResponseMetadata,
  LanguageModelV3StreamPart,
  LanguageModelV3Text,
  LanguageModelV3ToolCall,
  LanguageModelV3Usage,
  SharedV3ProviderMetadata,
} from '@ai-sdk/provider';
import type { ChatCompletion, ChatCompletionChunk } from '../openai.js';
import type { FinishReason } from '../types.js';
import { PROVIDER } from './base.js';

type Choice = ChatCompletion['choices'][number];
type Logprobs = NonNullable<Choice['logprobs']>['content'];
type Content = LanguageModelV3Reasoning | LanguageModelV3Text | LanguageModelV3ToolCall;

const FINISH_REASONS = { stop: 'stop', length: 'length', tool_calls: 'tool-calls' } as const;

export function resultOf(completion: ChatCompletion): Omit<LanguageModelV3GenerateResult, 'warnings'> {
  const [{ message, finish_reason, logprobs }] = completion.choices;
  return {
    content: contentOf(message),
    finishReason: finishReasonOf(finish_reason),
    usage: usageOf(completion.usage),
    providerMetadata: metadataOf(logprobs?.content ?? []),
    response: { ...headingOf(completion), body: completion },
  };
}

/** Follows the chunks of one reply. The AI SDK wants each run of text or reasoning opened and closed. */
export class StreamWriter {
  readonly #write: (part: LanguageModelV3StreamPart) => void;
  readonly #logprobs: Logprobs = [];
  #hasHeading = false;
  #runs = 0;
  #open: { type: 'text' | 'reasoning'; id: string } | undefined;
  #finishReason: FinishReason | undefined;
  #usage: ChatCompletionChunk['usage'];

  constructor(write: (part: LanguageModelV3StreamPart) => void) {
    this.#write = write;
  }

  add(chunk: ChatCompletionChunk): void {
    if (!this.#hasHeading) this.#write({ type: 'response-metadata', ...headingOf(chunk) });
    this.#hasHeading = true;
    this.#usage ??= chunk.usage;
    for (const { delta, finish_reason, logprobs } of chunk.choices) {
      for (const content of contentOf(delta)) this.#addContent(content);
      this.#logprobs.push(...(logprobs?.content ?? []));
      this.#finishReason ??= finish_reason ?? undefined;
    }
  }

  finish(): void {
    this.#closeRun();
    this.#write({
      type: 'finish',
      finishReason: finishReasonOf(this.#finishReason),
      usage: usageOf(this.#usage),
      providerMetadata: metadataOf(this.#logprobs),
    });
  }

  #addContent(content: Content): void {
    if (content.type !== this.#open?.type) this.#closeRun();
    if (content.type === 'tool-call') {
      const id = content.toolCallId;
      this.#write({ type: 'tool-input-start', id, toolName: content.toolName });
      this.#write({ type: 'tool-input-delta', id, delta: content.input });
      this.#write({ type: 'tool-input-end', id });
      this.#write(content);
      return;
    }
    if (!this.#open) {
      this.#open = { type: content.type, id: String(this.#runs++) };
      this.#write({ type: `${content.type}-start`, id: this.#open.id });
    }
    this.#write({ type: `${content.type}-delta`, id: this.#open.id, delta: content.text });
  }

  #closeRun(): void {
    if (this.#open) this.#write({ type: `${this.#open.type}-end`, id: this.#open.id });
    this.#open = undefined;
  }
}

function contentOf({ reasoning_content, content, tool_calls = [] }: Partial<Choice['message']>): Content[] {
  const parts: Content[] = [];
  if (reasoning_content) parts.push({ type: 'reasoning', text: reasoning_content });
  if (content) parts.push({ type: 'text', text: content });
  for (const { id, function: call } of tool_calls)
    parts.push({ type: 'tool-call', toolCallId: id, toolName: call.name, input: call.arguments });
  return parts;
}

function headingOf({ id, created }: ChatCompletion | ChatCompletionChunk): LanguageModelV3ResponseMetadata {
  return { id, timestamp: new Date(created * 1000) };
}

/** Only a reply that failed has no reason. */
function finishReasonOf(raw: FinishReason | undefined): LanguageModelV3FinishReason {
  return { unified: raw === undefined ? 'error' : FINISH_REASONS[raw], raw };
}

function usageOf(usage: ChatCompletionChunk['usage']): LanguageModelV3Usage {
  const cached = usage?.prompt_tokens_details.cached_tokens;
  const reasoning = usage?.completion_tokens_details.reasoning_tokens;
  return {
    inputTokens: {
      total: usage?.prompt_tokens,
      noCache: usage && usage.prompt_tokens - (cached ?? 0),
      cacheRead: cached,
      cacheWrite: undefined,
    },
    outputTokens: {
      total: usage?.completion_tokens,
      text: usage && usage.completion_tokens - (reasoning ?? 0),
      reasoning,
    },
  };
}

function metadataOf(logprobs: Logprobs): SharedV3ProviderMetadata | undefined {
  if (logprobs.length === 0) return undefined;
  const entries: JSONArray = logprobs.map(({ top_logprobs, ...token }) => ({
    ...token,
    topLogprobs: top_logprobs.map((other) => ({ ...other })),
  }));
  return { [PROVIDER]: { logprobs: entries } };
}

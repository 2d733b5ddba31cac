// A language model for the AI SDK. Its calls are chat completions, which drop none of the caller's messages.

import type {
  LanguageModelV3,
  LanguageModelV3CallOptions,
  LanguageModelV3GenerateResult,
  LanguageModelV3StreamPart,
  LanguageModelV3StreamResult,
} from '@ai-sdk/provider';
import type { Model } from '../model.js';
import { ProvidedModel } from './base.js';
import { requestOf } from './request.js';
import { resultOf, StreamWriter } from './response.js';

export class TokmillLanguageModel extends ProvidedModel<Model> implements LanguageModelV3 {
  /** There are none, so the AI SDK downloads a file that is given by its URL. */
  readonly supportedUrls: Record<string, RegExp[]> = {};

  async doGenerate(call: LanguageModelV3CallOptions): Promise<LanguageModelV3GenerateResult> {
    const { request, warnings } = requestOf(call);
    const signal = call.abortSignal;
    const completion = await this.holder.use(signal, (model) => model.chat.completions.create(request, { signal }));
    return { ...resultOf(completion), warnings };
  }

  async doStream(call: LanguageModelV3CallOptions): Promise<LanguageModelV3StreamResult> {
    const { request, warnings } = requestOf(call);
    const streamed = { ...request, stream: true, stream_options: { include_usage: true } } as const;
    call.abortSignal?.throwIfAborted();
    // The caller's signal stops the reply, and so does cancelling the stream.
    const stop = new AbortController();
    const { signal } = stop;
    const abort = (): void => stop.abort(call.abortSignal?.reason);
    call.abortSignal?.addEventListener('abort', abort);

    const pump = async (output: ReadableStreamDefaultController<LanguageModelV3StreamPart>): Promise<void> => {
      const writer = new StreamWriter((part) => output.enqueue(part));
      output.enqueue({ type: 'stream-start', warnings });
      try {
        await this.holder.use(signal, async (model) => {
          for await (const chunk of await model.chat.completions.create(streamed, { signal })) {
            if (call.includeRawChunks) output.enqueue({ type: 'raw', rawValue: chunk });
            writer.add(chunk);
          }
        });
      } catch (error) {
        signal.throwIfAborted();
        output.enqueue({ type: 'error', error });
      } finally {
        call.abortSignal?.removeEventListener('abort', abort);
      }
      writer.finish();
      output.close();
    };
    // If `start` rejects, the stream fails with the reason.
    return { stream: new ReadableStream({ start: pump, cancel: (reason) => stop.abort(reason) }) };
  }
}

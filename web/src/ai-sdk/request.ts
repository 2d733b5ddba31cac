// The AI SDK's call as the request of a chat completion.

import type { JSONObject, LanguageModelV3CallOptions, SharedV3Warning } from '@ai-sdk/provider';
import type { ChatCompletionRequest } from '../openai.js';
import type { GenerateOptions, ReasoningEffort } from '../types.js';
import { ownOptions, unsupported } from './base.js';
import { messagesOf, withInstruction } from './messages.js';

/** What `providerOptions.tokmill` can have in a call of a language model. */
export type TokmillLanguageOptions = Pick<
  GenerateOptions,
  | 'minP'
  | 'repetitionPenalty'
  | 'repetitionWindow'
  | 'logitBias'
  | 'regex'
  | 'parallelToolCalls'
  | 'thinking'
  | 'reasoningEffort'
  | 'continueFinalMessage'
  | 'logprobs'
> & {
  /** Further variables for the chat template, under the names that it uses. */
  templateVariables?: JSONObject;
  /** With `false`, an object's schema is enforced but the prompt does not mention it. */
  schemaInPrompt?: boolean;
};

const OWN_OPTIONS: readonly (keyof TokmillLanguageOptions)[] = [
  'minP',
  'repetitionPenalty',
  'repetitionWindow',
  'logitBias',
  'regex',
  'parallelToolCalls',
  'thinking',
  'reasoningEffort',
  'continueFinalMessage',
  'logprobs',
  'templateVariables',
  'schemaInPrompt',
];

/** AI SDK 7 passes its setting `reasoning` on. */
export type Call = LanguageModelV3CallOptions & { reasoning?: ReasoningEffort | 'provider-default' };

type Request = Omit<ChatCompletionRequest, 'stream'>;
type JsonFormat = Extract<Call['responseFormat'], { type: 'json' }>;

export function requestOf(call: Call): { request: Request; warnings: SharedV3Warning[] } {
  const { options, warnings } = ownOptions<TokmillLanguageOptions>(call, OWN_OPTIONS);
  const format = call.responseFormat?.type === 'json' ? call.responseFormat : undefined;
  const messages = messagesOf(call.prompt);
  const effort = call.reasoning === 'provider-default' ? undefined : call.reasoning;
  const thinking = options.thinking === undefined ? {} : { enable_thinking: options.thinking };
  const request: Request = {
    messages: format && options.schemaInPrompt !== false ? withInstruction(messages, describe(format)) : messages,
    max_tokens: call.maxOutputTokens,
    temperature: call.temperature,
    top_p: call.topP,
    top_k: call.topK,
    presence_penalty: call.presencePenalty,
    frequency_penalty: call.frequencyPenalty,
    stop: call.stopSequences,
    seed: call.seed,
    response_format: format && responseFormat(format),
    ...toolParameters(call),
    parallel_tool_calls: options.parallelToolCalls,
    min_p: options.minP,
    repetition_penalty: options.repetitionPenalty,
    repetition_window: options.repetitionWindow,
    logit_bias: options.logitBias as Request['logit_bias'],
    regex: options.regex,
    reasoning_effort: options.reasoningEffort ?? effort,
    chat_template_kwargs: { ...options.templateVariables, ...thinking },
    continue_final_message: options.continueFinalMessage,
    logprobs: options.logprobs != null,
    top_logprobs: options.logprobs,
  };
  return { request, warnings: [...warnings, ...toolWarnings(call)] };
}

function responseFormat({ schema }: JsonFormat): Request['response_format'] {
  return schema ? { type: 'json_schema', json_schema: { schema } } : { type: 'json_object' };
}

/** The runtime shows the model no schema, and programs for the AI SDK count on its descriptions being read. */
function describe({ schema, name, description }: JsonFormat): string {
  const shown = { title: name, description, ...schema, $schema: undefined };
  const json = JSON.stringify(shown);
  return json === '{}' ? 'Answer in JSON.' : `Answer in JSON that follows this schema: ${json}`;
}

function toolParameters({ tools = [], toolChoice }: Call): Pick<Request, 'tools' | 'tool_choice'> {
  if (tools.length === 0) return {};
  const functions = tools.filter((tool) => tool.type === 'function');
  return {
    tools: functions.map(({ name, description, inputSchema, strict }) => ({
      type: 'function',
      function: { name, description, parameters: inputSchema, strict },
    })),
    tool_choice:
      toolChoice?.type === 'tool' ? { type: 'function', function: { name: toolChoice.toolName } } : toolChoice?.type,
  };
}

function toolWarnings({ tools = [] }: Call): SharedV3Warning[] {
  return tools.flatMap((tool) => {
    if (tool.type !== 'function') return unsupported(`the provider's tool ${tool.id}`, 'The model was not offered it.');
    if (!tool.inputExamples?.length) return [];
    return unsupported(`inputExamples of ${tool.name}`, 'addToolInputExamplesMiddleware adds them to its description.');
  });
}

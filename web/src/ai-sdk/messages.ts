// The AI SDK's prompt as the messages of a chat completion.

import type {
  LanguageModelV3FilePart,
  LanguageModelV3Message,
  LanguageModelV3Prompt,
  LanguageModelV3TextPart,
  LanguageModelV3ToolResultOutput,
  LanguageModelV3ToolResultPart,
} from '@ai-sdk/provider';
import { TokmillError } from '../errors.js';
import type { ChatCompletionRequest } from '../openai.js';

type Message = ChatCompletionRequest['messages'][number];
type Part = Exclude<Message['content'], string | null | undefined>[number];
type AssistantParts = Extract<LanguageModelV3Message, { role: 'assistant' }>['content'];
type OutputPart = Extract<LanguageModelV3ToolResultOutput, { type: 'content' }>['value'][number];

const IMAGE_TYPE = /^image(\/|$)/i;
const TEXT_TYPE = /^(text(\/|$)|application\/(.+\+)?(json|xml)\b)/i;
/** A call can have only so many arguments. */
const BYTES_AT_ONCE = 1 << 14;

export function messagesOf(prompt: LanguageModelV3Prompt): Message[] {
  return prompt.flatMap((message): Message[] => {
    if (message.role === 'system') return [{ role: 'system', content: message.content }];
    if (message.role === 'user') return [{ role: 'user', content: message.content.map(contentPart) }];
    // In a history from another provider, the assistant's message has the results of that provider's own tools.
    const results = message.content.filter((part) => part.type === 'tool-result').map(resultMessage);
    return message.role === 'assistant' ? [assistantMessage(message.content), ...results] : results;
  });
}

/** Adds to the user's last message, since some templates refuse a system message. */
export function withInstruction(messages: readonly Message[], instruction: string): Message[] {
  const index = messages.findLastIndex(({ role }) => role === 'user');
  if (index < 0) return [...messages, { role: 'user', content: instruction }];
  const parts = messages[index]?.content as Part[];
  return messages.with(index, { role: 'user', content: [...parts, textPart(instruction)] });
}

function assistantMessage(parts: AssistantParts): Message {
  const joined = (type: 'text' | 'reasoning'): string =>
    parts.map((part) => (part.type === type ? part.text : '')).join('');
  const files = parts.filter((part) => part.type === 'file').map(contentPart);
  const calls = parts.filter((part) => part.type === 'tool-call');
  return {
    role: 'assistant',
    content: [textPart(joined('text')), ...files],
    reasoning_content: joined('reasoning'),
    tool_calls: calls.map(({ toolCallId, toolName, input }) => ({
      id: toolCallId,
      type: 'function',
      function: { name: toolName, arguments: JSON.stringify(input ?? {}) },
    })),
  };
}

function resultMessage({ toolCallId, output }: LanguageModelV3ToolResultPart): Message {
  return { role: 'tool', tool_call_id: toolCallId, content: resultContent(output) };
}

function resultContent(output: LanguageModelV3ToolResultOutput): string | Part[] {
  switch (output.type) {
    case 'text':
    case 'error-text':
      return output.value;
    case 'json':
    case 'error-json':
      return JSON.stringify(output.value);
    case 'execution-denied':
      return output.reason ? `The user denied this call: ${output.reason}` : 'The user denied this call.';
    case 'content':
      return output.value.map(outputPart);
  }
}

function outputPart(part: OutputPart): Part {
  if (part.type === 'text') return textPart(part.text);
  if (part.type === 'image-data' || part.type === 'file-data') return filePart(part);
  throw new TokmillError('unsupported', `a tool's result can have text and the data of files, but no ${part.type}`);
}

function contentPart(part: LanguageModelV3TextPart | LanguageModelV3FilePart): Part {
  return part.type === 'text' ? textPart(part.text) : filePart(part);
}

function textPart(text: string): Part {
  return { type: 'text', text };
}

function filePart({ data, mediaType }: Pick<LanguageModelV3FilePart, 'data' | 'mediaType'>): Part {
  // AI SDK 7 can give a file as its text.
  if (typeof data === 'object' && 'text' in data) return textPart(String(data.text));
  if (typeof data !== 'string' && !ArrayBuffer.isView(data))
    throw new TokmillError('unsupported', 'a file must be given by its content, since tokmill fetches none');
  const base64 = typeof data === 'string' ? data : toBase64(data);
  // The file's own bytes say what format an image has.
  if (IMAGE_TYPE.test(mediaType))
    return { type: 'image_url', image_url: { url: `data:${mediaType};base64,${base64}` } };
  if (TEXT_TYPE.test(mediaType)) return textPart(decodeText(base64));
  throw new TokmillError('unsupported', `a file must be an image or text, not ${mediaType}`);
}

function toBase64(bytes: Uint8Array): string {
  let binary = '';
  for (let start = 0; start < bytes.length; start += BYTES_AT_ONCE)
    binary += String.fromCharCode(...bytes.subarray(start, start + BYTES_AT_ONCE));
  return btoa(binary);
}

function decodeText(base64: string): string {
  try {
    const bytes = Uint8Array.from(atob(base64), (character) => character.charCodeAt(0));
    return new TextDecoder('utf-8', { fatal: true }).decode(bytes);
  } catch {
    throw new TokmillError('invalid-input', 'the data of a text file must be UTF-8, as bytes or in base64');
  }
}

// What a caller gives, on its way to the wasm.

import { messageOf, TokmillError } from './errors.js';

const TOKEN_LIMITS = ['maxTokens', 'max_tokens', 'max_completion_tokens'];

function plain(key: string, item: unknown): unknown {
  // Half of a surrogate pair, as cutting a string can leave, is no character.
  if (typeof item === 'string') return item.replace(/\p{Cs}/gu, '\ufffd');
  if (typeof item !== 'number' || Number.isFinite(item)) return item;
  // JSON would make it null, which passes for an option that is not set.
  return item === Number.POSITIVE_INFINITY && TOKEN_LIMITS.includes(key) ? undefined : String(item);
}

export function toJson(value: unknown): string {
  try {
    return JSON.stringify(value ?? null, plain);
  } catch (thrown) {
    throw new TokmillError('invalid-input', `options and messages must be JSON values: ${messageOf(thrown)}`);
  }
}

export function requireText(what: string, text: unknown): void {
  if (typeof text !== 'string') throw new TokmillError('invalid-input', `${what} must be a string, not ${typeof text}`);
}

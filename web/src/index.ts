export { deleteCached, listCached } from './cache.js';
export type { Chat } from './chat.js';
export { type ErrorCode, TokmillError } from './errors.js';
export { check, load } from './load.js';
export type { Model } from './model.js';
export type { ChatCompletion, ChatCompletionChunk, ChatCompletionRequest } from './openai.js';
export type { Reply } from './reply.js';
export { deleteSaved, listSaved } from './saved.js';
export type * from './types.js';

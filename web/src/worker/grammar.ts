// The second wasm module, which only formats and enforced tool calls need.

import { messageOf, TokmillError } from '../errors.js';
import init, { Compiler } from './core/grammar.js';
import { platform } from './platform.js';

let started: Promise<unknown> | undefined;

/** Fetches it. After a failure, the next call tries again. */
export async function loadGrammar(): Promise<typeof Compiler> {
  started ??= init({ module_or_path: platform.fetchWasm(new URL('./core/grammar_bg.wasm', import.meta.url)) });
  await started.catch((thrown) => {
    started = undefined;
    throw new TokmillError('unavailable', `cannot load grammar_bg.wasm, which this reply needs: ${messageOf(thrown)}`);
  });
  return Compiler;
}

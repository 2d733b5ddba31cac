// The second wasm module, which only formats and enforced tool calls need.

import { messageOf, TokmillError } from '../errors.js';
import init, { Compiler } from './core/grammar.js';

/** Fetches it. After a failure, the next call tries again. */
export async function loadGrammar(): Promise<typeof Compiler> {
  await init().catch((thrown) => {
    throw new TokmillError('unavailable', `cannot load grammar_bg.wasm, which this reply needs: ${messageOf(thrown)}`);
  });
  return Compiler;
}

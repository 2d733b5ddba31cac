// The module that a worker is using, for the code that is the same on every back end.

import type { CpuModule, GpuModule, Kind } from './modules.js';

type Module<K extends Kind> = GpuModule<K> | CpuModule<K>;

export let wasm: Module<Kind>;

export function useWasm(module: Module<Kind>): void {
  wasm = module;
}

/** The same module, in a worker for encoders. A language model's worker has none. */
export function encodersWasm(): Module<'encoders'> {
  return wasm as Module<'encoders'>;
}

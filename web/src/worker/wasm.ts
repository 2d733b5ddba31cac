// What both wasm modules export, for the code that both workers share. A worker has only one of them.

import type * as core from './core/core.js';
import type * as encoders from './core/encoders.js';

export type Wasm = Pick<typeof core, Shared> & Partial<Pick<typeof encoders, 'moduleFiles'>>;

type Shared =
  | 'checkWhole'
  | 'chooseFiles'
  | 'folderFiles'
  | 'hubName'
  | 'kernelCache'
  | 'openKernelCache'
  | 'Sha256'
  | 'start'
  | 'validate';

export let wasm: Wasm;

export function useWasm(module: Wasm): void {
  wasm = module;
}

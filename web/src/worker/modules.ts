// The wasm modules that run a model, and which file of each this browser gets. A worker fetches only what it starts.

import { messageOf, TokmillError } from '../errors.js';
import * as chatCpu from './core/chat_cpu.js';
import * as chatGpu from './core/chat_gpu.js';
import * as encodersCpu from './core/encoders_cpu.js';
import * as encodersGpu from './core/encoders_gpu.js';
import { platform } from './platform.js';
import { reportCrash, warn } from './serve.js';

/** The imports are static, since Vite 7 cannot split a worker's script. */
export const BINDINGS = {
  chat: { gpu: chatGpu, cpu: chatCpu },
  encoders: { gpu: encodersGpu, cpu: encodersCpu },
};

export type Kind = keyof typeof BINDINGS;
export type GpuModule<K extends Kind> = (typeof BINDINGS)[K]['gpu'];
export type CpuModule<K extends Kind> = (typeof BINDINGS)[K]['cpu'];

/** Bundlers find each file by this exact form. */
const FILES = {
  chat: {
    gpu: new URL('./core/chat_gpu_bg.wasm', import.meta.url),
    unshared: {
      plain: new URL('./core/chat_cpu_bg.wasm', import.meta.url),
      relaxed: new URL('./core/chat_cpu_relaxed_bg.wasm', import.meta.url),
    },
    shared: {
      plain: new URL('./core/chat_cpu_shared_bg.wasm', import.meta.url),
      relaxed: new URL('./core/chat_cpu_shared_relaxed_bg.wasm', import.meta.url),
    },
  },
  encoders: {
    gpu: new URL('./core/encoders_gpu_bg.wasm', import.meta.url),
    unshared: {
      plain: new URL('./core/encoders_cpu_bg.wasm', import.meta.url),
      relaxed: new URL('./core/encoders_cpu_relaxed_bg.wasm', import.meta.url),
    },
    shared: {
      plain: new URL('./core/encoders_cpu_shared_bg.wasm', import.meta.url),
      relaxed: new URL('./core/encoders_cpu_shared_relaxed_bg.wasm', import.meta.url),
    },
  },
};

/** In pages of 64 KiB. This holds a module's data and its stack. */
const INITIAL_PAGES = 64;
/** All of wasm's 4 GiB. Shared memory never moves, so the browser reserves its addresses at once. */
const MOST_PAGES = 65_536;

// biome-ignore format: a line for each part
const RELAXED_DOT_PROBE = new Uint8Array([
  0x00, 0x61, 0x73, 0x6d, 1, 0, 0, 0, // The header
  1, 5, 1, 0x60, 0, 1, 0x7f, // The type () -> i32
  3, 2, 1, 0, // One function of that type
  7, 7, 1, 3, 0x64, 0x6f, 0x74, 0, 0, // It is exported as `dot`
  10, 22, 1, 20, 0, // Its code follows
  0x41, 3, 0xfd, 0x0f, 0x41, 5, 0xfd, 0x0f, 0x41, 1, 0xfd, 0x11, // Bytes of 3, bytes of 5, and words of 1
  0xfd, 0x93, 0x02, 0xfd, 0x1b, 0, 0x0b, // The first lane of their i32x4.relaxed_dot_i8x16_i7x16_add_s
]);
const PROBE_RESULT = 4 * 3 * 5 + 1;

/** It checks a result too, since the experimental relaxed SIMD of Node.js 20 gives wrong dot products. */
function hasRelaxedSimd(): boolean {
  if (!WebAssembly.validate(RELAXED_DOT_PROBE)) return false;
  const { dot } = new WebAssembly.Instance(new WebAssembly.Module(RELAXED_DOT_PROBE)).exports;
  return (dot as () => number)() === PROBE_RESULT;
}

export async function startGpuModule<K extends Kind>(kind: K): Promise<GpuModule<K>> {
  const module = BINDINGS[kind].gpu;
  await instantiate(FILES[kind].gpu, (response) => module.default({ module_or_path: response }));
  return connected(module);
}

/** Only a module that is given shared memory can have threads. */
export async function startCpuModule<K extends Kind>(kind: K, shared?: WebAssembly.Memory): Promise<CpuModule<K>> {
  const module = BINDINGS[kind].cpu;
  const forms = shared ? FILES[kind].shared : FILES[kind].unshared;
  const file = hasRelaxedSimd() ? forms.relaxed : forms.plain;
  const memory = shared ?? new WebAssembly.Memory({ initial: INITIAL_PAGES });
  await instantiate(file, (response) => module.default({ module_or_path: response, memory }));
  return connected(module);
}

/** It throws if the browser will not reserve so much, as on a phone. */
export function sharedMemory(): WebAssembly.Memory {
  return new WebAssembly.Memory({ initial: INITIAL_PAGES, maximum: MOST_PAGES, shared: true });
}

/** Lets a module's panics and warnings reach the page. */
function connected<M extends GpuModule<Kind> | CpuModule<Kind>>(module: M): M {
  module.start(reportCrash);
  module.warnThrough((message) => warn('other', message));
  return module;
}

async function instantiate(file: URL, start: (response: Response) => Promise<unknown>): Promise<void> {
  const response = await fetchFile(file);
  try {
    await start(response);
  } catch (thrown) {
    const hint = thrown instanceof WebAssembly.CompileError ? ', which needs SIMD' : '';
    throw new TokmillError('unavailable', `cannot start the wasm ${nameOf(file)}${hint}: ${messageOf(thrown)}`);
  }
}

async function fetchFile(file: URL): Promise<Response> {
  try {
    const response = await platform.fetchWasm(file);
    if (!response.ok) throw new Error(`HTTP ${response.status}`);
    // The server of a single-page app answers any path that it does not know with its page.
    if (response.headers.get('content-type')?.startsWith('text/html')) throw new Error('the server sent a web page');
    return response;
  } catch (thrown) {
    throw new TokmillError('unavailable', `cannot fetch ${nameOf(file)}: ${messageOf(thrown)}`);
  }
}

/** A bundler may have put the whole file into its URL. */
function nameOf(file: URL): string {
  return file.protocol === 'data:' ? 'in the bundle' : file.href;
}

// Keeps the GPU's checked and chosen kernels from one visit to the next. The format's version is in `CACHE`.

import type { GpuModule, Kind } from './modules.js';

const CACHE = 'tokmill/kernels-v1';
/** A cache wants an HTTP address, and never fetches it. */
const ENTRY = 'https://tokmill.invalid/kernels';

/** A new version of the browser has a new shader compiler, so its kernels are checked again. */
interface Stored {
  agent: string;
  kernels: string;
}

async function read(cache: Cache): Promise<string | undefined> {
  const stored: Stored | undefined = await (await cache.match(ENTRY))?.json().catch(() => undefined);
  return stored?.agent === navigator.userAgent ? stored.kernels : undefined;
}

/** Without storage, every load checks its kernels and takes the defaults. */
export async function withKernelCache<T>(wasm: GpuModule<Kind>, load: () => Promise<T>): Promise<T> {
  const cache = await globalThis.caches?.open(CACHE).catch(() => undefined);
  if (!cache) return load();
  wasm.openKernelCache((await read(cache).catch(() => undefined)) ?? '{}');
  const before = wasm.kernelCache();
  try {
    return await load();
  } finally {
    const stored: Stored = { agent: navigator.userAgent, kernels: wasm.kernelCache() };
    if (stored.kernels !== before) await cache.put(ENTRY, new Response(JSON.stringify(stored))).catch(() => {});
  }
}

// Chooses between the module for WebGPU and the one for the CPU. `auto` tries them in that order.

import { messageOf, TokmillError } from '../errors.js';
import type { Loading, Placed } from '../protocol.js';
import { withKernelCache } from './kernels.js';
import { type CpuModule, type GpuModule, type Kind, startCpuModule, startGpuModule } from './modules.js';
import { platform } from './platform.js';
import { warn } from './serve.js';
import { Threads } from './threads.js';
import { useWasm } from './wasm.js';

/** It gets the options as JSON, with the module's own back end. */
type Work<K extends Kind, T> = (module: GpuModule<K> | CpuModule<K>, options: string) => Promise<T>;

interface Outcome<T> {
  result: T;
  placed: Placed;
}

/** The little that is asked of WebGPU here. */
interface Gpu {
  requestAdapter(options: { powerPreference: string }): Promise<Adapter | null>;
}

interface Adapter {
  info?: { description: string; isFallbackAdapter?: boolean };
  /** Where older browsers have it. */
  isFallbackAdapter?: boolean;
}

/** The codes of failures that the CPU may not have. */
const GPU_FAILURES: unknown[] = ['unavailable', 'device', 'out-of-memory'];
const NO_GPU_IN_NODE = 'Node.js has no WebGPU';

/** Why `auto` should not even fetch the module for WebGPU, if it should not. The CPU is faster than an emulated GPU. */
async function objectionToGpu(): Promise<string | undefined> {
  if (platform.system) return NO_GPU_IN_NODE;
  const gpu = (globalThis.navigator as { gpu?: Gpu } | undefined)?.gpu;
  const adapter = await gpu?.requestAdapter({ powerPreference: 'high-performance' }).catch(() => null);
  if (!adapter) return 'the browser offers no WebGPU adapter';
  const isSoftware = adapter.info?.isFallbackAdapter ?? adapter.isFallbackAdapter;
  return isSoftware ? `${adapter.info?.description || 'the WebGPU adapter'} is a software adapter` : undefined;
}

/** Where the CPU fails too, the user may rather mend what kept the model off the GPU. */
function withReason(thrown: unknown, fallbackReason: string | undefined): unknown {
  const { code, message } = thrown as TokmillError;
  if (!fallbackReason || typeof code !== 'string') return thrown;
  return new TokmillError(code, `${message}; and wgpu was passed over: ${fallbackReason}`);
}

export class Placer<K extends Kind> {
  readonly #options: { backend?: unknown };
  readonly #isAuto: boolean;
  #gpu: GpuModule<K> | undefined;
  #cpu: CpuModule<K> | undefined;
  /** Why `auto` has no module for WebGPU. */
  #objection: string | undefined;
  #threads: Threads | undefined;

  private constructor(
    private readonly kind: K,
    private readonly loading: Loading,
  ) {
    this.#options = JSON.parse(loading.options);
    this.#isAuto = (this.#options.backend ?? 'auto') === 'auto';
  }

  /** Starts the first module to try, which then finds the files too. It rejects if an option is wrong. */
  static async open<K extends Kind>(kind: K, loading: Loading): Promise<Placer<K>> {
    const placer = new Placer(kind, loading);
    await placer.#startGpuIfWanted();
    const first = placer.#gpu ?? (await placer.#cpuModule(placer.#objection));
    useWasm(first);
    first.validate(loading.options);
    return placer;
  }

  /** Runs work that reads only headers, on each back end until it succeeds. */
  examine<T>(work: Work<K, T>): Promise<Outcome<T>> {
    return this.#firstThatWorks(work, work);
  }

  /** As `examine`, for the load itself. Only that needs the kernel cache, or the threads. */
  async load<T>(work: Work<K, T>): Promise<Outcome<T> & { threads: number }> {
    let threads = 1;
    const onGpu = (module: GpuModule<K>, options: string): Promise<T> =>
      this.loading.access.cache ? withKernelCache(module, () => work(module, options)) : work(module, options);
    const onCpu: Work<K, T> = async (module, options) => {
      if (this.#threads) threads = await this.#threads.start(this.kind);
      return work(module, options);
    };
    const outcome = await this.#firstThatWorks(onGpu, onCpu);
    return { ...outcome, threads };
  }

  async #startGpuIfWanted(): Promise<void> {
    if (this.#options.backend === 'webgpu') {
      if (platform.system) throw new TokmillError('unavailable', `${NO_GPU_IN_NODE}, so use the back end cpu or auto`);
      this.#gpu = await startGpuModule(this.kind);
    }
    if (!this.#isAuto) return;
    this.#objection = await objectionToGpu();
    if (this.#objection) return;
    try {
      this.#gpu = await startGpuModule(this.kind);
    } catch (thrown) {
      // A page that is offline may have only the other module.
      this.#objection = messageOf(thrown);
    }
  }

  async #cpuModule(fallbackReason: string | undefined): Promise<CpuModule<K>> {
    if (!this.#cpu) {
      this.#threads = Threads.reserve(this.loading.threads);
      this.#cpu = await startCpuModule(this.kind, this.#threads?.memory).catch((thrown) => {
        throw withReason(thrown, fallbackReason);
      });
    }
    return this.#cpu;
  }

  async #firstThatWorks<T>(
    onGpu: (module: GpuModule<K>, options: string) => Promise<T>,
    onCpu: Work<K, T>,
  ): Promise<Outcome<T>> {
    let fallbackReason = this.#objection;
    if (this.#gpu) {
      try {
        useWasm(this.#gpu);
        return { result: await onGpu(this.#gpu, this.#optionsFor('webgpu')), placed: { backend: 'webgpu' } };
      } catch (thrown) {
        const { code, message } = thrown as TokmillError;
        if (!this.#isAuto || !GPU_FAILURES.includes(code)) throw thrown;
        if (code !== 'unavailable') warn('other', `not using wgpu: ${message}`);
        fallbackReason = message;
      }
    }
    const cpu = await this.#cpuModule(fallbackReason);
    try {
      useWasm(cpu);
      return { result: await onCpu(cpu, this.#optionsFor('cpu')), placed: { backend: 'cpu', fallbackReason } };
    } catch (thrown) {
      throw (thrown as TokmillError).code === 'out-of-memory' ? withReason(thrown, fallbackReason) : thrown;
    }
  }

  #optionsFor(backend: Placed['backend']): string {
    return JSON.stringify({ ...this.#options, backend });
  }
}

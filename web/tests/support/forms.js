// A form of the module for the CPU, in a worker of the test's own.

/** It runs in the worker, and again in each of its threads. */
function worker() {
  self.onmessage = async ({ data }) => {
    const wasm = await import(`${location.origin}/dist/worker/core/chat_cpu.js`);
    if (data.module) {
      wasm.initSync(data);
      const thread = wasm.LentThread.enrol();
      postMessage('enrolled');
      thread.serve();
    }
    const { file, threads, runs } = data;
    const memory = new WebAssembly.Memory({ initial: 64, maximum: 65_536, shared: file.includes('shared') });
    await wasm.default({ module_or_path: `${location.origin}/dist/worker/core/${file}`, memory });
    wasm.start((crash) => postMessage({ crash }));
    // Firefox would collect workers that nothing refers to.
    self.children = Array.from({ length: threads - 1 }, () => new Worker(location.href));
    for (const thread of self.children) {
      thread.postMessage({ module: wasm.compiledModule(), memory });
      await new Promise((resolve) => (thread.onmessage = resolve));
    }

    const open = async (url) => {
      const bytes = new Uint8Array(await (await fetch(url)).arrayBuffer());
      const read = async (offset, length) => bytes.subarray(offset, offset + length);
      return { name: url.split('/').pop(), size: bytes.length, read };
    };
    const logits = [];
    for (const { urls, tokens, chunks } of runs) {
      const folder = { name: 'the miniature', files: await Promise.all(urls.map(open)) };
      logits.push(await wasm.logits(folder, JSON.stringify({ backend: 'cpu', context: 256 }), tokens, chunks));
    }
    postMessage({ logits });
  };
  self.onunhandledrejection = ({ reason }) => postMessage({ crash: String(reason) });
}

/** The logits of each of `runs`, which are `{ urls, tokens, chunks }`, by the wasm `file` on so many `threads`. */
export function logitsOfForm(page, request) {
  const inPage = ({ script, request }) => {
    const worker = new Worker(URL.createObjectURL(new Blob([script], { type: 'text/javascript' })));
    globalThis.formWorker = worker;
    worker.postMessage(request);
    return new Promise((resolve, reject) => {
      worker.onmessage = ({ data }) =>
        data.crash ? reject(new Error(data.crash)) : resolve(data.logits.map((rows) => [...rows]));
      worker.onerror = ({ message }) => reject(new Error(message));
    }).finally(() => worker.terminate());
  };
  return page.evaluate(inPage, { script: `(${worker})()`, request });
}

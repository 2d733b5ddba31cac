// Starts a worker as a thread of Node.js.

import { existsSync } from 'node:fs';
import { Worker } from 'node:worker_threads';
import { messageOf, TokmillError } from '../errors.js';
import { crashed, type StartedWorker, type WorkerEvents } from '../workers.js';

const BUNDLER_ADVICE = "keep tokmill out of a server's bundle, as with serverExternalPackages in Next.js";

/** A bundler would copy the file of a plain `new URL('./worker.js', import.meta.url)`, without what that imports. */
function script(): URL {
  const here = import.meta.url;
  if (!here) throw new Error(BUNDLER_ADVICE);
  // A thread inherits the process's options, and under --input-type it would refuse a file.
  const source = `import ${JSON.stringify(unpacked(new URL('worker.js', here)).href)};`;
  return new URL(`data:text/javascript,${encodeURIComponent(source)}`);
}

/** Electron reports a file that was kept out of an app's archive as if it were inside. The real file needs no help. */
function unpacked(file: URL): URL {
  const outside = new URL(file.href.replace('.asar/', '.asar.unpacked/'));
  return existsSync(outside) ? outside : file;
}

function failureOf(thrown: unknown): TokmillError {
  if ((thrown as NodeJS.ErrnoException | undefined)?.code !== 'ERR_MODULE_NOT_FOUND') return crashed(messageOf(thrown));
  return new TokmillError('unavailable', `the worker's script did not load; ${BUNDLER_ADVICE}: ${messageOf(thrown)}`);
}

export function startThread({ onMessage, onFailure }: WorkerEvents): StartedWorker {
  const worker = new Worker(script(), { name: 'tokmill' });
  let isTerminated = false;
  worker.on('message', onMessage);
  worker.on('error', (thrown) => onFailure(failureOf(thrown)));
  worker.on('exit', (code) => isTerminated || onFailure(crashed(`its worker ended with code ${code}`)));
  worker.unref();
  return {
    post: (message) => worker.postMessage(message),
    terminate() {
      isTerminated = true;
      void worker.terminate();
    },
    setAwaited: (isAwaited) => (isAwaited ? worker.ref() : worker.unref()),
  };
}

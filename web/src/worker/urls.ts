// The files of a model on a plain web server, which cannot list them.

import { TokmillError } from '../errors.js';
import { downloadBlob } from './download.js';
import {
  isAbsence,
  Refusal,
  type RemoteFile,
  request,
  shown,
  type Transfer,
  type Transient,
  versionOf,
} from './http.js';
import { select } from './selection.js';
import { wasm } from './wasm.js';

export async function findAtUrl(url: URL, attempts: number): Promise<RemoteFile[]> {
  const name = fileName(url);
  const beside = (other: string): Promise<RemoteFile> =>
    probe(other, other === name ? url.href : urlBeside(url, other), attempts);
  const shards = wasm.shardsOf(name);
  if (shards.length > 0) {
    const files = [];
    for (const shard of shards) files.push(await beside(shard));
    return files;
  }
  if (!/^$|\.safetensors$|\.json$/.test(name)) return [await beside(name)];

  const present = new Map<string, RemoteFile>();
  const lookFor = async (other: string): Promise<void> => {
    const file = await unlessMissing(beside(other));
    if (file) present.set(other, file);
  };
  await Promise.all(wasm.folderFiles().map(lookFor));
  const modules = present.get('modules.json');
  if (modules) await Promise.all((await moduleFiles(modules)).map(lookFor));
  const chosen = await select(
    (path) => present.get(path) as RemoteFile,
    (read) => wasm.chooseInFolder([...present.keys()], read),
  );
  return Promise.all(chosen.map((file) => present.get(file) ?? beside(file)));
}

/** The files that the subfolders of a sentence-transformers model may have. */
async function moduleFiles(modules: RemoteFile): Promise<string[]> {
  const content = await downloadBlob(modules, () => {});
  return 'moduleFiles' in wasm ? wasm.moduleFiles(new Uint8Array(await content.arrayBuffer())) : [];
}

/** It keeps the query, which may hold a signature. */
export function urlBeside(url: URL, path: string): string {
  return new URL(path.split('/').map(encodeURIComponent).join('/') + url.search, url).href;
}

export function unlessMissing<T>(search: Promise<T>): Promise<T | undefined> {
  return search.catch((thrown) => {
    // A server that asks for a login would do so for every file.
    if (!isAbsence(thrown) || thrown.status === 401) throw thrown;
    return undefined;
  });
}

export function fileName(url: URL): string {
  if (!url.protocol.startsWith('http')) return 'model';
  const name = url.pathname.slice(url.pathname.lastIndexOf('/') + 1);
  try {
    return decodeURIComponent(name);
  } catch {
    return name;
  }
}

/** A signed URL allows no HEAD. Asking for a range also keeps a server from compressing, which would hide the size. */
function probe(name: string, url: string, attempts: number): Promise<RemoteFile> {
  return request(url, attempts, async (transfer) => {
    const { response, isPrecompressed } = await open(transfer);
    const { headers } = response;
    if (!response.ok) throw new Refusal(url, response.status);
    // Many servers answer any unknown path with the app's page.
    if (headers.get('content-type')?.startsWith('text/html')) {
      throw new TokmillError('not-found', `${shown(url)} is an HTML page, not a model's file`);
    }
    const length = isPrecompressed || headers.has('content-encoding') ? null : headers.get('content-length');
    const size = headers.get('content-range')?.match(/\/(\d+)$/)?.[1] ?? length;
    return {
      name,
      url,
      headers: {},
      size: size === null ? undefined : Number(size),
      version: versionOf(response),
      isPrecompressed,
    };
  });
}

/** A compressed answer to a range fails just as the network does, but does so again after a plain request works. */
async function open(transfer: Transfer): Promise<{ response: Response; isPrecompressed: boolean }> {
  const ranged = (): Promise<Response | undefined> =>
    transfer.send({ range: 'bytes=0-' }).catch((thrown: Transient) => {
      if (thrown.response) throw thrown;
      return undefined;
    });
  const first = await ranged();
  if (first) return { response: first, isPrecompressed: false };
  const [plain, second] = [await transfer.send({}), await ranged()];
  return { response: second ?? plain, isPrecompressed: !second };
}

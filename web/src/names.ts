// The names that a list of Files or Blobs would have in a model's folder.

import type { NamedBlob } from './protocol.js';

/** The files that lie at the top of a safetensors folder. Its subfolders may have such files too. */
const TOP_FILE = /(?<=^|\/)(config|modules)\.json$/;

/** A file of a chosen folder keeps its path below the model's, and a Blob is named as a shard of a split GGUF. */
export function namedBlobs(blobs: Blob[]): NamedBlob[] {
  const digits = (number: number): string => String(number).padStart(5, '0');
  const pathOf = (blob: Blob, index: number): string =>
    blob instanceof File
      ? blob.webkitRelativePath || blob.name
      : `model-${digits(index + 1)}-of-${digits(blobs.length)}.gguf`;
  const paths = blobs.map(pathOf);
  const folders = paths.filter((path) => TOP_FILE.test(path)).map((path) => path.replace(TOP_FILE, ''));
  const [top] = folders.sort((a, b) => a.length - b.length);
  return blobs.map((blob, index) => ({ name: nameIn(top, paths[index] as string), blob }));
}

/** GGUF files are found by their own names, wherever they lie. */
export function nameIn(folder: string | undefined, path: string): string {
  const isInFolder = folder !== undefined && path.startsWith(folder) && !/\.gguf$/i.test(path);
  return path.slice(isInFolder ? folder.length : path.lastIndexOf('/') + 1);
}

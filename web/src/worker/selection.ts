// Which of a server's files make up the model, by the command line's rules.

import { chooseFiles } from './core/core.js';
import { downloadBlob } from './download.js';
import type { RemoteFile } from './http.js';

export const INDEX = 'model.safetensors.index.json';

/** Only the index can say which safetensors shards count. */
export async function select(listed: string[], tag?: string, index?: RemoteFile): Promise<string[]> {
  const content = index ? await downloadBlob(index, () => {}) : new Blob();
  return chooseFiles(listed, tag, new Uint8Array(await content.arrayBuffer()));
}

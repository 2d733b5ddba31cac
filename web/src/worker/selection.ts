// Which of a server's files make up the model, by the command line's rules.

import { chooseFiles } from './core/core.js';
import { downloadBlob } from './download.js';
import type { RemoteFile } from './http.js';

/** What a hub name asks for. */
export interface Wanted {
  name: string;
  isForDraftHead: boolean;
}

/** Only the index can say which safetensors shards count. */
export async function select(listed: string[], index?: RemoteFile, wanted?: Wanted): Promise<string[]> {
  const content = index ? await downloadBlob(index, () => {}) : new Blob();
  const bytes = new Uint8Array(await content.arrayBuffer());
  return chooseFiles(listed, bytes, wanted?.name ?? '', wanted?.isForDraftHead ?? false);
}

/** Every shard of the split GGUF file that `shard` is one of, whatever its name suggests that it holds. */
export function shardsOf(shard: string): string[] {
  const [, stem, count = '', extension] = shard.match(/^(.*)-\d{5}-of-(\d{5})(\.gguf)$/is) ?? [];
  const name = (index: number): string => `${stem}-${String(index + 1).padStart(5, '0')}-of-${count}${extension}`;
  return Number(count) > 0 ? Array.from({ length: Number(count) }, (_, index) => name(index)) : [shard];
}

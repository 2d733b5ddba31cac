// Which of a server's files make up the model, by the command line's rules.

import { downloadBlob } from './download.js';
import type { RemoteFile } from './http.js';
import { wasm } from './wasm.js';

/** One hub name can mean a model, its draft head and its projector. */
export type Role = 'model' | 'draft' | 'projector';

/** What a hub name asks for. */
export interface Wanted {
  name: string;
  role: Role;
}

/** The choice may depend on what some files say: an index names the shards, and `modules.json` the subfolders. */
export async function select(
  listed: string[],
  remote: (path: string) => RemoteFile,
  wanted?: Wanted,
): Promise<string[]> {
  const contents = new Map<string, Uint8Array>();
  for (;;) {
    let unread: string | undefined;
    const read = (path: string): Uint8Array | undefined => {
      if (!contents.has(path)) unread ??= path;
      return contents.get(path);
    };
    // The wasm cannot wait for a file, so it fails, and is asked again once the file is here.
    try {
      const chosen = wasm.chooseFiles(listed, wanted?.name ?? '', wanted?.role ?? 'model', read);
      if (unread === undefined) return chosen;
    } catch (thrown) {
      if (unread === undefined) throw thrown;
    }
    const content = await downloadBlob(remote(unread), () => {});
    contents.set(unread, new Uint8Array(await content.arrayBuffer()));
  }
}

/** Every shard of the split GGUF file that `shard` is one of, whatever its name suggests that it holds. */
export function shardsOf(shard: string): string[] {
  const [, stem, count = '', extension] = shard.match(/^(.*)-\d{5}-of-(\d{5})(\.gguf)$/is) ?? [];
  const name = (index: number): string => `${stem}-${String(index + 1).padStart(5, '0')}-of-${count}${extension}`;
  return Number(count) > 0 ? Array.from({ length: Number(count) }, (_, index) => name(index)) : [shard];
}

// Which of a server's files make up the model, by the command line's rules.

import { downloadBlob } from './download.js';
import type { RemoteFile } from './http.js';

/** One hub name can mean a model, its draft head and its projector. */
export type Role = 'model' | 'draft' | 'projector';

type Read = (path: string) => Uint8Array | undefined;

/** The choice may depend on what some files say: an index names the shards, and `modules.json` the subfolders. */
export async function select(
  remote: (path: string) => RemoteFile,
  choose: (read: Read) => string[],
): Promise<string[]> {
  const contents = new Map<string, Uint8Array>();
  for (;;) {
    let unread: string | undefined;
    const read: Read = (path) => {
      if (!contents.has(path)) unread ??= path;
      return contents.get(path);
    };
    // The wasm cannot wait for a file, so it fails, and is asked again once the file is here.
    try {
      const chosen = choose(read);
      if (unread === undefined) return chosen;
    } catch (thrown) {
      if (unread === undefined) throw thrown;
    }
    const content = await downloadBlob(remote(unread), () => {});
    contents.set(unread, new Uint8Array(await content.arrayBuffer()));
  }
}

// Moves a saved chat between the wasm and its file.

import { TokmillError } from '../errors.js';
import { withSaved } from '../saved.js';
import type { ModelFile } from './core/chat_cpu.js';
import { blobFile } from './files.js';
import { platform } from './platform.js';

/** Takes the next bytes, and says whether to go on. */
type Write = (bytes: Uint8Array) => Promise<boolean>;
/** Gives all of a chat's bytes to `write`. */
export type Produce = (write: Write) => Promise<void>;

/** A writable stream replaces its file only when it is closed, so a failure or an abort leaves the old one. */
export function writeSaved(name: string, isWanted: () => Promise<boolean>, produce: Produce): Promise<void> {
  if (platform.system) return platform.system.writeSaved(name, isWanted, produce);
  return withSaved('save', name, async (folder, file) => {
    if (!FileSystemFileHandle.prototype.createWritable)
      throw new TokmillError('unavailable', `cannot save ${name}: this browser cannot replace a file atomically`);
    const entry = await folder.getFileHandle(file, { create: true });
    let stream: FileSystemWritableFileStream | undefined;
    // The wasm knows only that a write failed, and not why.
    let failure: unknown;
    const write: Write = async (bytes) => {
      try {
        stream ??= await entry.createWritable();
        await stream.write(bytes as Uint8Array<ArrayBuffer>);
        return await isWanted();
      } catch (thrown) {
        failure = thrown;
        return false;
      }
    };
    try {
      await produce(write);
      await stream?.close();
    } catch (thrown) {
      await stream?.abort().catch(() => {});
      if ((await entry.getFile()).size === 0) await folder.removeEntry(file).catch(() => {});
      throw failure ?? thrown;
    }
  });
}

export function readSaved<T>(name: string, consume: (file: ModelFile) => Promise<T>): Promise<T> {
  if (platform.system) return platform.system.readSaved(name, consume);
  return withSaved('restore', name, async (folder, file) => {
    const content = await (await folder.getFileHandle(file)).getFile();
    if (content.size === 0) throw new DOMException('its first save did not finish', 'NotFoundError');
    return consume(blobFile(name, content));
  });
}

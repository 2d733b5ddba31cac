// What a worker in Node.js does with the file system, in place of a browser's storage and image decoder.

import type { Access, NamedSource } from '../protocol.js';
import type { ModelFile } from './core/chat_cpu.js';
import type { Rgba } from './encoders/pictures.js';
import type { TowerRequest } from './encoders/protocol.js';
import type { Files } from './files.js';
import type { Produce } from './saved.js';
import type { Role } from './selection.js';

export interface DiskFile {
  /** Its path in the model's folder. */
  name: string;
  path: string;
  size: number;
}

export interface System {
  find(source: NamedSource, access: Access, role: Role): Promise<Files>;
  /** The projector that goes with a GGUF model from a path or the hub. It gives nothing for any other source. */
  findProjector(source: NamedSource, request: TowerRequest): Promise<Files> | undefined;
  reader(file: DiskFile): ModelFile['read'];
  writeSaved(name: string, isWanted: () => Promise<boolean>, produce: Produce): Promise<void>;
  readSaved<T>(name: string, consume: (file: ModelFile) => Promise<T>): Promise<T>;
  /** The pixels of a PNG, JPEG or WebP file, upright and laid over white. */
  decodeImage(file: Uint8Array<ArrayBuffer>): Promise<Rgba>;
  /** Further methods of a worker for encoders, whose module knows the files of every kind of model. */
  handlers: object;
}

// The files of a model that a path names.

import { readdirSync, readFileSync, statSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { TokmillError } from '../errors.js';
import { HUB } from '../protocol.js';
import type { DiskFile } from '../worker/system.js';
import { wasm } from '../worker/wasm.js';
import { orNothing, sizeOf } from './disk.js';

/** A file of a safetensors model stands for its folder. */
const FOLDER_FILE = /\.(safetensors|json)$/;
const MODULES = 'modules.json';

function present(folder: string, names: string[]): DiskFile[] {
  return names.flatMap((name) => {
    const path = join(folder, name);
    const size = sizeOf(path);
    return size === undefined ? [] : [{ name, path, size }];
  });
}

/** The runtime picks the model among a folder's files. Of its subfolders, only an embedder's own are looked into. */
export function filesAt(path: string): DiskFile[] {
  const stats = statSync(path);
  if (stats.isDirectory()) {
    const modules = orNothing(() => ('moduleFiles' in wasm ? wasm.moduleFiles(readFileSync(join(path, MODULES))) : []));
    return present(path, [...readdirSync(path), ...(modules ?? [])]);
  }
  if (!stats.isFile()) throw new TokmillError('invalid-input', `${path} is neither a file nor a folder`);
  if (FOLDER_FILE.test(path)) return filesAt(dirname(path));
  const name = basename(path);
  return present(dirname(path), [...new Set([name, ...wasm.shardsOf(name)])]);
}

/** The projector in a folder, or the one that lies beside a model's file and is named for it. */
export function projectorAt(path: string): DiskFile[] | undefined {
  const isFolder = statSync(path).isDirectory();
  const folder = isFolder ? path : dirname(path);
  const listed = present(folder, readdirSync(folder)).map(({ name }) => name);
  // A folder follows the rules of a repository, in which a tag can name a file.
  const name = wasm.HubName.parse(isFolder ? 'local/folder' : `local/folder:${basename(path)}`, HUB, false);
  const chosen = orNothing(() => name?.chooseFiles(listed, 'projector', () => undefined));
  return chosen && present(folder, chosen);
}

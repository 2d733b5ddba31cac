// Where a GGUF model's projector is.

import { TokmillError } from '../../errors.js';
import type { Access, NamedSource } from '../../protocol.js';
import type { Files } from '../files.js';
import { hubNameOf } from '../hub.js';
import { platform } from '../platform.js';
import { find, findByName } from '../sources.js';
import { fileName, unlessMissing, urlBeside } from '../urls.js';
import type { TowerRequest } from './protocol.js';

/** A server cannot list its files. llama.cpp's converter writes the first of these, and publishers use the others. */
function usualNames(model: string): string[] {
  return [
    `mmproj-${model.replace(/-\d{5}-of-\d{5}(?=\.gguf$)/i, '')}`,
    'mmproj-F16.gguf',
    'mmproj-model-f16.gguf',
    'mmproj.gguf',
  ];
}

/** Gives nothing if the tower can only be among the model's own files. */
export async function findProjector(request: TowerRequest): Promise<Files | undefined> {
  const { loading, name, places } = request;
  const { model, projector, access } = loading;
  if (projector) return find(projector, access, 'projector');
  if ('blobs' in model || !places.some(({ name }) => /\.gguf$/i.test(name))) return undefined;

  const search = platform.system?.findProjector(model, request) ?? findOnServer(model, access, request.commit);
  const files = await unlessMissing(search);
  if (files) return files;
  const advice = 'if it has one elsewhere, name it with the option projector';
  throw new TokmillError(
    'invalid-input',
    `${name} takes no images, since no projector (mmproj) lies beside it: ${advice}`,
  );
}

/** On the hub, it comes from the model's own `commit`. */
async function findOnServer(model: NamedSource, access: Access, commit?: string): Promise<Files | undefined> {
  const name = hubNameOf(model.text, access);
  if (name) {
    // The cache has the projector of a file's own URL under the address of that file's page.
    const page = model.text.trim().replace(/^(https?:.*?)\/resolve\//i, '$1/blob/');
    const files = await unlessMissing(findByName(page, name, access, 'projector', commit));
    if (files || !name.isDownloadUrl) return files;
  }
  const url = new URL(model.url);
  for (const beside of usualNames(fileName(url)).map((file) => urlBeside(url, file))) {
    const files = await unlessMissing(find({ text: beside, url: beside }, access, 'projector'));
    if (files) return files;
  }
  return undefined;
}

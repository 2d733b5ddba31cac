// Where a GGUF model's projector is.

import { TokmillError } from '../../errors.js';
import type { Access, NamedSource } from '../../protocol.js';
import { type Files, find } from '../files.js';
import { isHubName } from '../hub.js';
import { platform } from '../platform.js';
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

  const search = platform.system?.findProjector(model, request) ?? findOnServer(model, access);
  const files = await unlessMissing(search);
  if (files) return files;
  const advice = 'if it has one elsewhere, name it with the option projector';
  throw new TokmillError(
    'invalid-input',
    `${name} takes no images, since no projector (mmproj) lies beside it: ${advice}`,
  );
}

async function findOnServer(model: NamedSource, access: Access): Promise<Files | undefined> {
  // A file's own address on the hub is a hub name too, once it is that of its page.
  const onHub = { ...model, text: model.text.replace(/^(https?:.*?)\/resolve\//i, '$1/blob/') };
  const url = new URL(model.url);
  const beside = usualNames(fileName(url)).map((file) => urlBeside(url, file));
  for (const source of isHubName(onHub.text) ? [onHub] : beside.map((url) => ({ text: url, url }))) {
    const files = await unlessMissing(find(source, access, 'projector'));
    if (files) return files;
  }
  return undefined;
}

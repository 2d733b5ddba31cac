// The images that this worker has seen. The last few stay decoded, since their spans are encoded after the prompt is made.

import { TokmillError } from '../../errors.js';
import type { Pixels } from '../core/encoders_cpu.js';
import { platform } from '../platform.js';
import { encodersWasm, wasm } from '../wasm.js';
import { decode, paint, toPng } from './decode.js';
import { readHeader } from './header.js';
import type { Facts, ImageSource } from './protocol.js';

export interface Rgba {
  width: number;
  height: number;
  data: Uint8Array | Uint8ClampedArray;
}

/** About 100 MB. The newest image stays whatever its size. */
const MOST_KEPT_PIXELS = 2 ** 25;

/** By the hash of a file, so that a data URL which every request repeats is decoded once. */
const factsOfFiles = new Map<string, Facts>();
/** By identity, from the oldest. */
const decoded = new Map<string, Pixels>();

export async function identify(source: ImageSource): Promise<Facts> {
  if (isBitmap(source)) return factsOf(keep(paint(source)));
  const file = await fileOf(source);
  const hash = new wasm.Sha256();
  hash.update(file);
  const key = hash.hex();
  hash.free();
  const facts = factsOfFiles.get(key) ?? factsOf(keep(await decodeFile(file)));
  factsOfFiles.set(key, facts);
  return facts;
}

export async function pixelsOf(identity: Uint8Array, source: ImageSource): Promise<Pixels> {
  const kept = decoded.get(`${identity}`);
  // Pixels belong to one module, and the tower may since have fallen back to another.
  if (kept instanceof encodersWasm().Pixels) return kept;
  return keep(isBitmap(source) ? paint(source) : await decodeFile(await fileOf(source)), identity);
}

export async function fileOf(source: ImageSource): Promise<Uint8Array<ArrayBuffer>> {
  if (typeof source === 'string') return contentOf(source);
  const blob = source instanceof Blob ? source : await toPng(source);
  encodersWasm().checkImageBytes(blob.size);
  const unreadable = (thrown: Error): never => {
    throw new TokmillError('io', `cannot read an image's file: ${thrown.message}`);
  };
  return new Uint8Array(await blob.arrayBuffer().catch(unreadable));
}

/** Node.js has no `ImageBitmap` to compare with. */
function isBitmap(source: ImageSource): source is ImageBitmap {
  return typeof source !== 'string' && !(source instanceof Blob);
}

function decodeFile(file: Uint8Array<ArrayBuffer>): Promise<Rgba> {
  if (!platform.system) return decode(file);
  const { width, height } = readHeader(file);
  encodersWasm().checkImageSize(width, height);
  return platform.system.decodeImage(file);
}

/** The type that the URL names is not trusted, since the file's first bytes tell. */
function contentOf(url: string): Uint8Array<ArrayBuffer> {
  const start = url.indexOf(',') + 1;
  const isBase64 = /;base64,$/i.test(url.slice(0, start));
  // Four characters give three bytes, and the last two may be padding.
  encodersWasm().checkImageBytes(Math.floor(((url.length - start) * 3) / 4) - 2);
  let text: string;
  try {
    text = atob(isBase64 ? url.slice(start) : '?');
  } catch {
    throw new TokmillError('invalid-input', 'the data: URL of an image must have the form data:image/png;base64,…');
  }
  const bytes = new Uint8Array(text.length);
  for (let index = 0; index < text.length; index++) bytes[index] = text.charCodeAt(index);
  encodersWasm().checkImageBytes(bytes.length);
  return bytes;
}

function factsOf({ identity, width, height }: Pixels): Facts {
  return { identity, width, height };
}

/** Browsers that resist fingerprinting add noise to pixels, so a second decoding keeps the first one's identity. */
function keep({ width, height, data }: Rgba, identity?: Uint8Array): Pixels {
  const pixels = new (encodersWasm().Pixels)(width, height, new Uint8Array(data.buffer, data.byteOffset, data.length));
  const key = `${identity ?? pixels.identity}`;
  decoded.get(key)?.free();
  decoded.delete(key);
  let total = [...decoded.values(), pixels].reduce((sum, { width, height }) => sum + width * height, 0);
  for (const [oldKey, old] of decoded) {
    if (total <= MOST_KEPT_PIXELS) break;
    total -= old.width * old.height;
    old.free();
    decoded.delete(oldKey);
  }
  decoded.set(key, pixels);
  return pixels;
}

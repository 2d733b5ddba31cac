// What a PNG, JPEG or WebP file says of itself, so that its size is known before the browser decodes it.

import { TokmillError } from '../../errors.js';

export interface Header {
  width: number;
  height: number;
  /** EXIF's, from 1 to 8, if it is left to the caller to apply. */
  orientation: number;
  /** The file for the browser to decode. */
  parts: Uint8Array<ArrayBuffer>[];
}

type Bytes = Uint8Array<ArrayBuffer>;

const UPRIGHT = 1;
const ORIENTATION_TAG = 0x112;
/** A PNG chunk has its length and its type before its content, and a checksum after. */
const PNG_CHUNK_FRAME = 12;
const RIFF_CHUNK_START = 8;

/**
 * Every browser turns a JPEG upright, but they differ on PNG and WebP. So the orientation is taken out of those, and
 * left to the caller.
 */
export function readHeader(file: Bytes): Header {
  try {
    if (textAt(file, 0, 8) === '\x89PNG\r\n\x1a\n') return readPng(file);
    if (textAt(file, 0, 3) === '\xff\xd8\xff') return readJpeg(file);
    if (textAt(file, 0, 4) === 'RIFF' && textAt(file, 8, 4) === 'WEBP') return readWebp(file);
  } catch (thrown) {
    if (!(thrown instanceof RangeError)) throw thrown;
    throw new TokmillError('invalid-input', "an image's file is damaged or cut short");
  }
  const advice =
    'createImageBitmap' in globalThis ? ': for another format, pass what createImageBitmap makes of it' : '';
  throw new TokmillError('invalid-input', `an image's file must be PNG, JPEG or WebP${advice}`);
}

function textAt(bytes: Bytes, offset: number, length: number): string {
  return String.fromCharCode(...bytes.subarray(offset, offset + length));
}

function viewOf(bytes: Bytes): DataView {
  return new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
}

function readPng(file: Bytes): Header {
  const view = viewOf(file);
  if (textAt(file, 12, 4) !== 'IHDR') throw new RangeError();
  const header = { width: view.getUint32(16), height: view.getUint32(20), orientation: UPRIGHT, parts: [file] };
  for (let start = 8; textAt(file, start + 4, 4) !== 'IEND'; ) {
    const end = start + PNG_CHUNK_FRAME + view.getUint32(start);
    if (textAt(file, start + 4, 4) === 'eXIf') {
      const orientation = orientationIn(file.subarray(start + 8, end - 4));
      return { ...header, orientation, parts: [file.subarray(0, start), file.subarray(end)] };
    }
    // Decoders do without the last chunk, and notice missing pixels themselves.
    if (end + PNG_CHUNK_FRAME > file.length) break;
    start = end;
  }
  return header;
}

function readJpeg(file: Bytes): Header {
  const view = viewOf(file);
  for (let at = 2; ; ) {
    const marker = view.getUint8(at + 1);
    // Decoders pass over stray bytes and padding, and markers that have no length.
    const hasLength =
      view.getUint8(at) === 0xff && marker >= 0xc0 && marker !== 0xff && (marker < 0xd0 || marker > 0xd9);
    // The three others in this range hold tables.
    const startsFrame = hasLength && marker <= 0xcf && ![0xc4, 0xc8, 0xcc].includes(marker);
    if (startsFrame)
      return { width: view.getUint16(at + 7), height: view.getUint16(at + 5), orientation: UPRIGHT, parts: [file] };
    at += hasLength ? 2 + view.getUint16(at + 2) : 1;
  }
}

function readWebp(file: Bytes): Header {
  const view = viewOf(file);
  const header = { ...webpSize(file), orientation: UPRIGHT, parts: [file] };
  for (let start = 12; start + RIFF_CHUNK_START <= file.length; ) {
    const length = view.getUint32(start + 4, true);
    const content = start + RIFF_CHUNK_START;
    if (textAt(file, start, 4) === 'EXIF') {
      // Under another name the chunk means nothing, and the file keeps its length.
      const parts = [file.subarray(0, start), new TextEncoder().encode('JUNK'), file.subarray(start + 4)];
      return { ...header, orientation: orientationIn(file.subarray(content, content + length)), parts };
    }
    start = content + length + (length % 2);
  }
  return header;
}

/** The first chunk is a lossy frame, a lossless one, or the canvas of a file with more. */
function webpSize(file: Bytes): { width: number; height: number } {
  const bits = (offset: number, skipped: number, count: number): number =>
    (viewOf(file).getUint32(offset, true) >>> skipped) & (2 ** count - 1);
  switch (textAt(file, 12, 4)) {
    case 'VP8 ':
      return { width: bits(26, 0, 14), height: bits(26, 16, 14) };
    case 'VP8L':
      return { width: bits(21, 0, 14) + 1, height: bits(21, 14, 14) + 1 };
    case 'VP8X':
      return { width: bits(24, 0, 24) + 1, height: bits(26, 8, 24) + 1 };
    default:
      throw new RangeError();
  }
}

/** EXIF data is a TIFF file, whose first directory has entries of 12 bytes. Damaged data leaves an image as it is. */
function orientationIn(exif: Bytes): number {
  const tiff = textAt(exif, 0, 4) === 'Exif' ? exif.subarray(6) : exif;
  const view = viewOf(tiff);
  const isLittleEndian = textAt(tiff, 0, 2) === 'II';
  try {
    const directory = view.getUint32(4, isLittleEndian);
    for (let index = 0; index < view.getUint16(directory, isLittleEndian); index++) {
      const entry = directory + 2 + 12 * index;
      if (view.getUint16(entry, isLittleEndian) === ORIENTATION_TAG) return view.getUint16(entry + 8, isLittleEndian);
    }
    return UPRIGHT;
  } catch {
    return UPRIGHT;
  }
}

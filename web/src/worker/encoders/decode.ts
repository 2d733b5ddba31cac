// From a file or a bitmap to the pixels that a tower sees, by the browser's own decoder.

import { messageOf, TokmillError } from '../../errors.js';
import { encodersWasm } from '../wasm.js';
import { readHeader } from './header.js';

/** Every browser has a canvas of this side, and some none that is as large as an image may be. */
const TILE = 2048;
const RGBA = 4;

/** Where a step right and a step down in the stored image go in the upright one. */
type Turn = readonly [rightX: number, rightY: number, downX: number, downY: number];

const UNTURNED: Turn = [1, 0, 0, 1];
/** By EXIF's orientation. */
const TURNS: Record<number, Turn> = {
  2: [-1, 0, 0, 1],
  3: [-1, 0, 0, -1],
  4: [1, 0, 0, -1],
  5: [0, 1, 1, 0],
  6: [0, 1, -1, 0],
  7: [0, -1, -1, 0],
  8: [0, -1, 1, 0],
};

export async function decode(file: Uint8Array<ArrayBuffer>): Promise<ImageData> {
  const { width, height, orientation, parts } = readHeader(file);
  encodersWasm().checkImageSize(width, height);
  // The models' own processors ignore colour profiles.
  const bitmap = await createImageBitmap(new Blob(parts), { colorSpaceConversion: 'none' }).catch((thrown) => {
    throw new TokmillError('invalid-input', `an image's file is damaged: ${messageOf(thrown)}`);
  });
  try {
    return paint(bitmap, TURNS[orientation]);
  } finally {
    bitmap.close();
  }
}

/** A file that decodes to just the pixels that `paint` gives. */
export async function toPng(bitmap: ImageBitmap): Promise<Blob> {
  const pixels = paint(bitmap);
  const canvas = new OffscreenCanvas(pixels.width, pixels.height);
  canvas.getContext('2d')?.putImageData(pixels, 0, 0);
  return canvas.convertToBlob().catch((thrown) => {
    throw new TokmillError('unavailable', `cannot make a file of an ImageBitmap: ${messageOf(thrown)}`);
  });
}

/** The bitmap, turned and laid over white. */
export function paint(bitmap: ImageBitmap, [rightX, rightY, downX, downY] = UNTURNED): ImageData {
  const across = rightX * bitmap.width + downX * bitmap.height;
  const down = rightY * bitmap.width + downY * bitmap.height;
  const width = Math.abs(across);
  const height = Math.abs(down);
  encodersWasm().checkImageSize(width, height);
  const whole = new ImageData(width, height);
  const canvas = new OffscreenCanvas(Math.min(width, TILE), Math.min(height, TILE));
  const context = canvas.getContext('2d', { willReadFrequently: true }) as OffscreenCanvasRenderingContext2D;
  context.fillStyle = 'white';
  for (let top = 0; top < height; top += TILE) {
    for (let left = 0; left < width; left += TILE) {
      context.resetTransform();
      context.fillRect(0, 0, TILE, TILE);
      // A side that is mirrored starts at its far end.
      context.setTransform(rightX, rightY, downX, downY, Math.max(-across, 0) - left, Math.max(-down, 0) - top);
      context.drawImage(bitmap, 0, 0);
      copyInto(
        whole,
        left,
        top,
        context.getImageData(0, 0, Math.min(TILE, width - left), Math.min(TILE, height - top)),
      );
    }
  }
  return whole;
}

function copyInto(whole: ImageData, left: number, top: number, tile: ImageData): void {
  const rowBytes = tile.width * RGBA;
  for (let row = 0; row < tile.height; row++) {
    whole.data.set(tile.data.subarray(row * rowBytes, (row + 1) * rowBytes), ((top + row) * whole.width + left) * RGBA);
  }
}

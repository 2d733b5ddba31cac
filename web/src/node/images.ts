// Node.js has no image decoder of its own, so this uses the package sharp if the program has installed it.

import { messageOf, TokmillError } from '../errors.js';
import type { Rgba } from '../worker/encoders/pictures.js';

const CHANNELS = 4;
const FULL = 255;

/** The caller has checked the file's header. */
export async function decodeImage(file: Uint8Array<ArrayBuffer>): Promise<Rgba> {
  const { default: sharp } = await import('sharp').catch((thrown) => {
    const need = 'images in Node.js need the package sharp, so run `npm install sharp`';
    throw new TokmillError('unavailable', `${need}: ${messageOf(thrown)}`);
  });
  try {
    // The models' own processors ignore colour profiles. The runtime lays transparent pixels over white.
    const upright = sharp(file, { ignoreIcc: true, failOn: 'error' }).rotate();
    const isCmyk = (await upright.metadata()).space === 'cmyk';
    const image = isCmyk
      ? upright.pipelineColourspace('cmyk').toColourspace('cmyk')
      : upright.toColourspace('srgb').ensureAlpha();
    const { data, info } = await image.raw().toBuffer({ resolveWithObject: true });
    if (isCmyk) inksToRgba(data);
    return { width: info.width, height: info.height, data };
  } catch (thrown) {
    throw new TokmillError('invalid-input', `an image's file is damaged: ${messageOf(thrown)}`);
  }
}

/** By the plain formula, as Pillow does it. sharp would use the profile of a printing press. */
function inksToRgba(pixels: Uint8Array): void {
  for (let start = 0; start < pixels.length; start += CHANNELS) {
    const last = start + CHANNELS - 1;
    const brightness = 1 - (pixels[last] as number) / FULL;
    for (let at = start; at < last; at++) pixels[at] = Math.round((FULL - (pixels[at] as number)) * brightness);
    pixels[last] = FULL;
  }
}

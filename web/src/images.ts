// Pictures in messages, on their way to the worker. JSON cannot hold them, so they travel beside it.

import { TokmillError } from './errors.js';
import { toJson } from './json.js';
import type { Attachment } from './protocol.js';
import type { Message, Picture } from './types.js';

const attachments = new WeakMap<Picture, Attachment>();
let lastId = 0;

function attach(picture: Picture): Attachment {
  const attachment = attachments.get(picture) ?? { source: keep(picture), id: ++lastId };
  attachments.set(picture, attachment);
  return attachment;
}

function keep(picture: Picture): Picture {
  if (picture instanceof Blob) return picture;
  if (!globalThis.ImageBitmap) throw new TokmillError('invalid-input', 'an image must be a Blob or a File');
  // A later turn may need the pixels, after the caller has closed its bitmap.
  if (picture instanceof ImageBitmap && picture.width > 0) return structuredClone(picture);
  throw new TokmillError('invalid-input', 'an image must be a Blob, a File or an ImageBitmap that is not closed');
}

function picturesOf(message: Message): readonly Picture[] {
  const pictures = message?.images ?? [];
  if (!Array.isArray(pictures)) throw new TokmillError('invalid-input', 'images must be a list');
  return pictures;
}

/** A copy that shares only its pictures with the original. */
export function copyOf(message: Message): Message {
  const images = [...picturesOf(message)];
  images.forEach(attach);
  const copy = JSON.parse(toJson(message?.images ? { ...message, images: undefined } : message));
  return images.length > 0 ? { ...copy, images } : copy;
}

interface Part {
  type?: string;
  image_url?: string | { url?: unknown };
}

function dataUrlOf({ image_url: image }: Part): string {
  const url = typeof image === 'string' ? image : image?.url;
  if (typeof url === 'string' && /^data:/i.test(url)) return url;
  throw new TokmillError('invalid-input', 'the url of an image_url must be a data: URL, since tokmill fetches none');
}

/** Puts its index in the place of each image. What is not a list of messages is left for the wasm to refuse. */
export function detachImages(list: unknown): { messages: unknown; images: Attachment[] } {
  const images: Attachment[] = [];
  const partFor = (attachment: Attachment): object => ({
    type: 'image_url',
    image_url: `${images.push(attachment) - 1}`,
  });
  const detachPart = (part: Part): unknown =>
    part?.type === 'image_url' ? partFor({ source: dataUrlOf(part) }) : part;
  const detach = (message: Message): unknown => {
    const pictures = picturesOf(message);
    const content: unknown = message?.content;
    if (pictures.length === 0 && !Array.isArray(content)) return message;
    const parts = Array.isArray(content) ? content : content ? [{ type: 'text', text: content }] : [];
    return { ...message, images: undefined, content: [...pictures.map(attach).map(partFor), ...parts.map(detachPart)] };
  };
  return { messages: Array.isArray(list) ? list.map(detach) : list, images };
}

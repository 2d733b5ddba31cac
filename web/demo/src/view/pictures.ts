import { find } from '../storage/store.js';
import { element } from './dom.js';

export function pictureName(id: string): string {
  return find('picture', id)?.name ?? 'a picture that could not be saved';
}

export function thumbnail(id: string): HTMLElement {
  const picture = find('picture', id);
  if (!picture) return element('span', 'note', 'A picture could not be saved');
  const image = Object.assign(element('img'), { alt: picture.name, src: URL.createObjectURL(picture.file) });
  for (const event of ['load', 'error']) image.addEventListener(event, () => URL.revokeObjectURL(image.src));
  return image;
}

// The pictures that will go with the next message. They are dropped, pasted or chosen.

import { byId, element } from './page.js';

const tray = byId('pictures');
const chooser = byId<HTMLInputElement>('picture-files');

const waiting = new Map<HTMLElement, File>();

export function isPicture(file: File): boolean {
  return file.type.startsWith('image/');
}

export function hasPictures(): boolean {
  return waiting.size > 0;
}

export function thumbnail(file: File): HTMLImageElement {
  const image = Object.assign(element('img'), { alt: file.name, src: URL.createObjectURL(file) });
  for (const event of ['load', 'error']) image.addEventListener(event, () => URL.revokeObjectURL(image.src));
  return image;
}

export function addPictures(files: File[]): void {
  for (const file of files) {
    const item = element('li');
    const remove = Object.assign(element('button', '', '×'), { ariaLabel: `Remove ${file.name}` });
    remove.onclick = () => {
      waiting.delete(item);
      item.remove();
      // The button that had the focus is gone.
      byId('message').focus();
    };
    item.append(thumbnail(file), remove);
    tray.append(item);
    waiting.set(item, file);
  }
}

export function takePictures(): File[] {
  const files = [...waiting.values()];
  waiting.clear();
  tray.replaceChildren();
  return files;
}

byId('attach').onclick = () => chooser.click();
chooser.onchange = () => {
  addPictures([...(chooser.files ?? [])]);
  // Or choosing the same file again would be no change.
  chooser.value = '';
  byId('message').focus();
};

document.addEventListener('paste', (event) => {
  const pictures = [...(event.clipboardData?.files ?? [])].filter(isPicture);
  const text = event.clipboardData?.getData('text/plain').trim() ?? '';
  // Office programs copy a picture of the text beside the text, and file managers a file's name beside the file.
  const isText = text !== '' && !pictures.some(({ name }) => text.includes(name)) && !/^https?:\S+$/.test(text);
  if (pictures.length === 0 || isText) return;
  event.preventDefault();
  addPictures(pictures);
});

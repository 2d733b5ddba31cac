// The ways in which files come: dropped, pasted, and chosen.

import { attach, isModel, isPicture } from '../files.js';
import { choiceOf } from '../models/choice.js';
import { chooseModel } from './choose.js';
import { focusBox } from './composer.js';
import { byId } from './dom.js';

async function receive(files: File[]): Promise<void> {
  if (await isModel(files)) await chooseModel(choiceOf(files));
  else await attach(files);
}

function connectChooser(buttonId: string, inputId: string, onFiles: (files: File[]) => unknown): void {
  const input = byId<HTMLInputElement>(inputId);
  byId(buttonId).onclick = () => input.click();
  input.onchange = () => {
    onFiles([...(input.files ?? [])]);
    // Or choosing the same file again would be no change.
    input.value = '';
  };
}

function paste(event: ClipboardEvent): void {
  const files = [...(event.clipboardData?.files ?? [])];
  const text = event.clipboardData?.getData('text/plain').trim() ?? '';
  // Office programs copy a picture of the text beside the text, and file managers a file's name beside the file.
  const isText = text !== '' && !files.some(({ name }) => text.includes(name)) && !/^https?:\S+$/.test(text);
  if (files.length === 0 || isText) return;
  event.preventDefault();
  void (files.every(isPicture) ? attach(files) : receive(files));
}

export function startFileInput(): void {
  connectChooser('browse', 'files', receive);
  connectChooser('attach', 'picture-files', (files) => {
    void attach(files);
    focusBox();
  });
  document.addEventListener('paste', paste);
  document.ondragover = (event) => {
    if (!event.dataTransfer?.types.includes('Files')) return;
    event.preventDefault();
    document.body.classList.add('dropping');
  };
  document.ondragleave = () => document.body.classList.remove('dropping');
  document.ondrop = (event) => {
    document.body.classList.remove('dropping');
    if (!event.dataTransfer?.files.length) return;
    event.preventDefault();
    void receive([...event.dataTransfer.files]);
  };
}

// What becomes of the files that the user drops, pastes or opens.

import { shownChat } from './chat/chats.js';
import { addPictures, draftOf, editDraft } from './chat/drafts.js';
import { isWeights } from './models/choice.js';
import { complain, dismiss } from './notices.js';
import { paragraphs } from './words.js';

const MOST_TEXT_BYTES = 2e6;
const GGUF_MAGIC = 'GGUF';

export function isPicture(file: File): boolean {
  return file.type.startsWith('image/');
}

async function isGguf(file: File): Promise<boolean> {
  // A folder cannot be read.
  const start = await file
    .slice(0, GGUF_MAGIC.length)
    .text()
    .catch(() => '');
  return start === GGUF_MAGIC;
}

/** One file of weights is enough, since a model's folder has text and pictures too. */
export async function isModel(files: File[]): Promise<boolean> {
  return files.some(isWeights) || (await Promise.all(files.map(isGguf))).includes(true);
}

async function textOf(file: File): Promise<string | undefined> {
  if (file.size > MOST_TEXT_BYTES) return undefined;
  try {
    const text = new TextDecoder('utf-8', { fatal: true }).decode(await file.arrayBuffer());
    return text === '' || text.includes('\0') ? undefined : text.replace(/\r\n?/g, '\n');
  } catch {
    return undefined;
  }
}

/** Pictures join the draft. Other files are refused, and text among them is offered for the box. */
export async function attach(files: File[]): Promise<void> {
  dismiss('files');
  addPictures(shownChat(), files.filter(isPicture));
  const others = files.filter((file) => !isPicture(file));
  if (others.length === 0) return;
  const texts = await Promise.all(others.map(textOf));
  const addText = (): void => {
    const chat = shownChat();
    editDraft(chat, { text: paragraphs(draftOf(chat).text, ...texts.map((text) => text ?? '')) });
  };
  const names = others.map(({ name }) => name).join(', ');
  const refusal = `${names} ${others.length > 1 ? 'are' : 'is'} not a picture or a model`;
  const action = texts.includes(undefined) ? undefined : { label: 'Add the text to my message', run: addText };
  complain('files', `${refusal}. A model is a GGUF file, or the files of a safetensors folder.`, action);
}

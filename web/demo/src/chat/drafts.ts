// What is in the box of each chat, and has not been sent.

import { type Content, type Draft, type Item, newId, type Picture } from '../storage/items.js';
import { all, find, write } from '../storage/store.js';
import { isOpen, THIS_TAB } from '../storage/tabs.js';
import { paragraphs } from '../words.js';

export const NOTHING: Content = { text: '', pictures: [] };

/** This tab's draft, which may be empty. */
export function draftOf(chat: string): Draft {
  const id = `${THIS_TAB}/${chat}`;
  return find('draft', id) ?? { kind: 'draft', id, at: 0, chat, tab: THIS_TAB, ...NOTHING };
}

/** All drafts but those of other open tabs. */
export function reachableDrafts(): Draft[] {
  return all('draft').filter(({ tab }) => tab === THIS_TAB || !isOpen(tab));
}

export function isBlank({ text, pictures }: Content): boolean {
  return text.trim() === '' && pictures.length === 0;
}

export function editDraft(chat: string, content: Partial<Content>, removed: readonly Item[] = []): void {
  const draft = { ...draftOf(chat), ...content, at: Date.now() };
  if (draft.text === '' && draft.pictures.length === 0) write([], [draft, ...removed]);
  else write([draft], removed);
}

/** Puts `contents` ahead of what has been typed since, and in the same transaction removes the items that held them. */
export function moveToDraft(chat: string, contents: readonly Content[], removed: readonly Item[]): void {
  const parts = [...contents, draftOf(chat)];
  const text = paragraphs(...parts.map(({ text }) => text));
  editDraft(chat, { text, pictures: [...new Set(parts.flatMap(({ pictures }) => pictures))] }, removed);
}

/** Takes over what closed tabs have left in this chat's box. A reload closes a tab too. */
export function adoptDrafts(chat: string): void {
  const left = all('draft').filter((draft) => draft.chat === chat && !isOpen(draft.tab));
  if (left.length > 0) moveToDraft(chat, left, left);
}

export function addPictures(chat: string, files: readonly File[]): void {
  for (const file of files) {
    const picture: Picture = { kind: 'picture', id: newId(), at: Date.now(), chat, name: file.name, file };
    // It has a transaction of its own, so that the text is saved even if the picture has no room.
    write([picture]);
    editDraft(chat, { pictures: [...draftOf(chat).pictures, picture.id] });
    void detachFromDisk(picture);
  }
}

/** A File can no longer be read once its file is moved or edited, and every later prompt of the chat reads it. */
async function detachFromDisk(picture: Picture): Promise<void> {
  const bytes = await picture.file.arrayBuffer().catch(() => undefined);
  if (bytes && find('picture', picture.id))
    write([{ ...picture, file: new Blob([bytes], { type: picture.file.type }) }]);
}

export function removePicture(chat: string, id: string): void {
  const picture = find('picture', id);
  editDraft(chat, { pictures: draftOf(chat).pictures.filter((other) => other !== id) }, picture ? [picture] : []);
}

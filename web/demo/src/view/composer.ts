// The box, its pictures, and Send and Stop. Those are two buttons, so a second click on one never hits the other.

import { onChange } from '../changes.js';
import { shownChat } from '../chat/chats.js';
import { draftOf, editDraft, isBlank, removePicture } from '../chat/drafts.js';
import { replying, send, stop } from '../chat/replying.js';
import { models } from '../models/loader.js';
import { byId, element, iconButton, keyedList, type Row } from './dom.js';
import { follow } from './follow.js';
import { pictureName, thumbnail } from './pictures.js';

/** This much text fills the box at its greatest height. */
const MIRRORED_CHARACTERS = 3000;
/** The key code of a key that an input method has taken. Safari gives only this for the Enter that ends a composition. */
const COMPOSING_KEY = 229;

/** A touch keyboard has no Shift+Enter, so there Enter starts a new line. */
const touch = matchMedia('(pointer: coarse)');
const box = byId<HTMLTextAreaElement>('message');
const sendButton = byId('send');
const stopButton = byId('stop');

export function focusBox(): void {
  box.focus({ preventScroll: true });
}

function isComposing(event: KeyboardEvent): boolean {
  return event.isComposing || event.keyCode === COMPOSING_KEY;
}

function submit(): void {
  send(shownChat());
  follow();
  focusBox();
}

function pictureView(id: string): Row<string> {
  const remove = iconButton('close', `Remove ${pictureName(id)}`, () => {
    removePicture(shownChat(), id);
    focusBox();
  });
  return { root: element('li', '', thumbnail(id), remove), update: () => {} };
}

const showPictures = keyedList<string>(byId('pictures'), (id) => id, pictureView);

function render(): void {
  const draft = draftOf(shownChat());
  const model = models().loaded?.model;
  if (box.value !== draft.text) box.value = draft.text;
  // The style sheet sizes the box by a hidden copy of its text.
  byId('box').dataset.text = draft.text.slice(0, MIRRORED_CHARACTERS);
  box.placeholder = model?.hasChatTemplate === false ? 'Text to continue' : 'Message';
  showPictures(draft.pictures);
  byId('attach').hidden = !model?.takesImages;
  sendButton.classList.toggle('idle', isBlank(draft) || replying() !== undefined);
  if (!replying() && document.activeElement === stopButton) focusBox();
  stopButton.hidden = !replying();
}

export function startComposer(): void {
  box.oninput = () => editDraft(shownChat(), { text: box.value });
  box.onkeydown = (event) => {
    if (event.key !== 'Enter' || event.shiftKey || isComposing(event)) return;
    if (touch.matches && !event.ctrlKey && !event.metaKey) return;
    event.preventDefault();
    submit();
  };
  sendButton.onclick = submit;
  stopButton.onclick = stop;
  // The box keeps the focus, and a phone its keyboard.
  for (const control of [sendButton, stopButton]) control.onmousedown = (event) => event.preventDefault();
  document.addEventListener('keydown', (event) => {
    const isMeantForReply = !isComposing(event) && !event.defaultPrevented && !document.querySelector('dialog[open]');
    if (event.key === 'Escape' && isMeantForReply) stop();
  });
  onChange(render);
}

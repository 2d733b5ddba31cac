// A message of the user, exactly as it was typed.

import type { Question } from '../storage/items.js';
import { count } from '../words.js';
import { button, element } from './dom.js';
import { stayHere } from './follow.js';
import { thumbnail } from './pictures.js';

/** A message with more than either of these is folded. */
const FOLD_CHARACTERS = 700;
const FOLD_LINES = 12;

function foldButton(text: HTMLElement, characters: number): HTMLElement {
  const toggle = button('ghost fold', '', () => {
    setFolded(!text.classList.contains('folded'));
    toggle.parentElement?.scrollIntoView({ block: 'nearest' });
    stayHere();
  });
  const setFolded = (isFolded: boolean): void => {
    text.classList.toggle('folded', isFolded);
    toggle.textContent = isFolded ? `Show all ${count(characters, 'character')}` : 'Show less';
    toggle.ariaExpanded = String(!isFolded);
  };
  setFolded(true);
  return toggle;
}

export function questionView(question: Question): HTMLElement {
  const text = element('div', 'user', question.text);
  text.dir = 'auto';
  const pictures = element('div', 'thumbnails', ...question.pictures.map(thumbnail));
  const bubble = element('div', 'bubble', element('h2', 'unseen', 'You'), pictures, text);
  const isLong = question.text.length > FOLD_CHARACTERS || question.text.split('\n').length > FOLD_LINES;
  if (isLong) bubble.append(foldButton(text, question.text.length));
  return bubble;
}

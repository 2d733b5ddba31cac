// The model that was loaded last: in this tab if it has had one, and else in any.

import { setSetting, setting } from '../settings.js';
import { recall, remember } from '../storage/session.js';
import { type Choice, titleOf } from './choice.js';

type Name = 'lastModel' | 'lastFiles';

function note(name: Name, value: string): void {
  remember(name, value);
  setSetting(name, value);
}

export function noteLastModel(choice: Choice): void {
  const { source } = choice;
  note('lastModel', typeof source === 'string' ? source : '');
  note('lastFiles', typeof source === 'string' ? '' : titleOf(choice));
}

export function last(name: Name): string {
  return recall(name) ?? setting(name);
}

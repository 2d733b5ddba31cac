// The package's warnings, as notices.

import type { Warning } from 'tokmill';
import { complain, dismiss, inform } from '../notices.js';
import { because } from '../words.js';

export function showWarning(title: string, { code, message }: Warning): void {
  switch (code) {
    case 'retrying':
      complain('network', because('The download is interrupted', message));
      break;
    case 'resumed':
      dismiss('network');
      break;
    case 'not-cached': {
      const cause = message.replace(/^.* will not be cached: /, '');
      complain('model-cache', because(`${title} cannot be saved, so it will be downloaded again next time`, cause));
      break;
    }
    case 'outdated':
      // Offline, that is what the user expects.
      if (navigator.onLine) inform('model-cache', because(`This is the saved copy of ${title}`, message));
      break;
    default:
      inform('warning', because(title, message));
  }
}

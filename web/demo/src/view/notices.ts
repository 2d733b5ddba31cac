// The notices, which lie above the box and stay in view beside the panel too.

import { onChange } from '../changes.js';
import { dismiss, type Notice, notices, type Topic } from '../notices.js';
import { announce, button, byId, element, iconButton, keyedList, type Row } from './dom.js';

type Entry = [Topic, Notice];

function noticeView([topic, { tone, text, action }]: Entry): Row<Entry> {
  const close = (): void => {
    dismiss(topic);
    // The button that has the focus is about to go, and the panel may cover the box.
    byId(byId('message').offsetParent ? 'message' : 'toggle').focus({ preventScroll: true });
  };
  const words = Object.assign(element('p', '', text), { role: tone === 'error' ? 'alert' : null });
  if (tone !== 'error') announce(text);
  const body = element('div', '', words);
  if (action) {
    const run = (): void => {
      close();
      action.run();
    };
    body.append(button('', action.label, run));
  }
  return { root: element('div', `notice ${tone}`, body, iconButton('close', 'Dismiss', close)), update: () => {} };
}

export function startNotices(): void {
  const showNotices = keyedList<Entry>(byId('notice-list'), ([, notice]) => notice, noticeView);
  let newest: Notice | undefined;
  onChange(() => {
    const entries = [...notices].reverse();
    showNotices(entries);
    if (entries[0]?.[1] !== newest) byId('notices').scrollTop = 0;
    newest = entries[0]?.[1];
  });
}

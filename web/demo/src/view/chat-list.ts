// The Chats tab, and New chat.

import { onChange } from '../changes.js';
import { type ChatSummary, deleteChat, listChats, showChat, shownChat } from '../chat/chats.js';
import { markdownOf } from '../chat/export.js';
import { focusBox } from './composer.js';
import { confirmDeletion } from './confirm.js';
import { button, byId, element, iconButton, keyedList, type Row, setText } from './dom.js';
import { leavePanel } from './panel.js';

/** Long enough for any browser to have begun the download. */
const EXPORT_URL_MS = 60_000;

const dates = new Intl.DateTimeFormat(undefined, { dateStyle: 'medium', timeStyle: 'short' });

function open(chat?: string): void {
  showChat(chat);
  leavePanel();
  focusBox();
}

function chatView(first: ChatSummary): Row<ChatSummary> {
  let shown = first;
  const title = element('span', 'title');
  title.dir = 'auto';
  const details = element('span', 'note');
  const opener = button('ghost chat', '', () => open(shown.id));
  opener.append(title, details);
  const remove = iconButton('bin', '', async () => {
    if (
      !(await confirmDeletion(
        remove,
        'Delete this chat?',
        shown.title,
        'Its messages and pictures cannot be brought back.',
      ))
    )
      return;
    deleteChat(shown.id);
    byId('chats-tab').focus();
  });
  let drawn = '';
  const update = (chat: ChatSummary): void => {
    // Formatting a date for every chat would slow each keystroke.
    const wanted = JSON.stringify({ ...chat, isShown: chat.id === shownChat() });
    if (wanted === drawn) return;
    drawn = wanted;
    shown = chat;
    setText(title, chat.title);
    setText(details, `${chat.hasDraft ? 'Draft · ' : ''}${dates.format(chat.at)}`);
    opener.ariaCurrent = String(chat.id === shownChat());
    remove.ariaLabel = `Delete the chat ${chat.title}`;
  };
  return { root: element('li', '', opener, remove), update };
}

function exportChat(): void {
  const href = URL.createObjectURL(new Blob([markdownOf(shownChat())], { type: 'text/markdown' }));
  Object.assign(element('a'), { href, download: 'tokmill-chat.md' }).click();
  setTimeout(() => URL.revokeObjectURL(href), EXPORT_URL_MS);
}

export function startChatList(): void {
  const showChats = keyedList<ChatSummary>(byId('chat-list'), ({ id }) => id, chatView);
  byId('clear').onclick = () => open();
  byId('export').onclick = exportChat;
  onChange(() => {
    const chats = listChats();
    showChats(chats);
    byId('no-chats').hidden = chats.length > 0;
    byId('export').hidden = !chats.some(({ id }) => id === shownChat());
  });
}

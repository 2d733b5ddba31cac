// The chats, and which of them this tab shows. A chat is no more than the items that have its id.

import { changed } from '../changes.js';
import { dismiss } from '../notices.js';
import { type Content, newId } from '../storage/items.js';
import { recall, remember } from '../storage/session.js';
import { all, write } from '../storage/store.js';
import { adoptDrafts, isBlank, reachableDrafts } from './drafts.js';

const TITLE_CHARACTERS = 80;

export interface ChatSummary {
  readonly id: string;
  readonly title: string;
  /** When it was last written in. */
  readonly at: number;
  readonly hasDraft: boolean;
}

let shown = newId();

export function shownChat(): string {
  return shown;
}

export function showChat(chat: string = newId()): void {
  shown = chat;
  remember('chat', chat);
  adoptDrafts(chat);
  dismiss('chat', 'files', 'obstacle');
  changed();
}

/** Shows what this tab showed before a reload, or else the chat that was last typed in. */
export function resumeChat(): void {
  const typed = [...all('question'), ...reachableDrafts()].sort((a, b) => a.at - b.at);
  showChat(recall('chat') ?? typed.at(-1)?.chat);
}

function titleOf({ text }: Content): string {
  const characters = Array.from(
    text
      .trimStart()
      .slice(0, 2 * TITLE_CHARACTERS)
      .replace(/\s+/g, ' '),
  );
  return characters.slice(0, TITLE_CHARACTERS).join('').trim() || 'A picture';
}

/** The latest first. A chat that has only a draft counts too. */
export function listChats(): ChatSummary[] {
  const chats = new Map<string, ChatSummary>();
  for (const question of all('question')) {
    const title = chats.get(question.chat)?.title ?? titleOf(question);
    chats.set(question.chat, { id: question.chat, title, at: question.at, hasDraft: false });
  }
  for (const draft of reachableDrafts().filter((draft) => !isBlank(draft))) {
    const chat = chats.get(draft.chat) ?? { id: draft.chat, title: titleOf(draft), at: draft.at };
    chats.set(draft.chat, { ...chat, hasDraft: true });
  }
  return [...chats.values()].sort((a, b) => b.at - a.at);
}

/** What another open tab has in its box stays, with its pictures. */
export function deleteChat(chat: string): void {
  const drafts = reachableDrafts();
  const foreignDrafts = all('draft').filter((draft) => !drafts.includes(draft));
  const keptPictures = foreignDrafts.flatMap(({ pictures }) => pictures);
  const pictures = all('picture').filter(({ id }) => !keptPictures.includes(id));
  const items = [...all('question'), ...all('answer'), ...drafts, ...pictures];
  write(
    [],
    items.filter((item) => item.chat === chat),
  );
  if (chat === shown) showChat();
}

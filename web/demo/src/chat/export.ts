// A chat as a Markdown file.

import type { Answer } from '../storage/items.js';
import { find } from '../storage/store.js';
import { paragraphs } from '../words.js';
import { draftOf, isBlank } from './drafts.js';
import { stateOf, turnsOf } from './turns.js';

function answerText(answer: Answer): string {
  const state = stateOf(answer);
  const heading = `## ${answer.model || 'Reply'}${state === 'done' ? '' : ` (${state})`}`;
  const reasoning = answer.reasoning === '' ? '' : answer.reasoning.replace(/^/gm, '> ');
  return paragraphs(heading, reasoning, answer.text);
}

/** Pictures are only named. */
export function markdownOf(chat: string): string {
  const turns = turnsOf(chat).flatMap(({ question, earlier, answer }) => [
    '## You',
    ...question.pictures.map((id) => `[Picture: ${find('picture', id)?.name ?? 'missing'}]`),
    question.text,
    ...[...earlier, ...(answer ? [answer] : [])].map(answerText),
  ]);
  const draft = draftOf(chat);
  return `${paragraphs(...turns, ...(isBlank(draft) ? [] : ['## Draft', draft.text]))}\n`;
}

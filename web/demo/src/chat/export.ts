// A chat as a Markdown file. Every text is fenced, so that none is read as markup or runs into the next.

import type { Answer, Content } from '../storage/items.js';
import { find } from '../storage/store.js';
import { paragraphs } from '../words.js';
import { draftOf, isBlank } from './drafts.js';
import { stateOf, turnsOf } from './turns.js';

function fenced(text: string, language: string): string {
  if (text === '') return '';
  const longestRun = (text.match(/`+/g) ?? []).reduce((longest, run) => Math.max(longest, run.length), 2);
  const fence = '`'.repeat(longestRun + 1);
  return `${fence}${language}\n${text}\n${fence}`;
}

/** Pictures are only named. */
function contentText(heading: string, { text, pictures }: Content): string {
  const names = pictures.map((id) => `Picture: ${find('picture', id)?.name ?? 'missing'}`);
  return paragraphs(heading, ...names, fenced(text, 'text'));
}

function answerText(answer: Answer): string {
  const state = stateOf(answer);
  return paragraphs(
    `## ${answer.model || 'Reply'}${state === 'done' ? '' : ` (${state})`}`,
    fenced(answer.reasoning, 'reasoning'),
    fenced(answer.text, 'markdown'),
    answer.readFrom ? 'Written without the oldest messages, which no longer fit.' : '',
    answer.caveat ?? '',
    answer.error ?? '',
  );
}

export function markdownOf(chat: string): string {
  const turns = turnsOf(chat).flatMap(({ question, earlier, answer }) => [
    contentText('## You', question),
    ...earlier.map(answerText),
    answer ? answerText(answer) : '',
  ]);
  const draft = draftOf(chat);
  return `${paragraphs(...turns, isBlank(draft) ? '' : contentText('## Draft', draft))}\n`;
}

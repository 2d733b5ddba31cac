// A chat's log. Every prompt is built from it, so the model reads what the user sees.

import type { Answer, Question } from '../storage/items.js';
import { all } from '../storage/store.js';
import { isOpen } from '../storage/tabs.js';

export interface Turn {
  readonly question: Question;
  /** The answer that counts. It is missing only if it could not be saved or read. */
  readonly answer?: Answer;
  /** Those that a retry has replaced. */
  readonly earlier: readonly Answer[];
}

/** An answer is `interrupted` if its tab was closed or reloaded as it wrote. */
export function stateOf({ state, tab }: Answer): Answer['state'] | 'interrupted' {
  return state === 'writing' && !isOpen(tab) ? 'interrupted' : state;
}

export function isWriting(answer: Answer | undefined): boolean {
  return answer !== undefined && stateOf(answer) === 'writing';
}

export function hasBegun({ text, reasoning }: Answer): boolean {
  return text.trim() !== '' || reasoning.trim() !== '';
}

/** An answer that has ended counts even if it is empty. */
export function isAnswered(turn: Turn): turn is Turn & { answer: Answer } {
  return turn.answer !== undefined && (hasBegun(turn.answer) || turn.answer.state !== 'writing');
}

export function turnsOf(chat: string): Turn[] {
  const answersTo = new Map<string, Answer[]>();
  for (const answer of all('answer').filter((answer) => answer.chat === chat)) {
    answersTo.set(answer.question, [...(answersTo.get(answer.question) ?? []), answer]);
  }
  const questions = all('question').filter((question) => question.chat === chat);
  return questions.map((question) => {
    const answers = answersTo.get(question.id) ?? [];
    // A retry that was interrupted before its first word replaces nothing.
    const answer = answers.findLast((one) => hasBegun(one) || stateOf(one) !== 'interrupted') ?? answers.at(-1);
    return { question, answer, earlier: answers.filter((one) => one !== answer && hasBegun(one)) };
  });
}

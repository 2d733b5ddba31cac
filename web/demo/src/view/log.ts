// The turns of the chat that is shown.

import { onChange } from '../changes.js';
import { shownChat } from '../chat/chats.js';
import { retry } from '../chat/replying.js';
import { isAnswered, isWriting, type Turn, turnsOf } from '../chat/turns.js';
import type { Answer } from '../storage/items.js';
import { answerView, disclosure } from './answer.js';
import { focusBox } from './composer.js';
import { button, byId, element, keyedList, type Row } from './dom.js';
import { follow, startFollowing, whileFollowing } from './follow.js';
import { questionView } from './question.js';

interface PlacedTurn extends Turn {
  readonly isLast: boolean;
  /** Whether the latest reply was written without the turns before this one. */
  readonly isFirstRead: boolean;
}

function idOf({ id }: Answer): string {
  return id;
}

function turnView({ question }: PlacedTurn): Row<PlacedTurn> {
  const mark = element('p', 'context-mark', 'The messages above no longer fit, so the model did not read them');
  const retryButton = button('ghost', 'Retry', () => {
    retry(question);
    follow();
    focusBox();
  });
  const earlierList = element('div', 'earlier');
  const earlierBox = disclosure('Earlier replies', earlierList);
  const showEarlier = keyedList<Answer>(earlierList, idOf, (answer) => answerView(answer));
  const current = element('div');
  const showCurrent = keyedList<Answer>(current, idOf, (answer) => answerView(answer, retryButton));
  const missing = element('p', 'caveat', 'The reply could not be saved or read.');
  const root = element('article', 'turn', mark, questionView(question), earlierBox, current, missing);

  const update = ({ answer, earlier, isLast, isFirstRead }: PlacedTurn): void => {
    mark.hidden = !isFirstRead;
    earlierBox.hidden = earlier.length === 0;
    showEarlier(earlier);
    showCurrent(answer ? [answer] : []);
    missing.hidden = answer !== undefined;
    if (!answer && retryButton.parentNode !== missing) missing.append(retryButton);
    retryButton.hidden = !isLast || isWriting(answer);
  };
  return { root, update };
}

function place(turns: Turn[]): PlacedTurn[] {
  const latest = turns.findLast(isAnswered);
  return turns.map((turn, index) => ({
    ...turn,
    isLast: index === turns.length - 1,
    isFirstRead: turn.question.id === latest?.answer.readFrom,
  }));
}

export function startLog(): void {
  const showTurns = keyedList<PlacedTurn>(byId('turns'), ({ question }) => question.id, turnView);
  let chat: string | undefined;
  startFollowing();
  onChange(() => {
    const turns = turnsOf(shownChat());
    whileFollowing(() => {
      byId('welcome').hidden = turns.length > 0;
      showTurns(place(turns));
    });
    if (chat !== shownChat()) follow();
    chat = shownChat();
  });
}

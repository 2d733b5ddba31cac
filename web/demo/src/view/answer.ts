// A reply, with how it ended and what the model was not given.

import { replying } from '../chat/replying.js';
import { hasBegun, stateOf } from '../chat/turns.js';
import { models } from '../models/loader.js';
import type { Answer } from '../storage/items.js';
import { THIS_TAB } from '../storage/tabs.js';
import { because } from '../words.js';
import { copy } from './clipboard.js';
import { announce, button, element, type Row, setProgress, setText } from './dom.js';
import { stayHere } from './follow.js';
import { markdownIn } from './markdown.js';
import { describeProgress } from './model-status.js';

export function disclosure(label: string, content: HTMLElement): HTMLDetailsElement {
  const summary = element('summary', '', label);
  const details = element('details', '', summary, content);
  summary.onclick = (event) => {
    // The log must see the new height before it decides whether to follow.
    event.preventDefault();
    details.open = !details.open;
    stayHere();
  };
  return details;
}

function waitingFor(answer: Answer): string {
  const { visionProgress } = models();
  if (!answer.model) return 'Waiting for the model…';
  if (visionProgress) return `Preparing for pictures. ${describeProgress(visionProgress)}`;
  const progress = replying()?.progress;
  return progress === undefined ? 'Reading…' : `Reading… ${Math.floor(100 * progress)}%`;
}

function statusOf(answer: Answer): string {
  switch (stateOf(answer)) {
    case 'writing':
      if (answer.tab !== THIS_TAB) return 'Being written in another tab…';
      return hasBegun(answer) ? '' : waitingFor(answer);
    case 'done':
      return answer.text.trim() ? '' : 'The model ended without an answer.';
    case 'stopped':
      return 'Stopped.';
    case 'cut-off':
      return 'Cut off at the longest reply that the settings or the model’s context allow.';
    case 'failed':
      return because('Failed', answer.error);
    case 'interrupted':
      return hasBegun(answer) ? 'Interrupted when the page was closed.' : 'Not answered, because the page was closed.';
  }
}

function factsOf({ model, replyRate, promptRate }: Answer): string {
  const reply = replyRate && `${replyRate.toFixed(1)} tokens/s`;
  const prompt = promptRate && `prompt ${promptRate.toFixed(0)} tokens/s`;
  return [model, reply, prompt].filter(Boolean).join(' · ');
}

function caveatsOf({ readFrom, caveat }: Answer): string {
  return [readFrom && 'Written without the oldest messages, which no longer fit.', caveat].filter(Boolean).join(' ');
}

/** `actions` go beside Copy. */
export function answerView(first: Answer, ...actions: HTMLElement[]): Row<Answer> {
  let shown = first;
  const thought = element('div', 'thought');
  thought.dir = 'auto';
  const reasoning = disclosure('Reasoning', thought);
  const text = element('div', 'assistant');
  const showText = markdownIn(text);
  const status = element('p', 'status');
  const bar = Object.assign(element('progress'), { ariaLabel: 'Reading the chat' });
  const caveats = element('p', 'caveat');
  const facts = element('span', 'note');
  const copyButton = button('ghost', 'Copy', () => copy(shown.text, copyButton));
  const footer = element('div', 'answer-footer', copyButton, ...actions, facts);
  const heading = element('h2', 'unseen', 'Reply');
  const root = element('div', 'answer', heading, reasoning, text, status, bar, caveats, footer);

  const update = (answer: Answer): void => {
    const state = stateOf(answer);
    const isOwn = answer.tab === THIS_TAB;
    root.dataset.state = state;
    reasoning.hidden = answer.reasoning === '';
    setText(thought, answer.reasoning);
    showText(answer.text);
    setText(status, statusOf(answer));
    bar.hidden = !(state === 'writing' && isOwn && !hasBegun(answer));
    if (!bar.hidden) setProgress(bar, replying()?.progress);
    setText(caveats, caveatsOf(answer));
    setText(facts, factsOf(answer));
    copyButton.hidden = state === 'writing' || answer.text === '';
    // A screen reader hears a reply once, and not at every piece.
    if (isOwn && shown.state === 'writing' && state !== 'writing') {
      announce([answer.text, statusOf(answer), caveatsOf(answer)].join(' '));
    }
    shown = answer;
  };
  return { root, update };
}

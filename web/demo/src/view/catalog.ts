// The suggested models, and the form for any other.

import { onChange } from '../changes.js';
import { CATALOG, checkAgain, findingFor, hasUnchecked, type Suggestion } from '../models/catalog.js';
import { choiceOf } from '../models/choice.js';
import { findDownload } from '../models/downloads.js';
import { complain } from '../notices.js';
import { setting } from '../settings.js';
import { size } from '../words.js';
import { chooseModel } from './choose.js';
import { button, byId, element, keyedList, type Row, setText } from './dom.js';

function suggestionView(suggestion: Suggestion): Row<Suggestion> {
  const { name, title, about, bytes } = suggestion;
  const details = element('p', 'note');
  const verdict = element('p', 'note verdict');
  const loadButton = button('', 'Load', () => chooseModel(choiceOf(name)));
  loadButton.ariaLabel = `Load ${title}`;
  const update = (): void => {
    const { runs, text } = findingFor(suggestion);
    setText(details, `${about} · ${findDownload(name)?.isComplete ? 'downloaded' : size(bytes)}`);
    setText(verdict, text);
    verdict.dataset.runs = String(runs);
  };
  const words = element('div', '', element('p', 'title', title), details, verdict);
  return { root: element('li', '', words, loadButton), update };
}

export function startCatalog(): void {
  const showSuggestions = keyedList<Suggestion>(byId('catalog'), ({ name }) => name, suggestionView);
  byId('check').onclick = () => {
    checkAgain();
    byId('models-tab').focus();
  };
  byId('choose').onsubmit = (event) => {
    event.preventDefault();
    const name = setting('name').trim();
    if (name) void chooseModel(choiceOf(name));
    else complain('load', 'Type a model’s name, in the form owner/repo, or its URL.');
  };
  onChange(() => {
    showSuggestions(CATALOG);
    byId('check').hidden = !hasUnchecked();
  });
}

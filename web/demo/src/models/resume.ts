// Brings back the model of the last visit.

import { inform } from '../notices.js';
import { choiceOf, titleOf } from './choice.js';
import { findDownload, refreshDownloads } from './downloads.js';
import { last } from './last.js';
import { canAnswer, loadAction, loadModel, wasLoading } from './loader.js';

/** Only a model that is wholly downloaded loads without being asked for. This settles once that load has begun. */
export async function resumeModel(): Promise<void> {
  await refreshDownloads();
  if (canAnswer()) return;
  const name = last('lastModel');
  const files = last('lastFiles');
  if (files) inform('load', `To go on with ${files}, open or drop its files again.`);
  if (!name) return;
  const download = findDownload(name);
  const choice = download?.choice ?? choiceOf(name);
  if (download?.isComplete && !wasLoading()) void loadModel(choice);
  else
    inform(
      'load',
      `You last used ${titleOf(choice)}.`,
      loadAction(download?.isComplete ? 'Load it' : 'Download it', choice),
    );
}

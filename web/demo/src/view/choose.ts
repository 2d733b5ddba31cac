import type { Choice } from '../models/choice.js';
import { loadModel } from '../models/loader.js';
import { focusBox } from './composer.js';
import { leavePanel } from './panel.js';

/** Loads a model that the user has picked. It then moves on to the box, unless the user has gone elsewhere meanwhile. */
export async function chooseModel(choice: Choice): Promise<void> {
  const origin = document.activeElement;
  const hasLoaded = await loadModel(choice);
  if (!hasLoaded || ![origin, document.body].includes(document.activeElement)) return;
  leavePanel();
  focusBox();
}

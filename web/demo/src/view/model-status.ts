// Which model answers, and how a load is going: in the header, in the Models tab, and in an empty chat.

import type { Progress } from 'tokmill';
import { onChange } from '../changes.js';
import { FIRST_CHOICE } from '../models/catalog.js';
import { choiceOf } from '../models/choice.js';
import { findDownload } from '../models/downloads.js';
import { cancelLoad, type Loaded, models, unload } from '../models/loader.js';
import { loadOptionsKey } from '../settings.js';
import { count, size } from '../words.js';
import { chooseModel } from './choose.js';
import { byId, setProgress, setText } from './dom.js';
import { openPanel } from './panel.js';

export function describeProgress(progress: Progress | undefined): string {
  if (!progress) return 'Reading its header';
  const { stage, done, total } = progress;
  if (stage === 'compile') return 'Compiling shaders';
  const amount = total > 0 ? `${size(done)} of ${size(total)}` : size(done);
  return `${stage === 'download' ? 'Downloading' : 'Moving into memory'}: ${amount}`;
}

function placeOf({ model }: Loaded): string {
  return model.backend === 'cpu' ? `the CPU, ${count(model.threads, 'thread')}` : 'WebGPU';
}

function factsOf(loaded: Loaded): string {
  const { model } = loaded;
  const facts = [
    `On ${placeOf(loaded)}, with a context of ${count(model.context, 'token')}.`,
    model.fallbackReason && `It is not on WebGPU, because ${model.fallbackReason}.`,
  ];
  return facts.filter(Boolean).join(' ');
}

function renderLoaded(): void {
  const { loaded, loading } = models();
  const idle = loading ? `Loading ${loading.title}` : 'No model is loaded';
  setText(byId('status'), loaded ? `${loaded.title} on ${placeOf(loaded)}` : idle);
  byId('model').classList.toggle('ready', loaded !== undefined);
  byId('loaded').hidden = !loaded;
  byId('apply').hidden = !loaded || loading !== undefined || loaded.optionsKey === loadOptionsKey();
  if (!loaded) return;
  setText(byId('loaded-title'), loaded.title);
  setText(byId('loaded-facts'), factsOf(loaded));
}

function renderLoading(): void {
  const { loading } = models();
  byId('loading').hidden = !loading;
  if (!loading) return;
  const { title, progress } = loading;
  setText(byId('loading-title'), `Loading ${title}`);
  setText(
    byId('stage'),
    navigator.onLine || progress ? describeProgress(progress) : 'Offline, so looking for a saved copy',
  );
  setProgress(byId('progress'), progress && progress.done / progress.total);
}

function renderWelcome(): void {
  const { loaded, loading } = models();
  const cost = findDownload(FIRST_CHOICE.name)?.isComplete ? 'downloaded' : size(FIRST_CHOICE.bytes);
  setText(byId('first-choice'), `Load ${FIRST_CHOICE.title} (${cost})`);
  byId('welcome-actions').hidden = Boolean(loaded ?? loading);
}

export function startModelStatus(): void {
  byId('model').onclick = () => openPanel('models');
  byId('other-choice').onclick = () => openPanel('models');
  byId('first-choice').onclick = () => chooseModel(choiceOf(FIRST_CHOICE.name));
  byId('cancel').onclick = () => {
    cancelLoad();
    byId('model').focus();
  };
  byId('unload').onclick = () => {
    void unload();
    byId('models-tab').focus();
  };
  byId('apply').onclick = () => {
    const { loaded } = models();
    if (loaded) void chooseModel(loaded.choice);
  };
  for (const render of [renderLoaded, renderLoading, renderWelcome]) onChange(render);
}

import { type LoadOptions, load, type Model, type Progress } from 'tokmill';
import { showCache } from './cache.js';
import { converseWith, showReading } from './conversation.js';
import { byId, messageOf, size } from './page.js';
import { addPictures, isPicture } from './pictures.js';

/** At a model's own limit, one picture can take a CPU minutes. */
const MAX_IMAGE_TOKENS = 320;

const name = byId<HTMLInputElement>('name');
const files = byId<HTMLInputElement>('files');
const bar = byId<HTMLProgressElement>('progress');

let model: Model | undefined;
let loading: AbortController | undefined;

function say(id: string, text: string): void {
  byId(id).textContent = text;
}

function showModels(isShown: boolean): void {
  byId('models').hidden = !isShown;
  byId('toggle').ariaExpanded = String(isShown);
}

function showProgress({ stage, done, total }: Progress): void {
  const amount = total > 0 ? `${size(done)} of ${size(total)}` : size(done);
  const text = { download: `Downloading: ${amount}`, compile: 'Compiling shaders', upload: `Loading: ${amount}` }[
    stage
  ];
  // What a model needs for pictures comes with the first one.
  if (!loading) {
    const isOver = stage !== 'download' && done === total;
    showReading(isOver ? undefined : `Preparing for pictures · ${text}`);
    if (isOver) void showCache(chooseNamed);
    return;
  }
  say('stage', text);
  if (total > 0) bar.value = done / total;
}

async function choose(source: string | File[]): Promise<void> {
  const title = typeof source === 'string' ? source.slice(source.lastIndexOf('/') + 1) || source : source[0]?.name;
  if (!title) return;
  loading?.abort();
  const own = new AbortController();
  // Two models may not fit at once.
  converseWith(undefined);
  model?.dispose();
  [model, loading, byId('loading').hidden] = [undefined, own, false];
  for (const id of ['failure', 'fallback']) say(id, '');
  say('status', `Loading ${title}`);
  say('stage', 'Starting');
  bar.removeAttribute('value');
  showModels(true);
  try {
    model = await load(source, { ...settings(), onProgress: showProgress, signal: own.signal });
    say('status', `${title} on ${model.backend === 'cpu' ? 'the CPU' : 'WebGPU'}`);
    say('fallback', model.fallbackReason ? `On the CPU, because ${model.fallbackReason}.` : '');
    showModels(!matchMedia('(max-width: 48rem)').matches);
    converseWith(model);
  } catch (thrown) {
    if (loading === own) say('status', 'No model is loaded');
    if (!own.signal.aborted) say('failure', messageOf(thrown));
  }
  if (loading === own) [loading, byId('loading').hidden] = [undefined, true];
  await showCache(chooseNamed);
}

function chooseNamed(text: string): void {
  name.value = text;
  void choose(text);
}

function settings(): LoadOptions {
  return {
    backend: byId<HTMLSelectElement>('backend').value as LoadOptions['backend'],
    quantize: (byId<HTMLSelectElement>('quantize').value || undefined) as LoadOptions['quantize'],
    maxImageTokens: MAX_IMAGE_TOKENS,
    hubUrl: new URLSearchParams(location.search).get('hub') ?? undefined,
  };
}

byId('choose').onsubmit = (event) => {
  event.preventDefault();
  chooseNamed(name.value.trim());
};
byId('browse').onclick = () => files.click();
files.onchange = () => {
  void choose([...(files.files ?? [])]);
  // Or choosing the same file again would be no change.
  files.value = '';
};
byId('cancel').onclick = () => {
  loading?.abort();
  name.focus();
};
byId('toggle').onclick = () => showModels(Boolean(byId('models').hidden));

document.ondragover = (event) => {
  if (!event.dataTransfer?.types.includes('Files')) return;
  event.preventDefault();
  document.body.classList.add('dropping');
};
document.ondragleave = () => document.body.classList.remove('dropping');
document.ondrop = (event) => {
  document.body.classList.remove('dropping');
  if (!event.dataTransfer?.files.length) return;
  event.preventDefault();
  const dropped = [...event.dataTransfer.files];
  // A model's folder may have pictures too.
  if (dropped.every(isPicture)) addPictures(dropped);
  else void choose(dropped);
};

void showCache(chooseNamed);

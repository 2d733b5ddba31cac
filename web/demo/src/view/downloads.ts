// The list of downloads. Its rows never move while it is in view, so a second click cannot hit another model.

import { changed, onChange } from '../changes.js';
import { type Download, deleteDownload, downloads, findDownload, refreshDownloads } from '../models/downloads.js';
import { models } from '../models/loader.js';
import { dismiss } from '../notices.js';
import { size } from '../words.js';
import { chooseModel } from './choose.js';
import { confirmDeletion } from './confirm.js';
import { announce, button, byId, element, iconButton, keyedList, type Row, setText } from './dom.js';

/** In the order in which they appeared, with those that have been deleted since. */
const listed = new Set<string>();

function isLoading(download: Download | undefined): boolean {
  const source = models().loading?.choice.source;
  return download !== undefined && typeof source === 'string' && findDownload(source) === download;
}

function describe(download: Download | undefined): string {
  if (!download) return 'Deleted';
  return download.isComplete ? size(download.bytes) : `${size(download.bytes)} so far`;
}

async function askToDelete(name: string, opener: Element): Promise<void> {
  if (!(await confirmDeletion(opener, 'Delete this download?', name, 'You can download it again. Your chats stay.')))
    return;
  byId('cache-title').focus({ preventScroll: true });
  await deleteDownload(name);
  if (!findDownload(name)) announce(`Deleted ${name}`);
}

function downloadView(name: string): Row<string> {
  const details = element('p', 'note');
  const use = button('', '', () => {
    const choice = findDownload(name)?.choice;
    if (choice) void chooseModel(choice);
  });
  const remove = iconButton('bin', `Delete ${name}`, () => askToDelete(name, remove));
  // A long name then wraps after a slash.
  const title = element('p', 'title', ...name.split(/(?<=\/)/).flatMap((part) => [part, element('wbr')]));
  const root = element('li', '', element('div', '', title, details), use, remove);
  const update = (): void => {
    const download = findDownload(name);
    const verb = download?.isComplete === false ? 'Resume' : 'Use';
    setText(details, describe(download));
    setText(use, verb);
    use.ariaLabel = `${verb} ${name}`;
    use.hidden = download !== undefined && !download.choice;
    remove.disabled = isLoading(download);
    root.classList.toggle('deleted', !download);
  };
  return { root, update };
}

export function startDownloads(): void {
  const showRows = keyedList<string>(byId('cache'), (name) => name, downloadView);
  const tab = byId('models');
  new ResizeObserver(() => {
    if (tab.offsetParent) return void refreshDownloads();
    listed.clear();
    dismiss('downloads');
    changed();
  }).observe(tab);
  onChange(() => {
    for (const { name } of downloads()) listed.add(name);
    showRows([...listed]);
    byId('no-downloads').hidden = listed.size > 0;
  });
}

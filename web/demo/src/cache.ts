import { deleteCached, listCached } from 'tokmill';
import { byId, element, messageOf, size } from './page.js';

/** Lists the downloaded models, each with a button that passes it to `choose`, and one that deletes it. */
export async function showCache(choose: (name: string) => void): Promise<void> {
  const remove = async (name: string): Promise<void> => {
    await deleteCached(name).catch((thrown) => {
      byId('failure').textContent = messageOf(thrown);
    });
    await showCache(choose);
    // The button that had the focus is gone.
    byId('cache-title').focus();
  };
  const rows = (await listCached()).map(({ name, bytes, complete }) => {
    const button = (verb: string, action: (name: string) => unknown): HTMLElement =>
      Object.assign(element('button', '', verb), { ariaLabel: `${verb} ${name}`, onclick: () => action(name) });
    const [row, text] = [element('li'), element('div', '', name)];
    text.append(element('p', 'note', complete ? size(bytes) : `${size(bytes)} so far`));
    // A projector is no model. Its model fetches it for the first picture.
    const use = name.endsWith('#projector') ? [] : [button(complete ? 'Use' : 'Resume', choose)];
    row.append(text, ...use, button('Delete', remove));
    return row;
  });
  byId('cache').replaceChildren(...(rows.length > 0 ? rows : [element('li', 'note', 'Nothing yet')]));
}

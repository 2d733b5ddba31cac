// Text reaches the page as text. Only view/markdown.ts makes HTML.

export function byId<T extends HTMLElement = HTMLElement>(id: string): T {
  return document.getElementById(id) as T;
}

export function element<Tag extends keyof HTMLElementTagNameMap>(
  tag: Tag,
  className = '',
  ...children: (Node | string)[]
): HTMLElementTagNameMap[Tag] {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

export function button(className: string, label: string, onClick: () => unknown): HTMLButtonElement {
  return Object.assign(element('button', className, label), { type: 'button', onclick: onClick });
}

/** `icon` names a class of styles/icons.css. */
export function iconButton(icon: string, label: string, onClick: () => unknown): HTMLButtonElement {
  return Object.assign(button(`ghost icon ${icon}`, '', onClick), { ariaLabel: label });
}

/** Changes only what differs, so a selection stays and a screen reader does not repeat itself. */
export function editText(node: Text, text: string): void {
  if (node.data === text) return;
  let same = text.startsWith(node.data) ? node.length : 0;
  while (same < node.length && node.data[same] === text[same]) same++;
  node.replaceData(same, node.length - same, text.slice(same));
}

export function setText(target: HTMLElement, text: string): void {
  if (target.firstChild instanceof Text && text !== '') editText(target.firstChild, text);
  else if (target.textContent !== text) target.textContent = text;
}

export interface Row<T> {
  readonly root: HTMLElement;
  update(value: T): void;
}

/** Gives a function that shows a list in `parent`. A row keeps its elements, and so its focus, for as long as its key is listed. */
export function keyedList<T>(
  parent: HTMLElement,
  keyOf: (value: T) => unknown,
  create: (value: T) => Row<T>,
): (values: readonly T[]) => void {
  const rows = new Map<unknown, Row<T>>();
  return (values) => {
    const keys = new Set(values.map(keyOf));
    for (const [key, { root }] of rows) {
      if (keys.has(key)) continue;
      root.remove();
      rows.delete(key);
    }
    let next = parent.firstElementChild;
    for (const value of values) {
      const row = rows.get(keyOf(value)) ?? create(value);
      rows.set(keyOf(value), row);
      row.update(value);
      if (row.root === next) next = next.nextElementSibling;
      else parent.insertBefore(row.root, next);
    }
  };
}

/** Shows a share from 0 to 1, or with none that work goes on. */
export function setProgress(bar: HTMLProgressElement, share: number | undefined): void {
  if (share !== undefined && Number.isFinite(share)) bar.value = share;
  else bar.removeAttribute('value');
}

/** Says something to a screen reader only. */
export function announce(text: string): void {
  byId('announcer').replaceChildren(element('p', '', text));
}

// The side panel and its three tabs. In a narrow window it takes the place of the chat.

import { wantChecks } from '../models/catalog.js';
import { byId } from './dom.js';

const TABS = ['chats', 'models', 'settings'] as const;
type Tab = (typeof TABS)[number];

/** As in styles/layout.css. */
const narrow = matchMedia('(width < 56rem)');
/** A large phone on its side is wide, but has no room to spare. */
const roomy = matchMedia('(width >= 56rem) and (height >= 32rem)');
const panel = byId('panel');
const toggle = byId('toggle');

let selected: Tab = 'chats';

function show(tab: Tab, isOpen: boolean): void {
  selected = tab;
  panel.hidden = !isOpen;
  toggle.ariaExpanded = String(isOpen);
  for (const other of TABS) {
    byId(other).hidden = other !== tab;
    byId(`${other}-tab`).ariaSelected = String(other === tab);
    byId(`${other}-tab`).tabIndex = other === tab ? 0 : -1;
  }
}

function checkModelsInView(): void {
  const { connection } = navigator as { connection?: { saveData?: boolean } };
  wantChecks(selected === 'models' && !panel.hidden && !connection?.saveData);
}

export function openPanel(tab: Tab): void {
  show(tab, true);
  byId(`${tab}-tab`).focus();
  checkModelsInView();
}

function closePanel(): void {
  show(selected, false);
  checkModelsInView();
}

/** Gives the room back to the chat, where the panel covers it. */
export function leavePanel(): void {
  if (narrow.matches) closePanel();
}

function moveBetweenTabs(event: KeyboardEvent): void {
  const index = TABS.indexOf(selected);
  const targets: Record<string, number> = { ArrowLeft: index - 1, ArrowRight: index + 1, Home: 0, End: -1 };
  const target = targets[event.key];
  if (target === undefined) return;
  event.preventDefault();
  openPanel(TABS.at(target % TABS.length) as Tab);
}

/** A notice or a keyboard takes room from the panel, and must not hide what is being typed. */
function keepFieldInView(): void {
  panel.querySelector('input:focus, textarea:focus')?.scrollIntoView({ block: 'nearest' });
}

export function startPanel(firstTab: Tab): void {
  new ResizeObserver(keepFieldInView).observe(panel);
  show(firstTab, roomy.matches);
  narrow.onchange = () => {
    if (!panel.querySelector('input:focus, textarea:focus')) show(selected, roomy.matches);
  };
  toggle.onclick = () => (panel.hidden ? openPanel(selected) : closePanel());
  for (const tab of TABS) byId(`${tab}-tab`).onclick = () => openPanel(tab);
  byId('tabs').onkeydown = moveBetweenTabs;
  byId('catalog').addEventListener('pointermove', checkModelsInView, { once: true });
  panel.onkeydown = (event) => {
    if (event.key !== 'Escape' || event.isComposing || !narrow.matches) return;
    event.preventDefault();
    closePanel();
    toggle.focus();
  };
}

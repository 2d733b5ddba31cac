import { byId } from './dom.js';

const dialog = byId<HTMLDialogElement>('confirm');

/**
 * Asks before something is deleted. A repeated key or click deletes nothing, since Cancel has the focus, and the
 * question opens in the half of the window that `opener` is not in.
 */
export function confirmDeletion(
  opener: Element,
  question: string,
  subject: string,
  consequence: string,
): Promise<boolean> {
  byId('confirm-question').textContent = question;
  byId('confirm-subject').textContent = subject;
  byId('confirm-consequence').textContent = consequence;
  const { top, bottom } = opener.getBoundingClientRect();
  dialog.className = top + bottom < innerHeight ? 'low' : 'high';
  dialog.returnValue = '';
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => resolve(dialog.returnValue === 'delete');
  });
}

/** The first click of a double click may put another button under the second, so buttons take only the first. */
export function ignoreDoubleClicks(): void {
  const ignoreRepeat = (event: MouseEvent): void => {
    if (event.detail < 2 || !(event.target as Element).closest('button')) return;
    event.preventDefault();
    event.stopPropagation();
  };
  document.addEventListener('click', ignoreRepeat, { capture: true });
}

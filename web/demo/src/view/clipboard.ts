import { complain } from '../notices.js';
import { announce } from './dom.js';

const CONFIRMATION_MS = 1500;

/** The button says for a moment that it has worked. */
export async function copy(text: string, button: HTMLElement): Promise<void> {
  try {
    await navigator.clipboard.writeText(text);
  } catch {
    return complain('chat', 'The browser does not let this page copy. Select the text, and copy it yourself.');
  }
  button.textContent = 'Copied';
  announce('Copied');
  setTimeout(() => (button.textContent = 'Copy'), CONFIRMATION_MS);
}

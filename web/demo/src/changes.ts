// The state lives outside the DOM. Whatever changes it calls `changed`, and every view then brings itself up to date.

const listeners: (() => void)[] = [];
let isDue = false;

/** Runs `listener` after each batch of changes. It must do nothing where nothing has changed. */
export function onChange(listener: () => void): void {
  listeners.push(listener);
}

export function changed(): void {
  if (isDue) return;
  isDue = true;
  queueMicrotask(() => {
    isDue = false;
    for (const listener of listeners) listener();
  });
}

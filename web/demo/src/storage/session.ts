// What one tab remembers across its reloads. None of it is the user's work, so a browser that refuses it costs nothing.

const PREFIX = 'tokmill-chat/';

export function recall(name: string): string | undefined {
  try {
    return sessionStorage.getItem(PREFIX + name) ?? undefined;
  } catch {
    return undefined;
  }
}

export function remember(name: string, value: string): void {
  try {
    sessionStorage.setItem(PREFIX + name, value);
  } catch {
    // The tab starts afresh after a reload.
  }
}

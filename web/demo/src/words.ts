// Numbers and errors, as the page says them.

export function size(bytes: number): string {
  if (bytes >= 1e9) return `${(bytes / 1e9).toFixed(2)} GB`;
  return `${(bytes / 1e6).toFixed(bytes < 1e7 ? 1 : 0)} MB`;
}

export function count(number: number, noun: string): string {
  return `${number.toLocaleString('en')} ${noun}${number === 1 ? '' : 's'}`;
}

export function messageOf(thrown: unknown): string {
  return thrown instanceof Error ? thrown.message || thrown.name : String(thrown);
}

/** The middle of a long URL, such as a commit's hash, would fill a phone's screen. */
const LONG_PATH = /(?<=https?:\/\/[^\s/]+\/)\S{40,}(?=\/[^\s/]+)/g;

/** Joins a lead and its cause, which the package words without a full stop. */
export function because(lead: string, cause: unknown): string {
  return `${lead}: ${messageOf(cause).replace(LONG_PATH, '…').replace(/\.$/, '')}.`;
}

export function paragraphs(...texts: string[]): string {
  return texts.filter((text) => text !== '').join('\n\n');
}

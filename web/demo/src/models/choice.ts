// What the user has asked to load.

export interface Choice {
  /** A hub name, a URL, or files. */
  readonly source: string | File[];
  readonly hubUrl: string | undefined;
}

/** The mirror in the page's address. */
export const HUB_URL = new URLSearchParams(location.search).get('hub') ?? undefined;

export function choiceOf(source: Choice['source']): Choice {
  return { source, hubUrl: HUB_URL };
}

export function isWeights({ name }: File): boolean {
  return /\.(gguf|safetensors)$/i.test(name);
}

export function titleOf({ source }: Choice): string {
  if (typeof source !== 'string') return (source.find(isWeights) ?? source[0])?.name ?? '';
  // A query may hold a signature.
  return source.replace(/\?.*/, '').split('/').findLast(Boolean) ?? source;
}

/** What sort of thing went wrong. Later releases may add codes. */
export type ErrorCode =
  | 'not-found'
  | 'io'
  | 'download'
  | 'invalid-model'
  | 'unsupported'
  | 'invalid-input'
  | 'template'
  | 'unavailable'
  | 'device'
  | 'out-of-memory'
  | 'storage-full'
  | 'disposed'
  | 'internal';

/** By how much a prompt is too long. */
export interface Overflow {
  /** What the prompt has. It is an estimate for one that is many times too long. */
  readonly tokens: number;
  /** The most that it may have. */
  readonly limit: number;
}

/** Every failure but an abort, which rejects with its signal's reason. */
export class TokmillError extends Error {
  override readonly name = 'TokmillError';
  readonly code: ErrorCode;
  /** Set when a prompt does not fit in the context. */
  declare readonly overflow?: Overflow;

  constructor(code: ErrorCode, message: string, overflow?: Overflow) {
    super(message);
    this.code = code;
    if (overflow) this.overflow = overflow;
  }
}

/** @internal */
export function messageOf(thrown: unknown): string {
  return thrown instanceof Error ? thrown.message : String(thrown);
}

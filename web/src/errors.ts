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

/** Every failure but an abort, which rejects with its signal's reason. */
export class TokmillError extends Error {
  override readonly name = 'TokmillError';
  readonly code: ErrorCode;

  constructor(code: ErrorCode, message: string) {
    super(message);
    this.code = code;
  }
}

/** @internal */
export function messageOf(thrown: unknown): string {
  return thrown instanceof Error ? thrown.message : String(thrown);
}

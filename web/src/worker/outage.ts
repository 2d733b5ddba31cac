// Tells the user when transfers stop and when they go on. Those that fail together count as one outage.

import { warn } from './serve.js';

const interrupted = new Set<Health>();

/** How one download or request is doing, over all its attempts. */
export class Health {
  /** `isNews` repeats the warning during an outage that has been announced. */
  interrupt(why: string, isNews = false): void {
    if (interrupted.size === 0 || isNews) warn('retrying', why);
    interrupted.add(this);
  }

  recover(): void {
    if (interrupted.delete(this) && interrupted.size === 0) warn('resumed', 'the download has resumed');
  }

  /** It will not be tried again, and its caller has the error. */
  end(): void {
    interrupted.delete(this);
  }
}

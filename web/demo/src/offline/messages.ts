// What the page asks of its service worker. Each request is answered with whether it was done.

export type Request =
  /** Take control of the page, if it is of the worker's own build. */
  | { type: 'claim'; build: string }
  /** A model has loaded, so keep the files that it took. */
  | { type: 'keep'; isIsolated: boolean }
  /** Replace the worker of the last build, if no other tab uses that. */
  | { type: 'activate' };

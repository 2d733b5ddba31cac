// The package's entry in Node.js. Its types are those of the browser's.

import './platform.js';

export * from '../index.js';
export { deleteCached, listCached } from './cache.js';
export { deleteSaved, listSaved } from './saved.js';

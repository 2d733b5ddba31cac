// The entry of `tokmill/ai-sdk` in Node.js.

import './platform.js';

export * from '../ai-sdk/index.js';

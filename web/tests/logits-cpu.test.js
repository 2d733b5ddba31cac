import { CASES } from './support/fixtures.js';
import { testLogits } from './support/logits.js';

for (const [name, { models }] of Object.entries(CASES)) testLogits(name, models, 'cpu', [23, 1, 3, 4]);

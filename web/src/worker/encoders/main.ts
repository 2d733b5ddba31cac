// The entry of a worker that has an embedder, a reranker or a vision tower. A text-only page never fetches this folder.

import * as encoders from '../core/encoders.js';
import { serve } from '../serve.js';
import { textHandlers } from './texts.js';
import { towerHandlers } from './tower.js';

serve(encoders, encoders.default(), { ...textHandlers, ...towerHandlers });

// The entry of a language model's worker.

import * as core from './core/core.js';
import { handlers } from './host.js';
import { serve } from './serve.js';

serve(core, core.default(), handlers);

// What a worker can be. The imports are static, since Vite 7 cannot split a worker's script.

import type { Role } from '../workers.js';
import * as core from './core/core.js';
import * as encoders from './core/encoders.js';
import { textHandlers } from './encoders/texts.js';
import { towerHandlers } from './encoders/tower.js';
import { handlers } from './host.js';
import { platform } from './platform.js';
import { serve } from './serve.js';

const ROLES: Record<Role, () => void> = {
  model() {
    const file = platform.fetchWasm(new URL('./core/core_bg.wasm', import.meta.url));
    serve(core, core.default({ module_or_path: file }), handlers);
  },
  encoders() {
    const file = platform.fetchWasm(new URL('./core/encoders_bg.wasm', import.meta.url));
    serve(encoders, encoders.default({ module_or_path: file }), { ...textHandlers, ...towerHandlers });
  },
};

/** The first message names the role, which then listens for the others. */
export function awaitRole(): void {
  platform.listen((message) => ROLES[(message as { role: Role }).role]());
}

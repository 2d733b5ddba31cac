// What a worker can be. The imports are static, since Vite 7 cannot split a worker's script.

import type { Role } from '../workers.js';
import { textHandlers } from './encoders/texts.js';
import { towerHandlers } from './encoders/tower.js';
import { handlers } from './host.js';
import { platform } from './platform.js';
import { serve } from './serve.js';
import { serveAsThread } from './threads.js';

const ROLES: Record<Role, () => void> = {
  model: () => serve(handlers),
  encoders: () => serve({ ...textHandlers, ...towerHandlers, ...platform.system?.handlers }),
  thread: serveAsThread,
};

/** The first message names the role, which then listens for the others. */
export function awaitRole(): void {
  platform.listen((message) => ROLES[(message as { role: Role }).role]());
}

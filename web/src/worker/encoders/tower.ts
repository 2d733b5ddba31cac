// What the worker of a vision tower does for each call.

import { checkTower, Tower } from '../core/encoders.js';
import { folderOf, type ModelFolder } from '../files.js';
import { bringUp, obtain } from '../loading.js';
import { type Handlers, report } from '../serve.js';
import { fileOf, identify, pixelsOf } from './pictures.js';
import { findProjector } from './projector.js';
import type { TowerMethods, TowerRequest } from './protocol.js';

let tower: Tower;

/** The tower follows its model onto the CPU. Under `auto`, it also goes there if the GPU has no room left. */
function optionsOf({ loading, backend }: TowerRequest): string {
  return backend === 'cpu' ? JSON.stringify({ ...JSON.parse(loading.options), backend }) : loading.options;
}

export const towerHandlers: Handlers<TowerMethods> = {
  identify,
  fileOf,
  async loadTower(request) {
    const model = folderOf(request.places, request.name);
    const options = optionsOf(request);
    const found = await findProjector(request);
    let projector: ModelFolder | undefined;
    if (found) {
      const obtained = await obtain({ files: found }, async ({ files }) =>
        checkTower(model, await files.peek(), options),
      );
      projector = obtained.folder;
    }
    tower = await bringUp(request.loading, () => Tower.load(model, projector, options, report));
    const { placeholder, rowWidth, deepstackLayers, identity } = tower;
    return { placeholder, rowWidth, deepstackLayers, identity };
  },
  layout: async ({ width, height }) => tower.layout(width, height),
  encode: async ({ identity, source, span }) => tower.encode(await pixelsOf(identity, source), span),
};

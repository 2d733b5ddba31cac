// What the worker of a vision tower does for each call.

import type { Loading } from '../../protocol.js';
import type { Tower } from '../core/encoders_cpu.js';
import { folderOf, type ModelFolder } from '../files.js';
import { obtain } from '../loading.js';
import { Placer } from '../placer.js';
import { type Handlers, report } from '../serve.js';
import { fileOf, identify, pixelsOf } from './pictures.js';
import { findProjector } from './projector.js';
import type { TowerMethods, TowerRequest } from './protocol.js';

let request: TowerRequest;
let placer: Placer<'encoders'>;
let tower: Tower;

/** The tower follows its model onto the CPU. Under `auto`, it also goes there if the GPU has no room left. */
function loadingOf({ loading, backend }: TowerRequest): Loading {
  if (backend !== 'cpu') return loading;
  return { ...loading, options: JSON.stringify({ ...JSON.parse(loading.options), backend }) };
}

export const towerHandlers: Handlers<TowerMethods> = {
  async open(given) {
    request = given;
    placer = await Placer.open('encoders', loadingOf(request));
  },
  identify,
  fileOf,
  async loadTower() {
    const model = folderOf(request.places, request.name);
    const found = await findProjector(request);
    let projector: ModelFolder | undefined;
    if (found) {
      const obtained = await obtain({ files: found }, async ({ files }) => {
        const headers = await files.peek();
        await placer.examine((wasm, options) => wasm.checkTower(model, headers, options));
      });
      projector = obtained.folder;
    }
    tower = (await placer.load((wasm, options) => wasm.Tower.load(model, projector, options, report))).result;
    const { placeholder, rowWidth, deepstackLayers, identity } = tower;
    return { placeholder, rowWidth, deepstackLayers, identity };
  },
  layout: async ({ width, height }) => tower.layout(width, height),
  encode: async ({ identity, source, span }) => tower.encode(await pixelsOf(identity, source), span),
};

// What a language model's worker asks of the worker that has its vision tower.

import type { Attachment, Loading } from '../../protocol.js';
import type { Backend } from '../../types.js';
import type { Place } from '../files.js';

export type ImageSource = Attachment['source'];

export interface TowerRequest {
  /** How the language model was loaded. */
  loading: Loading;
  /** Its name in messages, and its files. */
  name: string;
  places: Place[];
  /** The commit on the hub that they belong to, if that is known. */
  commit: string | undefined;
  backend: Backend;
}

export interface TowerDescription {
  placeholder: string;
  rowWidth: number;
  deepstackLayers: number;
  identity: bigint;
}

export interface Facts {
  /** A hash of the pixels. */
  identity: Uint8Array;
  /** Once it is upright. */
  width: number;
  height: number;
}

export interface TowerMethods {
  /** It comes first, and starts the wasm. */
  open: { input: TowerRequest; event: never; output: undefined };
  /** It needs no tower. */
  identify: { input: ImageSource; event: never; output: Facts };
  /** The image as a file that `identify` takes for the same one. */
  fileOf: { input: ImageSource; event: never; output: Uint8Array };
  loadTower: { input: undefined; event: never; output: TowerDescription };
  layout: { input: { width: number; height: number }; event: never; output: string };
  encode: { input: { identity: Uint8Array; source: ImageSource; span: number }; event: never; output: Float32Array };
}

import { Connection } from '../connection.js';
import { requireText } from '../json.js';
import type { CachedModel } from '../types.js';
import type { InventoryMethods } from './inventory.js';
import { startThread } from './threads.js';

async function ask<M extends keyof InventoryMethods>(
  method: M,
  input: InventoryMethods[M]['input'],
): Promise<InventoryMethods[M]['output']> {
  const connection = new Connection<InventoryMethods>(startThread, 'encoders', {});
  return connection.call(method, input).finally(() => connection.close());
}

export function listCached(): Promise<CachedModel[]> {
  return ask('listCached', undefined);
}

export async function deleteCached(name: string): Promise<boolean> {
  requireText('a name', name);
  return ask('deleteCached', name);
}

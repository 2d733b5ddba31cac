// The one object store in IndexedDB.

const DATABASE = 'tokmill-chat';
const STORE = 'items';

export interface Change {
  readonly records: readonly unknown[];
  readonly removed: readonly string[];
}

let connection: Promise<IDBDatabase> | undefined;

function resultOf<T>(request: IDBRequest<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

async function open(): Promise<IDBDatabase> {
  // With no version asked for, a database that a later release has upgraded opens too.
  const request = indexedDB.open(DATABASE);
  request.onupgradeneeded = () => request.result.createObjectStore(STORE, { keyPath: 'id' });
  const database = await resultOf(request);
  const forget = (): void => {
    database.close();
    connection = undefined;
  };
  database.onversionchange = forget;
  database.onclose = forget;
  return database;
}

function connect(): Promise<IDBDatabase> {
  connection ??= open().catch((thrown) => {
    connection = undefined;
    throw thrown;
  });
  return connection;
}

export async function readRecords(): Promise<unknown[]> {
  return resultOf((await connect()).transaction(STORE).objectStore(STORE).getAll());
}

/** Makes the whole change or none of it. */
export async function commit({ records, removed }: Change): Promise<void> {
  const transaction = (await connect()).transaction(STORE, 'readwrite');
  const store = transaction.objectStore(STORE);
  try {
    for (const record of records) store.put(record);
    for (const id of removed) store.delete(id);
  } catch (thrown) {
    transaction.abort();
    throw thrown;
  }
  // Without this, the commit would wait for an answer to the page, which may be closing.
  transaction.commit();
  await new Promise((resolve, reject) => {
    transaction.oncomplete = resolve;
    transaction.onabort = () => reject(transaction.error);
  });
}

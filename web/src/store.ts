// The model cache in the origin private file system. docs/browser.md describes the format, whose version is in `PATH`.

const PATH = ['tokmill', 'v1'];

/** A download is described by `partial.json` while it runs, and by `whole.json` once every file has arrived. */
export type ManifestName = 'partial.json' | 'whole.json';

export interface Identity {
  name: string;
  /** A mirror's model may differ from the hub's of the same name. */
  hubUrl?: string;
}

export interface Manifest extends Identity {
  /** `blob` names the stored file, and changes with its content. */
  files: { name: string; blob: string; size: number }[];
  /** The commit on the hub that they came from. Earlier releases did not note it. */
  commit?: string;
}

export async function sha256(text: string): Promise<string> {
  const digest = await crypto.subtle.digest('SHA-256', new TextEncoder().encode(text));
  return Array.from(new Uint8Array(digest), (byte) => byte.toString(16).padStart(2, '0')).join('');
}

/** The name of a model's folder. */
export function keyOf({ name, hubUrl }: Identity): Promise<string> {
  return sha256(hubUrl ? `${hubUrl} ${name}` : name);
}

/** The folder that holds one for each model. It rejects where there is no OPFS. */
export async function openStore(create: boolean): Promise<FileSystemDirectoryHandle> {
  let folder = await navigator.storage.getDirectory();
  for (const name of PATH) folder = await folder.getDirectoryHandle(name, { create });
  return folder;
}

export async function readStored(folder: FileSystemDirectoryHandle, name: string): Promise<File | undefined> {
  return folder
    .getFileHandle(name)
    .then((handle) => handle.getFile())
    .catch(() => undefined);
}

/** A manifest that was cut short counts as missing. */
export async function readManifest(
  folder: FileSystemDirectoryHandle,
  name: ManifestName,
): Promise<Manifest | undefined> {
  const text = (await readStored(folder, name))?.text();
  const manifest = await text?.then(JSON.parse).catch(() => undefined);
  return typeof manifest?.name === 'string' && Array.isArray(manifest.files) ? manifest : undefined;
}

export interface WholeFile {
  name: string;
  blob: string;
  content: File;
  commit?: string;
}

/** The files of the committed download, if all are still there. */
export async function readWhole(folder: FileSystemDirectoryHandle): Promise<WholeFile[] | undefined> {
  const manifest = await readManifest(folder, 'whole.json');
  return manifest && readFiles(folder, manifest);
}

export async function readFiles(
  folder: FileSystemDirectoryHandle,
  manifest: Manifest,
): Promise<WholeFile[] | undefined> {
  const files = [];
  for (const { name, blob, size } of manifest.files) {
    const content = await readStored(folder, blob);
    if (content?.size !== size) return undefined;
    files.push({ name, blob, content, commit: manifest.commit });
  }
  return files;
}

/** Runs `work` while no other tab or worker changes this model's folder. */
export function withLock<T>(key: string, work: () => Promise<T>, signal?: AbortSignal): Promise<T> {
  return navigator.locks.request(`${PATH.join('/')}/${key}`, { signal }, work);
}

/** A worker that has been ended may give up its lock a moment before its open files. */
export async function onceClosed<T>(attempt: () => Promise<T>): Promise<T> {
  for (let waited = 0; ; waited += 100) {
    try {
      return await attempt();
    } catch (thrown) {
      const isOpen = ['NoModificationAllowedError', 'InvalidStateError'].includes((thrown as Error).name);
      if (!isOpen || waited > 5000) throw thrown;
      await new Promise((resolve) => setTimeout(resolve, 100));
    }
  }
}

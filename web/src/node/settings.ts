// What the environment decides, by the command line's rules. A worker has the variables of the moment it was started.

import { readFileSync } from 'node:fs';
import { homedir } from 'node:os';
import { join, resolve } from 'node:path';
import { env, platform } from 'node:process';
import { TokmillError } from '../errors.js';
import { HUB } from '../protocol.js';

/** An empty value counts as none. */
function text(name: string): string | undefined {
  return env[name]?.trim() || undefined;
}

function flag(name: string): boolean {
  return /^(1|on|yes|true)$/i.test(text(name) ?? '');
}

function home(): string {
  try {
    return homedir();
  } catch {
    throw new TokmillError('io', 'there is no home folder to keep files in: set HOME');
  }
}

/** No shell expands a `~` that was set in a service file or a container image. */
function path(name: string): string | undefined {
  const value = env[name];
  return value ? resolve(value.replace(/^~(?=$|[/\\])/, home)) : undefined;
}

function xdgCache(): string {
  return path('XDG_CACHE_HOME') ?? join(home(), '.cache');
}

function localAppData(): string {
  return path('LOCALAPPDATA') ?? join(home(), 'AppData', 'Local');
}

function hubHome(): string {
  return path('HF_HOME') ?? join(xdgCache(), 'huggingface');
}

export function hubCacheFolder(): string {
  return path('HF_HUB_CACHE') ?? path('HUGGINGFACE_HUB_CACHE') ?? join(hubHome(), 'hub');
}

export function hubEndpoint(): string {
  return text('HF_ENDPOINT') ?? HUB;
}

export function hubToken(): string | undefined {
  return text('HF_TOKEN') ?? storedToken();
}

function storedToken(): string | undefined {
  try {
    return readFileSync(path('HF_TOKEN_PATH') ?? join(hubHome(), 'token'), 'utf8').trim() || undefined;
  } catch {
    return undefined;
  }
}

export function isOffline(): boolean {
  return flag('HF_HUB_OFFLINE');
}

export function allowsSymlinks(): boolean {
  return !flag('HF_HUB_DISABLE_SYMLINKS');
}

function systemCache(): string {
  if (platform === 'win32') return localAppData();
  return platform === 'darwin' ? join(home(), 'Library', 'Caches') : xdgCache();
}

/** For what can be fetched again. */
export function cacheFolder(): string {
  return path('TOKMILL_CACHE') ?? join(systemCache(), 'tokmill');
}

function systemState(): string {
  return platform === 'win32' ? localAppData() : (path('XDG_STATE_HOME') ?? join(home(), '.local', 'state'));
}

/** For what cannot. */
export function stateFolder(): string {
  return path('TOKMILL_STATE') ?? join(systemState(), 'tokmill');
}

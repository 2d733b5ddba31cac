// Makes the caller's side run in Node.js. Importing it touches no file and starts nothing.

import { resolveObjectURL } from 'node:buffer';
import { pathToFileURL } from 'node:url';
import { TokmillError } from '../errors.js';
import { namedBlobs } from '../names.js';
import { usePlatform } from '../platform.js';
import { type Access, HUB, type Source } from '../protocol.js';
import type { EncoderOptions } from '../types.js';
import { copyingBlobs } from './blobs.js';
import { hubEndpoint, hubToken } from './settings.js';
import { startThread } from './threads.js';

/** One letter and a colon is a drive on Windows, and `qwen3:4b` is no URL either. */
const URL_START = /^([a-z][a-z\d+.-]+:\/\/|file:|data:|blob:)/i;

function parseUrl(url: string | URL): URL {
  if (!URL.canParse(String(url))) throw new TokmillError('invalid-input', `${url} is not a URL`);
  return new URL(url);
}

/** Any text but a URL may be a path. The worker looks whether it exists. */
function locate(source: string | URL): Source {
  const text = String(source);
  const blob = resolveObjectURL(text) as Blob | undefined;
  if (blob) return { blobs: namedBlobs([blob]) };
  return { text, url: (URL_START.test(text) ? parseUrl(text) : pathToFileURL(text)).href };
}

function hubAt(url: string | URL): string {
  const { href, protocol } = parseUrl(url);
  if (!/^https?:$/.test(protocol))
    throw new TokmillError('invalid-input', `the hub's address must begin with https:// or http://, unlike ${url}`);
  return href.replace(/\/+$/, '');
}

function access(options: EncoderOptions): Access {
  const endpoint = hubEndpoint();
  const hub = hubAt(options.hubUrl ?? endpoint);
  // The user's token is for the user's hub, and not for one that a program names.
  const isUsersHub = URL.canParse(endpoint) && new URL(endpoint).origin === new URL(hub).origin;
  return {
    cache: options.cache ?? true,
    hubUrl: hub === HUB ? undefined : hub,
    hubToken: options.hubToken ?? (isUsersHub ? hubToken() : undefined),
  };
}

usePlatform({ startWorker: (events) => copyingBlobs(startThread(events), events), locate, access });

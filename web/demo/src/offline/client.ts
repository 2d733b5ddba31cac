// The page's side of the service worker. The page works without one, only not offline.

import { complain, inform } from '../notices.js';
import { within } from '../waiting.js';
import type { Request } from './messages.js';

/** A load waits this long for the service worker, so that the files which it takes are kept. */
const CONTROL_MS = 5000;

const BUILD = document.querySelector<HTMLMetaElement>('meta[name=build]')?.content ?? '';

/** Gives the service worker once it controls this page, or nothing if it never will. */
let controlled: Promise<ServiceWorker | undefined> = Promise.resolve(undefined);
let isFirstVisit = false;

function ask(worker: ServiceWorker, request: Request): Promise<boolean> {
  const { port1, port2 } = new MessageChannel();
  worker.postMessage(request, [port2]);
  return new Promise((resolve) => {
    port1.onmessage = ({ data }) => resolve(data);
  });
}

/** Says whether the worker got to `wanted`, or else failed. */
function reaches(worker: ServiceWorker, wanted: ServiceWorkerState): Promise<boolean> {
  return new Promise((resolve) => {
    const look = (): void => {
      if (worker.state === wanted || worker.state === 'redundant') resolve(worker.state === wanted);
    };
    worker.addEventListener('statechange', look);
    look();
  });
}

async function switchTo(worker: ServiceWorker): Promise<void> {
  const isActivating = worker.state !== 'installed' || (await ask(worker, { type: 'activate' }));
  if (isActivating) {
    await reaches(worker, 'activated');
    location.reload();
  } else {
    const text = 'Close the other tabs of this page, to switch to its new version.';
    complain('update', text, { label: 'Try again', run: () => switchTo(worker) });
  }
}

async function offerUpdate(worker: ServiceWorker | null): Promise<void> {
  if (!worker || !(await reaches(worker, 'installed'))) return;
  inform('update', 'A new version of this page is ready.', { label: 'Reload', run: () => switchTo(worker) });
}

async function register(): Promise<ServiceWorker | undefined> {
  const { serviceWorker } = navigator;
  isFirstVisit = !serviceWorker.controller;
  // Offline, the registration of an earlier visit must do.
  const known = await serviceWorker.getRegistration();
  const isOurs = known?.active && known.scope === new URL('.', location.href).href;
  const registration = isOurs ? known : await serviceWorker.register('service-worker.js');
  if (registration.active) void offerUpdate(registration.waiting ?? registration.installing);
  registration.onupdatefound = () => {
    if (registration.active) void offerUpdate(registration.installing);
  };
  const worker = registration.active ?? registration.waiting ?? registration.installing;
  if (!worker || !(await reaches(worker, 'activated'))) return undefined;
  return (await ask(worker, { type: 'claim', build: BUILD })) ? worker : undefined;
}

export function startOffline(): void {
  controlled = register().catch(() => undefined);
}

export function whenOfflineReady(): Promise<unknown> {
  return within(CONTROL_MS, controlled);
}

export function keepUsedFiles(): void {
  void controlled.then((worker) => worker && ask(worker, { type: 'keep', isIsolated: crossOriginIsolated }));
}

/** Threads need headers that a static host may lack. The service worker adds them, but only from the next visit on. */
export function offerThreads(): void {
  if (crossOriginIsolated || navigator.hardwareConcurrency < 2) return;
  const action = { label: 'Reload', run: () => location.reload() };
  void controlled.then((worker) => {
    if (worker && isFirstVisit) inform('threads', 'After a reload, the model can use several cores.', action);
  });
}

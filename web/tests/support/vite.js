// A new Vite app outside the checkout, with the tarball from `npm pack` installed in it.

import { execFileSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { WEB } from './fixtures.js';

/** The README's examples, with the model, the message and the options taken from the address. */
const MAIN = `
import { load, loadEmbedder, TokmillError } from 'tokmill';

const out = document.body;
const { name, embedder, message, options, sampling, pictures = [] } = JSON.parse(decodeURIComponent(location.hash.slice(1)));

async function answer(): Promise<void> {
  const model = await load(name, options);
  const chat = model.chat();
  const images: Blob[] = await Promise.all(pictures.map(async (url: string) => (await fetch(url)).blob()));
  for await (const text of chat.stream(message, { ...sampling, images })) out.append(text);
  out.dataset.backend = model.backend;
  model.dispose();
}

async function embed(): Promise<void> {
  const model = await loadEmbedder(embedder, options);
  out.append((await model.embed(message as string)).vector.join());
}

try {
  await (embedder ? embed() : answer());
} catch (error) {
  out.append(error instanceof TokmillError ? error.code + ': ' + error.message : String(error));
}
out.dataset.done = '';
`;

export function makeApp(folder) {
  const npm = (cwd, ...words) => execFileSync('npm', words, { cwd, encoding: 'utf8' });
  const [{ filename }] = JSON.parse(npm(WEB, 'pack', '--json', '--pack-destination', folder));
  writeFileSync(join(folder, 'package.json'), '{ "type": "module" }');
  writeFileSync(join(folder, 'index.html'), '<!doctype html><script type="module" src="/main.ts"></script>');
  writeFileSync(join(folder, 'main.ts'), MAIN);
  npm(folder, 'install', '--offline', `./${filename}`);
}

export async function ask(page, url, request) {
  await page.goto('about:blank');
  await page.goto(`${url}#${encodeURIComponent(JSON.stringify(request))}`);
  const body = page.locator('body[data-done]');
  await body.waitFor({ state: 'attached', timeout: 0 });
  return { text: await body.textContent(), backend: await body.getAttribute('data-backend') };
}

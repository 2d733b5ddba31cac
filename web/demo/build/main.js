// Builds the chat page into demo/dist, around a copy of the built package.

import { cpSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { bundle, DEMO } from './bundle.js';
import { seal } from './seal.js';

function licencesOf({ metafile }) {
  const folders = Object.keys(metafile.inputs).flatMap((path) => path.match(/^.*node_modules\/[^/]+/) ?? []);
  const texts = [...new Set(folders)].map((folder) => {
    const file = readdirSync(join(DEMO, folder)).find((name) => /^licen[cs]e/i.test(name));
    return `${folder.split('/').at(-1)}\n\n${readFileSync(join(DEMO, folder, file), 'utf8')}`;
  });
  return texts.join('\n\n');
}

const dist = join(DEMO, 'dist');
const script = bundle('src/main.ts', join(dist, 'main.js'), { format: 'esm', external: ['tokmill'] });
writeFileSync(join(dist, 'licences.txt'), licencesOf(script));
bundle('styles/index.css', join(dist, 'style.css'));
cpSync(join(DEMO, 'index.html'), join(dist, 'index.html'));
cpSync(join(DEMO, '../dist'), join(dist, 'tokmill'), { recursive: true });
seal(dist);

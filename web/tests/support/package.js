// The tarball from `npm pack`, installed outside the checkout.

import { execFileSync } from 'node:child_process';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { WEB } from './fixtures.js';

/** Makes `folder` a project that depends on the tarball alone. */
export function installPackage(folder) {
  const npm = (cwd, ...words) => execFileSync('npm', words, { cwd, encoding: 'utf8' });
  const [{ filename }] = JSON.parse(npm(WEB, 'pack', '--json', '--pack-destination', folder));
  writeFileSync(join(folder, 'package.json'), '{ "type": "module" }');
  npm(folder, 'install', '--offline', '--no-audit', `./${filename}`);
}

// What the Rust test gives a script: the packages, a browser, the server, and a way to let the model go on.

import assert from 'node:assert/strict';
import { existsSync } from 'node:fs';
import { createRequire } from 'node:module';
import { delimiter, join } from 'node:path';

export const load = createRequire(join(process.env.KEELWORK_TEST_NPM ?? '', 'package.json'));
export const [token, url, otherUrl] = process.argv.slice(2);

export function launch() {
  const folders = (process.env.PATH ?? '').split(delimiter);
  const executablePath =
    process.env.KEELWORK_CHROMIUM ?? folders.map((folder) => join(folder, 'chromium')).find(existsSync);
  assert(executablePath, 'Chromium was not found; install it, or set KEELWORK_CHROMIUM');
  const args = [
    '--disable-gpu',
    '--disable-quic',
    '--disable-background-networking',
    '--disable-component-update',
    '--disable-sync',
  ];
  return load('playwright-core').chromium.launch({ executablePath, args });
}

export function letModelGoOn() {
  console.log('go on');
}

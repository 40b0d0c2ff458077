// What the Rust test gives a script: the packages, the server, and a way to let the model go on.

import { createRequire } from 'node:module';
import { join } from 'node:path';

export const load = createRequire(join(process.env.KEELWORK_TEST_NPM ?? '', 'package.json'));
export const [url, token] = process.argv.slice(2);

export function letModelGoOn() {
  console.log('go on');
}

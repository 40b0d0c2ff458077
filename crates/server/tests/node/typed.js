// Generates types from the server's description, checks a client against them, and runs it.

import assert from 'node:assert/strict';
import { writeFileSync } from 'node:fs';
import { join } from 'node:path';

import { load, token, url } from './harness.js';
import { copyBesidePackages, typeCheck } from './typescript.js';

const { default: generate, astToString } = load('openapi-typescript');

const description = await fetch(`${url}/openapi.json`, { headers: { authorization: `Bearer ${token}` } });
const folder = copyBesidePackages(join(import.meta.dirname, 'typed'));
writeFileSync(join(folder, 'api.ts'), astToString(await generate(await description.json())));
typeCheck(folder);

const { payAndApprove } = await import(join(folder, 'client.js'));
assert.deepEqual(await payAndApprove(url, token), ['pay', 'approve pay', 'suspended', 'ok', 'text', 'completed']);

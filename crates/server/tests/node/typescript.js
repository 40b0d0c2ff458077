// Type-checking a project against the installed packages.

import { execFileSync } from 'node:child_process';
import { cpSync, mkdtempSync, rmSync, symlinkSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { basename, join } from 'node:path';

import { load } from './harness.js';

/** A temporary copy of `project`, in which the packages are found. @param {string} project */
export function copyBesidePackages(project) {
  const folder = mkdtempSync(join(tmpdir(), 'keelwork-'));
  process.on('exit', () => rmSync(folder, { recursive: true }));
  cpSync(project, folder, { recursive: true, filter: (path) => basename(path) !== 'node_modules' });
  symlinkSync(join(process.env.KEELWORK_TEST_NPM ?? '', 'node_modules'), join(folder, 'node_modules'));
  return folder;
}

/** Throws if there is an error. It also writes JavaScript, if the project says so. @param {string} folder */
export function typeCheck(folder) {
  execFileSync(process.execPath, [load.resolve('typescript/bin/tsc'), '--project', folder], { stdio: 'inherit' });
}

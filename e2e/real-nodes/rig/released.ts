/** The last release, as its users have it: its manual, its chart and its executables. */
import { execFileSync, spawnSync } from 'node:child_process';
import { cpSync, existsSync, mkdirSync, mkdtempSync, readdirSync, renameSync, symlinkSync } from 'node:fs';
import path from 'node:path';
import { RELEASE_COMMIT } from '../../chart/release.ts';
import { ROOT } from '../../harness/paths.ts';

export const RELEASED_TAG = 'released';
export const HAS_HISTORY: boolean = spawnSync('git', ['cat-file', '-e', RELEASE_COMMIT], { cwd: ROOT }).status === 0;

/** Unpacks it from git and bundles it with this checkout's libraries, once. Returns its folder. */
export function releasedCheckout(): string {
  const checkout = path.join(ROOT, '.build', RELEASE_COMMIT);
  if (existsSync(checkout)) return checkout;
  mkdirSync(path.dirname(checkout), { recursive: true });
  const cwd = mkdtempSync(`${checkout}-`);
  const input = execFileSync('git', ['archive', RELEASE_COMMIT], { cwd: ROOT, maxBuffer: 2 ** 26 });
  execFileSync('tar', ['-x'], { cwd, input });
  mkdirSync(path.join(cwd, 'node_modules'));
  for (const name of readdirSync(path.join(ROOT, 'node_modules'))) {
    const [ours, theirs] = [path.join(ROOT, 'node_modules', name), path.join(cwd, 'node_modules', name)];
    // The project's own packages are relative links, so their copies lead to the release's sources.
    if (name === '@compute-domains') cpSync(ours, theirs, { recursive: true, verbatimSymlinks: true });
    else symlinkSync(ours, theirs);
  }
  execFileSync(process.execPath, ['hack/bundle.mts'], { cwd });
  renameSync(cwd, checkout);
  return checkout;
}

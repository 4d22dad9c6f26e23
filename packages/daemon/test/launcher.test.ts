import { execFileSync } from 'node:child_process';
import { mkdirSync, rmSync, statSync, truncateSync } from 'node:fs';
import path from 'node:path';
import { buildSync } from 'esbuild';
import { expect, test } from 'vitest';
import { temporaryFolder } from '../../service/test/temporary-folder.ts';

/** An executable whose program prints a word. V8 cannot tell two of them apart if their words have one length. */
function install(outfile, word, hash) {
  const bundle = `(function (require) { require('node:fs').writeSync(1, '${word}'); })`;
  buildSync({
    entryPoints: [path.join(import.meta.dirname, '../src/launcher.ts')],
    outfile,
    platform: 'node',
    format: 'cjs',
    define: { BUNDLE: JSON.stringify(bundle), BUNDLE_HASH: JSON.stringify(hash) },
  });
}

const run = (...args) => execFileSync(process.execPath, args, { encoding: 'utf8' });

/** Leaves the cache of a program that prints "old" beside one that prints "new", so the output shows which ran. */
function withCacheOfOld(hash) {
  const file = path.join(temporaryFolder(), 'daemon');
  install(file, 'old', 'hash-1');
  expect(run(file, '--write-code-cache')).toBe('');
  install(file, 'new', hash);
  return file;
}

test('the program runs from the cache', () => expect(run(withCacheOfOld('hash-1'))).toBe('old'));

test("another build's cache is not used", () => expect(run(withCacheOfOld('hash-2'))).toBe('new'));

test.each([
  ['missing', (cache) => rmSync(cache)],
  ['empty', (cache) => truncateSync(cache)],
  ['cut short', (cache) => truncateSync(cache, statSync(cache).size - 40)],
  [
    'unreadable',
    (cache) => {
      rmSync(cache);
      mkdirSync(cache);
    },
  ],
])('with a cache that is %s, the program runs from its source', (_, damage) => {
  const file = withCacheOfOld('hash-1');
  damage(`${file}.cache`);
  expect(run(file)).toBe('new');
});

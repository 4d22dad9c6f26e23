/**
 * What the daemon's executable starts with. It runs the bundle from V8's code cache, since parsing and compiling it would
 * be a quarter of the time to Ready. Node's own compile cache needs Node 22, and holds only the top level of a file.
 *
 * `compute-domain-daemon --write-code-cache` leaves the cache beside the executable. V8 takes it only under the same build
 * of Node, and without it the daemon just starts more slowly.
 */
import { existsSync, readFileSync, renameSync, writeFileSync } from 'node:fs';
import { Script } from 'node:vm';

/** `hack/bundle.mts` fills these in: the bundle as the text of a function that takes `require`, and a hash of that text. */
declare const BUNDLE: string;
declare const BUNDLE_HASH: string;

const CACHE_FILE = `${__filename}.cache`;

/** V8 tells one source from another only by its length, so the cache starts with the hash. */
function readCache(): Buffer | undefined {
  const file = existsSync(CACHE_FILE) ? readFileSync(CACHE_FILE) : undefined;
  const isOurs = file?.toString('latin1', 0, BUNDLE_HASH.length) === BUNDLE_HASH;
  return isOurs ? file?.subarray(BUNDLE_HASH.length) : undefined;
}

async function writeCache(bundle: string): Promise<void> {
  const { setFlagsFromString } = await import('node:v8');
  // V8 compiles a function when it is first called, unless told otherwise. The cache records the flags, so they go back.
  setFlagsFromString('--no-lazy');
  const script = new Script(bundle, { filename: __filename });
  setFlagsFromString('--lazy');
  const partial = `${CACHE_FILE}.${process.pid}`;
  writeFileSync(partial, Buffer.concat([Buffer.from(BUNDLE_HASH), script.createCachedData()]));
  renameSync(partial, CACHE_FILE);
}

const bundle = BUNDLE;
if (process.argv[2] === '--write-code-cache') void writeCache(bundle);
else new Script(bundle, { filename: __filename, cachedData: readCache() }).runInThisContext()(require);

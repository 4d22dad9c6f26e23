/**
 * What the daemon's executable starts with. It runs the bundle from V8's code cache, since parsing and compiling it would
 * be a quarter of the time to Ready. Node's own compile cache needs Node 22, and holds only the top level of a file.
 *
 * `compute-domain-daemon --write-code-cache` leaves the cache beside the executable. V8 takes it only under the same build
 * of Node, and without it the daemon just starts more slowly.
 */
import { readFileSync, renameSync, writeFileSync } from 'node:fs';
import { Script } from 'node:vm';

/** `hack/bundle.mts` fills these in: the bundle as the text of a function that takes `require`, and a hash of that text. */
declare const BUNDLE: string;
declare const BUNDLE_HASH: string;

const CACHE_FILE = `${__filename}.cache`;

/** The cache starts with this, because V8 tells one source from another only by its length. */
const CACHE_KEY = `${BUNDLE_HASH} ${process.arch}\n`;

function readCache(): Buffer | undefined {
  try {
    const file = readFileSync(CACHE_FILE);
    return file.toString('latin1', 0, CACHE_KEY.length) === CACHE_KEY ? file.subarray(CACHE_KEY.length) : undefined;
  } catch {
    // A cache that is missing or unreadable must only slow the start.
    return undefined;
  }
}

async function writeCache(bundle: string): Promise<void> {
  const { setFlagsFromString } = await import('node:v8');
  // V8 compiles a function when it is first called, unless told otherwise. The cache records the flags, so they go back.
  setFlagsFromString('--no-lazy');
  const script = new Script(bundle, { filename: __filename });
  setFlagsFromString('--lazy');
  const partial = `${CACHE_FILE}.${process.pid}`;
  writeFileSync(partial, Buffer.concat([Buffer.from(CACHE_KEY), script.createCachedData()]));
  renameSync(partial, CACHE_FILE);
}

const bundle = BUNDLE;
if (process.argv[2] === '--write-code-cache') void writeCache(bundle);
else new Script(bundle, { filename: __filename, cachedData: readCache() }).runInThisContext()(require);

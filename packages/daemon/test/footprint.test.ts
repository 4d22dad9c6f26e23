import { execFile } from 'node:child_process';
import { promisify } from 'node:util';
import { expect, test } from 'vitest';

/** It changes V8's flags, so it gets a process of its own. Each wait of that process ends at once. */
const SCRIPT = `
  import { keepSmall } from ${JSON.stringify(new URL('../src/footprint.ts', import.meta.url).href)};
  const stop = new AbortController();
  const seen = [];
  let garbage;
  const litter = () => {
    const list = Array.from({ length: 200_000 }, (_, n) => ({ n }));
    garbage = new WeakRef(list);
  };
  const after = (_ms, callback) => {
    setImmediate(() => {
      seen.push(garbage?.deref() !== undefined);
      if (seen.length === 1 || seen.length === 4) litter();
      if (seen.length === 8) stop.abort();
      setImmediate(callback);
    });
    return () => {};
  };
  const activity = { isReady: () => seen.length >= 2, cliqueVersion: () => Math.min(Math.max(seen.length, 3), 5) };
  await keepSmall({ now: () => 0, after }, activity, stop.signal);
  console.log(JSON.stringify(seen));
`;

test('garbage is left alone while the daemon is unready or its clique changes, and otherwise goes whenever the heap has grown', async () => {
  const flags = ['--max-semi-space-size=1', '--initial-old-space-size=256', '--input-type=module'];
  const { stdout, stderr } = await promisify(execFile)(process.execPath, [...flags, '-e', SCRIPT]);
  // V8 complains on stderr of a flag that it does not know.
  expect([JSON.parse(stdout), stderr]).toEqual([[false, true, true, false, true, true, false, false], '']);
});

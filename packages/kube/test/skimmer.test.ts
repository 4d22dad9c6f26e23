import { expect, test } from 'vitest';
import { decodeWatch } from '../src/client/watch-stream.ts';
import { Skimmer } from '../src/informer/coalescer.ts';

function skimmedWatch() {
  const timers = [];
  const skimmer = new Skimmer({ after: (_ms, callback) => timers.push(callback) }, 500);
  const seen = [];
  const faults = [];
  const consume = decodeWatch(({ type, metadata }) => seen.push(`${type} ${metadata.resourceVersion}`), {
    skimmer,
    onFault: (error) => faults.push(error.message),
  });
  const send = (type, ...versions) => {
    for (const version of versions)
      consume(Buffer.from(`${JSON.stringify({ type, object: { metadata: { resourceVersion: `${version}` } } })}\n`));
  };
  return { skimmer, seen, faults, consume, send, timers, tick: () => timers.shift()() };
}

test('the first change is read at once, and of a burst only the last', () => {
  const { seen, send, tick, timers } = skimmedWatch();
  send('MODIFIED', 1, 2, 3);
  expect(seen).toEqual(['MODIFIED 1']);
  tick();
  expect(seen).toEqual(['MODIFIED 1', 'MODIFIED 3']);
  tick();
  expect(timers).toEqual([]);
  send('MODIFIED', 4);
  expect(seen.at(-1)).toBe('MODIFIED 4');
});

test('a reader can catch up, and any other event keeps its place in the order', () => {
  const { skimmer, seen, send } = skimmedWatch();
  send('MODIFIED', 1, 2);
  skimmer.catchUp();
  send('MODIFIED', 3);
  send('DELETED', 4);
  expect(seen).toEqual(['MODIFIED 1', 'MODIFIED 2', 'MODIFIED 3', 'DELETED 4']);
});

test('a line that proves unreadable later is reported, not thrown at a timer', () => {
  const { faults, consume, send, tick } = skimmedWatch();
  send('MODIFIED', 1);
  consume(Buffer.from('{"type":"MODIFIED",\n'));
  tick();
  expect(faults).toEqual([expect.stringContaining('no event')]);
});

import { expect, onTestFinished, test } from 'vitest';
import { sleep, untilAborted } from '../../service/src/clock.ts';
import { silentLogger } from '../../service/src/log.ts';
import { PausedClock, settle } from '../../service/test/paused-clock.ts';
import { ApiError } from '../src/client/api-error.ts';
import { PODS } from '../src/client/resource.ts';
import { Informer } from '../src/informer/informer.ts';

const A = { name: 'a' };
const item = (resourceVersion) => ({ metadata: { name: 'a', uid: 'uid', resourceVersion } });

/** The nth watch does what the nth function says, and later ones stay open. */
function start(...watches) {
  const [clock, stop, calls] = [new PausedClock(), new AbortController(), []];
  const client = {
    async list() {
      calls.push('list');
      return { items: [item('1')], resourceVersion: '1' };
    },
    async watch(_, from, { onEvent, signal }) {
      calls.push(`watch ${from}`);
      return watches.length > 0 ? watches.shift()(onEvent, clock) : untilAborted(signal);
    },
  };
  const parts = { client, clock, log: silentLogger, selection: { resource: PODS } };
  const cache = new Informer({ ...parts, parse: (raw) => raw, indexBy: () => 'g', onChange: () => {} });
  void cache.run(stop.signal);
  onTestFinished(() => stop.abort());
  return { cache, client, clock, calls };
}

test('a broken connection resumes from the last bookmark, without a list', async () => {
  const { clock, calls } = start((onEvent) => {
    onEvent({ type: 'BOOKMARK', metadata: { resourceVersion: '9' } });
    throw new Error('reset');
  });
  await clock.advance(10_000);
  expect(calls).toEqual(['list', 'watch 1', 'watch 9']);
});

test('an outage that shows only as slow failures to connect ends in a list, as etcd may have been restored', async () => {
  const timeOut = (_, clock) => sleep(clock, 10_000).then(() => Promise.reject(new Error('timed out')));
  const { clock, calls } = start(timeOut, timeOut);
  await clock.advance(60_000);
  expect(calls).toEqual(['list', 'watch 1', 'watch 1', 'list', 'watch 1']);
});

test.each([410, 500])('a %d of the server is followed by a list', async (code) => {
  const { clock, calls } = start(() => Promise.reject(new ApiError(code, '', '')));
  await clock.advance(10_000);
  expect(calls).toEqual(['list', 'watch 1', 'list', 'watch 1']);
});

test('a 429 is waited out, and costs the server no list', async () => {
  const { clock, calls } = start(() => Promise.reject(new ApiError(429, '', '', 20_000)));
  await clock.advance(20_000);
  expect(calls).toEqual(['list', 'watch 1']);
  await clock.advance(10_000);
  expect(calls).toEqual(['list', 'watch 1', 'watch 1']);
});

test('watches that end at once are not reopened in a busy loop', async () => {
  const { clock, calls } = start(...Array(1000).fill(() => {}));
  await clock.advance(10_000);
  expect(calls.length).toBeGreaterThan(2);
  expect(calls.length).toBeLessThan(20);
});

test("only the API server's own 404 takes an object out of the cache", async () => {
  const { cache, client } = start();
  await settle();
  client.fetch = () => Promise.reject(new ApiError(404, '', 'HTTP 404 default backend'));
  await expect(cache.refresh(A, {})).rejects.toThrow('default backend');
  expect(cache.get(A)).toEqual(item('1'));
  client.fetch = () => Promise.reject(new ApiError(404, 'NotFound', ''));
  await cache.refresh(A, {});
  expect(cache.get(A)).toBeUndefined();
});

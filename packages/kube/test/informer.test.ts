import { describe, expect, onTestFinished, test } from 'vitest';
import { sleep, unlessAborted } from '../../service/src/clock.ts';
import { silentLogger } from '../../service/src/log.ts';
import { PausedClock, settle } from '../../service/test/paused-clock.ts';
import { ApiError } from '../src/client/api-error.ts';
import { PODS } from '../src/client/resource.ts';
import { decodeWatch } from '../src/client/watch-stream.ts';
import { FORBIDDEN_GRACE_MS, Informer } from '../src/informer/informer.ts';

const A = { name: 'a' };
const item = (resourceVersion) => ({ metadata: { name: 'a', uid: 'uid', resourceVersion: String(resourceVersion) } });
const line = (type, version) => Buffer.from(`${JSON.stringify({ type, object: item(version) })}\n`);

/** The nth watch does what the nth function says, and later ones stay open. */
function start(watches = [], options = {}) {
  const [clock, stop, calls, seen] = [new PausedClock(), new AbortController(), [], []];
  const rig = { clock, calls, seen };
  rig.client = {
    async list() {
      calls.push('list');
      return { items: [item(1)], resourceVersion: '1' };
    },
    async watch(_, from, { onEvent, signal }) {
      calls.push(`watch ${from}`);
      rig.feed = decodeWatch(onEvent);
      return watches.length > 0 ? watches.shift()(rig) : unlessAborted(new Promise(() => {}), signal);
    },
  };
  rig.informer = new Informer({
    ...{ client: rig.client, clock, random: () => 0.5, log: silentLogger, selection: { resource: PODS } },
    parse: (raw) => raw,
    indexBy: () => 'g',
    onChange: (_key, _before, after) => seen.push(after?.metadata.resourceVersion),
    ...options,
  });
  void rig.informer.run(stop.signal);
  onTestFinished(() => stop.abort());
  return rig;
}

test('a watch that expires is resumed from its last bookmark, without a list', async () => {
  const { clock, calls } = start([({ feed }) => feed(line('BOOKMARK', 9)) ?? 'expired']);
  await clock.advance(10_000);
  expect(calls).toEqual(['list', 'watch 1', 'watch 9']);
});

test.each([
  ['breaks', () => Promise.reject(new Error('reset'))],
  ['is ended early', () => 'interrupted'],
  ['gets 410', () => Promise.reject(new ApiError(410, '', ''))],
  ['gets 500', () => Promise.reject(new ApiError(500, '', ''))],
])('a watch that %s is followed by a list, which holds even if it is older', async (_, end) => {
  const { clock, calls, informer } = start([({ feed }) => feed(line('MODIFIED', 300)) ?? end()]);
  await clock.advance(10_000);
  expect([calls, informer.get(A)]).toEqual([['list', 'watch 1', 'list', 'watch 1'], item(1)]);
});

test('a partial list is not trusted while the watch is broken', async () => {
  const { clock, informer } = start([({ clock }) => sleep(clock, 10).then(() => 'interrupted')]);
  await clock.advance(10);
  await expect(informer.refreshSome({}, {})).rejects.toMatchObject({ reason: 'Conflict' });
  await clock.advance(1000);
  await informer.refreshSome({}, {});
});

test('a resource that is optional is empty once it has been forbidden for long, and is taken up again later', async () => {
  const { clock, client, informer } = start([({ clock }) => sleep(clock, 10).then(() => 'interrupted')], {
    ifForbidden: 'less is known',
  });
  const { list } = client;
  client.list = () => Promise.reject(new ApiError(403, 'Forbidden', ''));
  await clock.advance(FORBIDDEN_GRACE_MS);
  expect([informer.isWatching, informer.isForbidden, informer.get(A)]).toEqual([false, false, item(1)]);
  await clock.advance(6000);
  expect([informer.synced, informer.isForbidden, informer.get(A)]).toEqual([true, true, undefined]);
  client.list = list;
  await clock.advance(60_000);
  expect([informer.isForbidden, informer.get(A)]).toEqual([false, item(1)]);
});

test('an optional resource is synced by its first 403, and an outage between two is no proof of a missing right', async () => {
  let fault = new ApiError(403, 'Forbidden', '');
  const { clock, informer } = start([], {
    ifForbidden: 'less is known',
    client: { list: () => Promise.reject(fault) },
  });
  for (const code of [503, 403, 403]) {
    await clock.advance(FORBIDDEN_GRACE_MS * 0.75);
    expect([informer.synced, informer.isForbidden]).toEqual([true, false]);
    fault = new ApiError(code, '', '');
  }
});

test('a 429 is waited out, and costs the server no list', async () => {
  const { clock, calls } = start([() => Promise.reject(new ApiError(429, '', '', 20_000))]);
  await clock.advance(20_000);
  expect(calls).toEqual(['list', 'watch 1']);
  await clock.advance(10_000);
  expect(calls).toEqual(['list', 'watch 1', 'watch 1']);
});

test('watches that end at once are not reopened in a busy loop', async () => {
  const { clock, calls } = start(Array(1000).fill(() => 'interrupted'));
  await clock.advance(10_000);
  expect(calls.length).toBeGreaterThan(2);
  expect(calls.length).toBeLessThan(20);
});

test("only the API server's own 404 takes an object out of the store", async () => {
  const { informer, client } = start();
  await settle();
  client.getOrThrow = () => Promise.reject(new ApiError(404, '', 'HTTP 404 default backend'));
  await expect(informer.refresh(A, {})).rejects.toThrow('default backend');
  expect(informer.get(A)).toEqual(item(1));
  client.getOrThrow = () => Promise.reject(new ApiError(404, 'NotFound', ''));
  await informer.refresh(A, {});
  expect(informer.get(A)).toBeUndefined();
});

describe('with coalescing', () => {
  async function coalescing() {
    const rig = start([], { coalesceMs: 500 });
    await settle();
    rig.seen.length = 0;
    return { ...rig, send: (type, ...versions) => versions.map((version) => rig.feed(line(type, version))) };
  }

  test('the first change is passed on at once, and of a burst only the last', async () => {
    const { seen, send, clock } = await coalescing();
    send('MODIFIED', 2, 3, 4);
    expect(seen).toEqual(['2']);
    await clock.advance(1000);
    expect([seen, clock.pendingTimers]).toEqual([['2', '4'], 0]);
    send('MODIFIED', 5);
    expect(seen.at(-1)).toBe('5');
  });

  test('a reader gets the newest version, and any other event keeps its place in the order', async () => {
    const { informer, seen, send } = await coalescing();
    send('MODIFIED', 2, 3);
    expect(informer.get(A)).toEqual(item(3));
    send('MODIFIED', 4);
    send('DELETED', 5);
    expect(seen).toEqual(['2', '3', '4', undefined]);
  });

  test('a line that proves unreadable later leads to a new list, and is not thrown at a timer', async () => {
    const { feed, send, clock, calls } = await coalescing();
    send('MODIFIED', 2);
    feed(Buffer.from('{"type":"MODIFIED",\n'));
    await clock.advance(2000);
    expect(calls).toEqual(['list', 'watch 1', 'list', 'watch 1']);
  });
});

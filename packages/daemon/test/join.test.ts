import { silentLogger } from '@compute-domains/service/log';
import { expect, test } from 'vitest';
import { PausedClock } from '../../service/test/paused-clock.ts';
import { Joiner } from '../src/membership/join.ts';

test.each([
  ['live', ['the entry was erased or changed; claiming it again']],
  ['terminating', []],
])('a daemon that loses its entry while its pod is %s warns of %j', async (standing, expected) => {
  const [clock, stop, warnings] = [new PausedClock(), new AbortController(), []];
  let plan = { kind: 'member', index: 0 };
  const check = async () => {
    if (!plan && standing === 'terminating') stop.abort();
  };
  const log = { ...silentLogger, info() {}, warn: (message) => warnings.push(message) };
  const joiner = new Joiner({ clock, log, random: () => 0, watch: {}, pod: { check }, plan: () => plan });
  const running = joiner.run(stop.signal);
  await clock.advance(0);

  plan = undefined;
  joiner.wakeup.ring();
  await clock.advance(0);
  stop.abort();
  await running;
  expect(warnings).toEqual(expected);
});

test.each([
  ['no other pod waits', ['own', 'member'], true],
  ['one other pod waits', ['own', 'member', 'rival'], true],
  ['the rest of the rack waits', ['own', 'member', ...'abcdefghijklmnop'], false],
  ['the pods cannot be listed', undefined, false],
])("beside a member that is starting, when %s, a daemon's turn to join fits the crowd", async (_, pods, isSoon) => {
  const [clock, stop] = [new PausedClock(), new AbortController()];
  const clique = { metadata: { ownerReferences: [{ uid: 'member' }] }, daemons: [{ status: 'NotReady' }] };
  const client = {
    async list(_selection, parse) {
      if (!pods) throw new Error('forbidden');
      return { items: pods.map((uid) => parse({ metadata: { name: uid, uid, resourceVersion: '1' } })) };
    },
    // A claim begins with this.
    awaitTurn: async () => stop.abort(),
  };
  const [self, pod] = [{ podUID: 'own', maxNodes: 18 }, { check: async () => {} }];
  const plan = () => (stop.signal.aborted ? undefined : { kind: 'claim' });
  const context = { self, client, clock, log: silentLogger, random: () => 0.99, watch: { clique }, pod, plan };
  const running = new Joiner(context).run(stop.signal);

  await clock.advance(50);
  expect(stop.signal.aborted).toBe(isSoon);
  await clock.advance(1000);
  expect(stop.signal.aborted).toBe(true);
  await running;
});

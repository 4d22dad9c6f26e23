import { expect, test } from 'vitest';
import { silentLogger } from '../../service/src/log.ts';
import { PausedClock } from '../../service/test/paused-clock.ts';
import { PODS } from '../src/client/resource.ts';
import { EventRecorder } from '../src/runtime/event-recorder.ts';

const object = (uid) => ({ metadata: { name: 'a', namespace: 'team', uid } });
const content = (type, reason) => ({ type, reason, message: '' });

/** Records while the server is away, and returns what is written once it is back. */
async function written(uid, record) {
  const bodies = [];
  const client = { write: async ({ body }) => bodies.push(body) };
  const recorder = new EventRecorder({ client, clock: new PausedClock(), random: Math.random, log: silentLogger });
  record((...event) => recorder.record(PODS, object(uid), ...event));
  while ((await recorder.reconcile({ key: uid, log: silentLogger, call: {} })).requeueAfterMs === 0);
  return bodies;
}

test('routine events do not push a Warning out of the backlog', async () => {
  const bodies = await written('uid', (record) => {
    record(content('Warning', 'Broken'));
    for (let n = 0; n < 100; n++) record(content('Normal', `Step${n}`));
  });
  expect([bodies.length, bodies[0].reason, bodies.at(-1).reason]).toEqual([16, 'Broken', 'Step99']);
});

test('an ID gives an event the same name in every process, but not on another object of the same name', async () => {
  const nameOf = async (uid, id) =>
    (await written(uid, (record) => record(content('Warning', ''), { id })))[0].metadata.name;
  const name = await nameOf('uid', 'first');
  expect(await nameOf('uid', 'first')).toBe(name);
  expect([await nameOf('uid', 'second'), await nameOf('other', 'first')]).not.toContain(name);
});

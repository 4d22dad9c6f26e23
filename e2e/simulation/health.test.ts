import { RESTARTS_ANNOTATION } from '@compute-domains/api/names';
import { isQuarantined } from '@compute-domains/api/node-health';
import { NODES } from '@compute-domains/kube/client/resource';
import { expect, test } from 'vitest';
import { SeededRandom } from '../harness/seeded-random.ts';
import { HealthWorld } from './health-world.ts';

const MINUTE = 60_000;
const HOUR = 60 * MINUTE;

async function healthyWorld() {
  const random = new SeededRandom(1);
  const world = new HealthWorld(3, () => random.below(2 ** 32) / 2 ** 32);
  await world.advance(MINUTE);
  expect(world.nodes.map(({ health }) => health?.reason)).toEqual(['Healthy', 'Healthy', 'Healthy']);
  world.writes.length = 0;
  return world;
}

test('a healthy rack writes nothing, through its readings, its self-tests and a new leader', async () => {
  const world = await healthyWorld();
  const firstImex = world.machines[0].daemon.imex;
  await world.advance(HOUR);
  world.replaceController();
  world.machines[1].killDaemon();
  await world.advance(HOUR);
  expect(world.machines[0].daemon.imex).not.toBe(firstImex);
  expect(world.writes).toEqual([]);
});

const gpu = (bad, good) => (world, isBad) => world.gpus.set('node-0', isBad ? bad : good);
const EVIDENCE = {
  'the health summary': gpu({ summary: 'Unhealthy' }, {}),
  'one fault and another': gpu({ summary: 'Unhealthy' }, { summary: 'Limited Capacity' }),
  'a fault and no answer': gpu({ summary: 'Unhealthy' }, { isUnreadable: true }),
  'the driver version': gpu({ driver: '570.1' }, {}),
  // Each is cleared by the next self-test, and the daemon's own verdicts never change.
  'failures under jobs': (world, isBad) => {
    const records = JSON.stringify([{ time: String(world.time.now), domain: 'a/b', cause: 'it ended' }]);
    if (isBad)
      world.server.edit(world.machines[0].ref, { metadata: { annotations: { [RESTARTS_ANNOTATION]: records } } });
  },
};

test.each(Object.keys(EVIDENCE).flatMap((what) => [0.5, 10].map((minutes) => [what, minutes])))(
  '%s, changing about every %d minutes for five hours, brings few writes and a taint that settles',
  async (what, minutes) => {
    const world = await healthyWorld();
    const taintMovedAt = [];
    world.server.subscribe(NODES.plural, ({ before, after }) => {
      if (before.spec?.taints?.length !== after.spec?.taints?.length) taintMovedAt.push(world.time.now);
    });
    let turns = 0;
    for (; world.time.now < 5 * HOUR; turns++) {
      EVIDENCE[what](world, turns % 2 === 0);
      await world.advance(minutes * MINUTE * (0.5 + world.random()));
    }
    // Each failure under a job is news, and the self-test that clears it costs one write on the pod and one on the Node.
    const forNews = what === 'failures under jobs' ? turns : 0;
    expect(world.writes.length).toBeLessThan(50 + forNews);
    expect(taintMovedAt.length).toBeLessThan(10);
    expect(taintMovedAt.filter((at) => at > 2.5 * HOUR)).toEqual([]);
    if (what !== 'the driver version') expect(isQuarantined(world.nodes[0])).toBe(true);

    world.gpus.clear();
    await world.advance(2.5 * HOUR);
    expect(world.nodes.map((node) => [node.health.reason, isQuarantined(node)])).toEqual(
      Array(3).fill(['Healthy', false]),
    );
  },
);

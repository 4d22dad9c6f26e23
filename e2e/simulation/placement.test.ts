import { expect, test } from 'vitest';
import { SeededRandom } from '../harness/seeded-random.ts';
import { PlacementWorld } from './placement-world.ts';

function createWorld(seed: number): PlacementWorld {
  const random = new SeededRandom(seed);
  return new PlacementWorld(() => random.below(2 ** 32) / 2 ** 32);
}

// The choice is stored, the scout goes, and the other 11 pods follow in two waves. The leader can end between any of these.
test.each([1, 2, 5, 9, 12])(
  'a new leader keeps the rack when the last one ends after write %d of a placement',
  async (writes) => {
    const world = createWorld(writes);
    world.addRack('large', 14);
    const leader = world.startController();
    await world.advance(1000);
    // The standby's own watch of the pods shows nothing of what follows.
    const standby = world.startController();
    await world.advance(1000);
    standby.client.stalledWatches.set('pods', world.time.now + 9000);

    let landed = 0;
    world.onPlacing = () => {
      if (++landed !== writes) return;
      leader.kill();
      // A choice that was made afresh would be for this rack. The job that comes next fits only if the first has not been split.
      world.addRack('tight', 12);
    };
    world.submit('first', 12);
    await world.advance(1000);
    expect(leader.hasExited).toBe(true);
    world.submit('second', 12);
    world.submit('third', 13);
    await world.advance(20_000);

    expect(world.placesOf('first')).toEqual(Array(12).fill('large'));
    expect(world.placesOf('second')).toEqual(Array(12).fill('tight'));
    expect(world.placesOf('third')).toEqual(Array(13).fill('gated'));
  },
);

test.each([false, true])(
  'a job that two racks refuse gets the third and holds nothing meanwhile, with a change of leader: %s',
  async (changesLeader) => {
    const world = createWorld(1);
    for (const [rack, size] of Object.entries({ a: 2, b: 3, c: 4 })) world.addRack(rack, size);
    world.isUnusable = (name) => !name.startsWith('c');
    const leader = world.startController();
    await world.advance(1000);
    world.startController();
    world.submit('job', 2);
    await world.advance(7000);
    expect(world.placesOf('job')).toEqual(['pending', 'gated']);
    expect(world.scoutLabels).toEqual(['a-0 barred', 'a-1 barred', 'b-0 welcome', 'b-1 welcome', 'b-2 welcome']);
    if (changesLeader) leader.kill();
    await world.advance(55_000);
    expect(world.placesOf('job')).toEqual(['c', 'c']);

    // A kubelet that restarts would refuse the pod without this one.
    expect(world.scoutLabels).toEqual(['c-0 welcome']);
    world.removePods('job');
    await world.advance(1000);
    expect(world.scoutLabels).toEqual([]);
  },
);

test('a job that its only rack has refused starts there once the cause has passed', async () => {
  const world = createWorld(1);
  world.addRack('a', 2);
  world.isUnusable = () => true;
  world.startController();
  world.submit('job', 2);
  await world.advance(10_000);
  expect([world.placesOf('job'), world.scoutLabels]).toEqual([['pending', 'gated'], []]);
  world.isUnusable = () => false;
  await world.advance(1000);
  expect(world.placesOf('job')).toEqual(['a', 'a']);
});

test('each multi-host replica of a RayCluster gets a rack, and one that fits nowhere waits alone', async () => {
  const world = createWorld(1);
  for (const [rack, size] of Object.entries({ a: 3, b: 2, c: 1 })) world.addRack(rack, size);
  world.startController();
  await world.advance(1000);
  world.submitRay('ray', 3, 2);
  await world.advance(3000);
  expect(world.placesOf('ray')).toEqual(['b', 'b', 'a', 'a', 'gated', 'gated']);
});

test('a gang of unknown size gets the rack with the most room, though nothing else happens in the cluster', async () => {
  const world = createWorld(1);
  for (const [rack, size] of Object.entries({ a: 2, b: 3 })) world.addRack(rack, size);
  world.startController();
  await world.advance(1000);
  world.submitUnsized('job', 2);
  await world.advance(3000);
  expect(world.placesOf('job')).toEqual(['b', 'b']);
});

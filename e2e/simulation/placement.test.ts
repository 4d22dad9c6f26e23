import { expect, test } from 'vitest';
import { SeededRandom } from '../harness/seeded-random.ts';
import { PlacementWorld } from './placement-world.ts';

// A job of 12 is released in two waves, so the leader can end between them. With its choice stored that makes 13 writes.
test.each([1, 2, 5, 9, 12])(
  'a new leader keeps the rack when the last one ends after write %d of a placement',
  async (writes) => {
    const random = new SeededRandom(writes);
    const world = new PlacementWorld(() => random.below(2 ** 32) / 2 ** 32);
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

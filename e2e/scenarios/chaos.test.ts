import { expect } from 'vitest';
import { useCluster } from '../harness/scenario.ts';
import { soak } from '../soak/soak.ts';

const scenario = useCluster();

scenario('a short soak of random faults breaks no invariant', async (world) => {
  const { injected, violations, trends } = await soak(world, { faults: 25, seed: 7 });

  expect(violations).toEqual([]);
  expect([...injected.values()].reduce((sum, count) => sum + count)).toBe(25);
  expect(injected.size).toBeGreaterThan(8);
  // So short a run cannot show a trend, only that each survivor is measured.
  expect(trends.map(({ start, end }) => start.liveMiB > 0 && end.liveMiB > 0)).toEqual([true, true, true, true]);
});

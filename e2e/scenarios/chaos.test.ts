import { expect } from 'vitest';
import { soak } from '../chaos/soak.ts';
import { useCluster } from '../harness/scenario.ts';

const scenario = useCluster();

scenario('a short soak of random faults breaks no invariant', async (world) => {
  const { injected, violations } = await soak(world, { faults: 25, seed: 7 });

  expect(violations).toEqual([]);
  expect([...injected.values()].reduce((sum, count) => sum + count)).toBe(25);
  expect(injected.size).toBeGreaterThan(8);
});

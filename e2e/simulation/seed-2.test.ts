/** Each seed has a file of its own, so that they run side by side. */
import { expect, test } from 'vitest';
import { search } from './search.ts';

test('500 schedules stay safe at each step, withdraw in time, and converge once the faults stop', async () => {
  const { totals, rareMilestones } = await search({ seed: 2, schedules: 500 });
  console.info(totals);
  expect(rareMilestones).toEqual([]);
}, 600_000);

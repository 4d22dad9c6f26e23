import { PODS } from '@compute-domains/kube/client/resource';
import { sleep } from '@compute-domains/service/clock';
import { expect, test } from 'vitest';
import { PausedClock } from '../../service/test/paused-clock.ts';
import { FairReader } from '../src/automatic/fair-reader.ts';

test.each([1, 10])('%i namespaces with more reads than fit the time limit leave another its turn', async (busy) => {
  const clock = new PausedClock();
  // Like the rate limiter, it serves one read every 5 ms.
  let freeAt = 0;
  const getOrThrow = () => {
    freeAt = Math.max(freeAt, clock.now()) + 5;
    return sleep(clock, freeAt - clock.now());
  };
  const reader = new FairReader({ client: { getOrThrow }, clock });
  const get = (namespace: string) => reader.get({ resource: PODS, namespace, name: 'pod' });
  const flood = Promise.allSettled(Array.from({ length: 2000 }, (_, number) => get(`busy-${number % busy}`)));
  await clock.advance(100);
  const startedAt = clock.now();
  const waitedMs = get('other').then(() => clock.now() - startedAt);
  await clock.advance(9000);
  expect(await waitedMs).toBeLessThan(250);
  expect((await flood).at(-1)).toMatchObject({ reason: { message: 'no answer within 8s' } });
});

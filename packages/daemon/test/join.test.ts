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

import { expect, test, vi } from 'vitest';
import { clique, entry } from '../../api/test/fixtures.ts';
import { PausedClock } from '../../service/test/paused-clock.ts';
import { Absentees, absenteesAfter, RETURN_GRACE_MS } from '../src/membership/absentees.ts';

const version = (uid, ...nodes) => ({ ...clique(nodes.map((node) => entry(node))), metadata: { uid } });
const names = (entries) => entries.map(({ nodeName }) => nodeName);

test.each([
  ['a deletion', [], undefined, ['node-1', 'node-2']],
  ['a deletion that only a list shows', [], version('second', 2), ['node-1']],
  ['a second deletion', [entry(3)], undefined, ['node-3', 'node-1', 'node-2']],
  ['the departure of a peer', [], version('first', 0, 1), []],
])('the absentees after %s', (_, absent, after, expected) => {
  expect(names(absenteesAfter(absent, 'node-0', version('first', 0, 1, 2), after))).toEqual(expected);
});

test('absentees are waited for as long as they keep returning, and no longer', async () => {
  const [clock, onGivenUp] = [new PausedClock(), vi.fn()];
  const absentees = new Absentees('node-0', clock, onGivenUp);
  absentees.follow(version('first', 0, 1, 2, 3), undefined);
  await clock.advance(RETURN_GRACE_MS - 1);
  absentees.follow(undefined, version('second', 1));
  await clock.advance(RETURN_GRACE_MS - 1);
  absentees.follow(version('second', 1), version('second', 1, 9));
  expect(names(absentees.entries)).toEqual(['node-2', 'node-3']);
  await clock.advance(1);
  expect([absentees.entries, onGivenUp.mock.calls]).toEqual([[], [[]]]);
});

test('absentees get their time to return even if the clique was missing for longer than that', async () => {
  const clock = new PausedClock();
  const absentees = new Absentees('node-0', clock, () => {});
  absentees.follow(version('first', 0, 1), undefined);
  await clock.advance(3 * RETURN_GRACE_MS);
  // Otherwise a daemon that waits for a slot could never create the clique again.
  expect(absentees.entries).toEqual([]);
  absentees.follow(undefined, version('second', 0));
  expect(names(absentees.entries)).toEqual(['node-1']);
  await clock.advance(RETURN_GRACE_MS);
  expect(absentees.entries).toEqual([]);
});

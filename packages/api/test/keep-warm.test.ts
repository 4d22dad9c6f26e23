import { expect, test } from 'vitest';
import { keepWarmOf } from '../src/keep-warm.ts';
import { AUTOMATIC_LABEL, KEEP_WARM_ANNOTATION } from '../src/names.ts';

const SETTINGS = { keepWarmMs: 7000, maxKeepWarmMs: 5_400_000 };
const asking = (text, labels) => ({ metadata: { name: 'a', labels, annotations: { [KEEP_WARM_ANNOTATION]: text } } });

test.each([
  [undefined, { ms: 7000 }],
  ['1m30s', { ms: 90_000 }],
  ['0', { ms: 0 }],
  ['90m', { ms: 5_400_000 }],
  ['90m1s', { ms: 5_400_000, problem: expect.stringContaining("1h30m1s, so this cluster's limit of 1h30m applies") }],
  ['2562047h', { ms: 5_400_000, problem: expect.stringContaining('limit of 1h30m') }],
  ['30', { ms: 7000, problem: expect.stringContaining('default of 7s applies: "30" is not a duration') }],
  ['-5s', { ms: 7000, problem: expect.stringContaining('"-5s" is not 0 or more') }],
  ['', { ms: 7000, problem: expect.stringContaining('"" is not a duration') }],
])('the annotation %j', (text, expected) => expect(keepWarmOf(asking(text), SETTINGS)).toEqual(expected));

test('a domain may ask for as much as the default', () => {
  expect(keepWarmOf(asking('7s'), { ...SETTINGS, maxKeepWarmMs: 0 })).toEqual({ ms: 7000 });
});

test('an automatic domain is held to the limit without a Warning', () => {
  const automatic = asking('30s', { [AUTOMATIC_LABEL]: 'a' });
  expect(keepWarmOf(automatic, { keepWarmMs: 0, maxKeepWarmMs: 0 })).toEqual({ ms: 0 });
});

test("without the controller's settings only the text is judged", () => {
  expect(keepWarmOf(asking('100h')).problem).toBeUndefined();
  expect(keepWarmOf(asking('5min')).problem).toContain('is ignored, and the default applies');
});

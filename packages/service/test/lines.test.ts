import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { LineSplitter } from '../src/lines.ts';
import { cut, cutPoints, holds, textOf } from './property.ts';

const OVERFLOW = Symbol('overflow');

function split(chunks, maxBytes) {
  const heard = [];
  const lines = new LineSplitter(maxBytes, {
    onLine: (line) => heard.push(line),
    onOverflow: () => heard.push(OVERFLOW),
  });
  for (const chunk of chunks) lines.push(chunk);
  lines.flush();
  return heard;
}

test('wherever the bytes are cut, each line arrives whole or overflows once', () =>
  holds(
    fc.tuple(textOf('\n', 'a', 'é', '🙂', 'line\n'), cutPoints, fc.integer({ min: 1, max: 20 })),
    ([text, points, cap]) => {
      const expected = text
        .split('\n')
        .filter((line) => line !== '')
        .map((line) => (Buffer.byteLength(line) > cap ? OVERFLOW : line));
      expect(split(cut(Buffer.from(text), points), cap)).toEqual(expected);
    },
  ));

test('an endless line overflows before it ends', () => {
  let overflows = 0;
  const lines = new LineSplitter(4, { onLine: () => {}, onOverflow: () => overflows++ });
  for (let count = 0; count < 100; count++) lines.push(Buffer.from('abc'));
  expect(overflows).toBe(1);
});

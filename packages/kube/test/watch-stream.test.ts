import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { cut, cutPoints, holds, textOf, unlessRefused } from '../../service/test/property.ts';
import { decodeWatch, MAX_WATCH_LINE_BYTES } from '../src/client/watch-stream.ts';

const event = (type, note) => ({ type, object: { metadata: { name: 'a', resourceVersion: '1' }, note } });
const bytesOf = (events) => Buffer.from(events.map((each) => `${JSON.stringify(each)}\n`).join(''));

function decode(chunks) {
  const events = [];
  chunks.forEach(decodeWatch(({ type, read }) => events.push({ type, object: read().object })));
  return events;
}

test('a stream reads the same when cut at each single byte', () => {
  const events = [event('ADDED', 'é🙂\n'), event('DELETED', '\u2028')];
  const bytes = bytesOf(events);
  for (let point = 0; point <= bytes.length; point++) expect(decode(cut(bytes, [point]))).toEqual(events);
});

test('any events read the same when cut anywhere', () => {
  const type = fc.constantFrom('ADDED', 'MODIFIED', 'DELETED', 'BOOKMARK');
  const events = fc.array(fc.tuple(type, fc.string({ unit: 'binary' })).map(([name, note]) => event(name, note)));
  return holds(fc.tuple(events, cutPoints), ([sent, points]) =>
    expect(decode(cut(bytesOf(sent), points))).toEqual(sent),
  );
});

test('an event that the end of the stream cut short is not delivered', () => {
  expect(decode([bytesOf([event('ADDED')]).subarray(0, -5)])).toEqual([]);
});

test('an in-stream error ends the watch with its code', () => {
  const expired = { type: 'ERROR', object: { code: 410, reason: 'Expired', message: 'too old' } };
  expect(() => decode([bytesOf([expired])])).toThrow(expect.objectContaining({ code: 410, message: 'too old' }));
});

test('a line that is no event is refused, never skipped', () => {
  const line = fc.oneof(
    textOf('{', '}', '"type":', '"ADDED"', '<html>'),
    fc.json(),
    fc.jsonValue().map((object) => JSON.stringify({ type: 'ADDED', object })),
  );
  return holds(
    line.filter((text) => text.trim() !== ''),
    (text) => expect(unlessRefused(() => decode([Buffer.from(`${text}\n`)]), /is no event/)).toBeUndefined(),
  );
});

test('the largest object passes, and an endless line is refused at the cap', () => {
  expect(decode([bytesOf([event('ADDED', 'x'.repeat(3 * 1024 * 1024))])])).toHaveLength(1);
  expect(() => decode([Buffer.alloc(MAX_WATCH_LINE_BYTES, 'x'), Buffer.from('x')])).toThrow('a line of over');
});

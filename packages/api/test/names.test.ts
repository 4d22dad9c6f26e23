import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { holds, textOf } from '../../service/test/property.ts';
import { cliqueName, daemonSetName, dnsNames, isDaemonDnsName, isDnsLabel } from '../src/names.ts';
import { oneLine } from '../src/text.ts';

// The published FNV-1a vectors: "a" is 0xe40c292c, or 3826002220, and "foobar" is 0xbf9cf968, or 3214735720.
test.each([
  ['a', '7d6b446664'],
  ['foobar', '7658c79c64'],
])('the names of domain %j carry its FNV-1a hash, respelled', (uid, hash) => {
  expect(dnsNames(uid, 'hashed', 2)).toEqual([
    `compute-domain-daemon-${hash}-0000`,
    `compute-domain-daemon-${hash}-0001`,
  ]);
});

test('plain names carry no hash', () => {
  expect(dnsNames('a', 'plain', 1024).at(-1)).toBe('compute-domain-daemon-1023');
});

test("every slot's name is a DNS label that the hosts file knows for ours", () =>
  holds(fc.tuple(fc.uuid(), fc.constantFrom('plain', 'hashed')), ([uid, format]) => {
    expect(dnsNames(uid, format, 3).filter((name) => isDnsLabel(name) && isDaemonDnsName(name))).toHaveLength(3);
  }));

test("a daemon pod's own host name is not a slot's name", () => {
  expect(['computedomain-daemon-0001', 'compute-domain-daemon-x7k2p'].filter(isDaemonDnsName)).toEqual([]);
});

test("objects have the names that NVIDIA's programs look for", () => {
  expect([daemonSetName('uid'), cliqueName('uid', 'cluster.7')]).toEqual(['computedomain-daemon-uid', 'uid.cluster.7']);
});

test('foreign text becomes one bounded, well-formed line', () => {
  expect(oneLine('\u001b[31mred\u001b[0m\r\n\tnext\0')).toBe('red next');
  return holds(
    fc.tuple(textOf('\n', '\u001b[2J', '🙂', '\u202e', 'word '), fc.integer({ min: 1, max: 9 })),
    ([text, max]) => {
      expect(oneLine(text, max).length).toBeLessThanOrEqual(max);
      expect(oneLine(text, max)).not.toMatch(/[\p{Cc}\p{Cf}\p{Cs}]/u);
    },
  );
});

import { readFileSync, statSync } from 'node:fs';
import path from 'node:path';
import { dnsNames } from '@compute-domains/api/names';
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { holds, textOf } from '../../service/test/property.ts';
import { temporaryFolder } from '../../service/test/temporary-folder.ts';
import { syncHostsFile } from '../src/files.ts';
import { renderHosts } from '../src/peers/hosts.ts';

const NAMES = dnsNames('uid', 'plain', 2);
const ADDRESSES = new Map([[1, '10.0.0.1']]);
const SLOTS = '127.0.0.2\tcompute-domain-daemon-0000\n10.0.0.1\tcompute-domain-daemon-0001\n';
const anyHosts = textOf(
  '\n',
  '\r\n',
  '\n10.9.9.9 ',
  '\t',
  ' ',
  '#',
  ' localhost ',
  ` ${NAMES[0]} `,
  ` ${NAMES[1].toUpperCase()}`,
);

/** As a resolver reads it: the first line that has the name, in any case. */
function resolve(hosts, name) {
  const lines = hosts.split(/\r\n|\r|\n/).map((line) =>
    line
      .split('#')[0]
      .split(/[ \t]+/)
      .filter(Boolean),
  );
  return lines.find(([, ...names]) => names.some((each) => each.toLowerCase() === name))?.[0];
}

test('whatever the file held, each slot resolves to its address and other names as before', () =>
  holds(anyHosts, (current) => {
    const hosts = renderHosts(current, NAMES, ADDRESSES);
    const expected = ['127.0.0.2', '10.0.0.1', resolve(current, 'localhost')];
    expect([...NAMES, 'localhost'].map((name) => resolve(hosts, name))).toEqual(expected);
  }));

test('rendering again changes nothing, and leaves no trace of earlier addresses', () =>
  holds(fc.tuple(anyHosts, fc.ipV6()), ([current, earlier]) => {
    const before = renderHosts(current, NAMES, new Map([[0, earlier]]));
    expect(renderHosts(before, NAMES, ADDRESSES)).toBe(renderHosts(current, NAMES, ADDRESSES));
  }));

test("another domain's names go, and what shared their line stays", () => {
  const current = `10.9.9.9 ${dnsNames('other', 'hashed', 1)} alias # note`;
  expect(renderHosts(current, NAMES, ADDRESSES)).toBe(`10.9.9.9\talias # note\n${SLOTS}`);
});

test('the file is rewritten in place, keeps foreign bytes, shrinks, and is left alone when right', () => {
  const kept = '127.0.0.1 localhost # caf\u00e9\n';
  const hosts = Buffer.from(kept + `fd00::1234:5678 ${NAMES[0]}\n`.repeat(9), 'latin1');
  const file = path.join(temporaryFolder({ hosts }), 'hosts');
  const { ino } = statSync(file);
  expect([syncHostsFile(file, NAMES, ADDRESSES), syncHostsFile(file, NAMES, ADDRESSES)]).toEqual([true, false]);
  expect([readFileSync(file, 'latin1'), statSync(file).ino]).toEqual([kept + SLOTS, ino]);
});

test('a file that cannot be written is named', () => {
  const file = path.join(temporaryFolder(), 'absent', 'hosts');
  expect(() => syncHostsFile(file, NAMES, ADDRESSES)).toThrow(`cannot write ${file}: no such file or directory`);
});

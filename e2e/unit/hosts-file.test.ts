import { dnsNames } from '@compute-domains/api/names';
import { expect, test } from 'vitest';
import { slotAddresses } from '../harness/nodes/hosts-file.ts';

test.each(['hashed', 'plain'])('a pod whose name ends in digits is not read as a slot beside %s names', (format) => {
  const pods = ['x2456', '24567'].map((suffix) => `127.9.0.9\tcompute-domain-daemon-${suffix}`);
  const slots = dnsNames('0b7c9a52', format, 2).map((name, index) => `127.9.1.${index}\t${name}`);
  expect(slotAddresses([...pods, ...slots, ''].join('\n'))).toEqual(['127.9.1.0', '127.9.1.1']);
});

import { expect, test } from 'vitest';
import { report, seen } from './fixtures.ts';

const down = (cause, ...numbers) => ({
  peerReason: 'PeersDisconnected',
  peerMessage: 'as written',
  peerDetails: { count: numbers.length, peers: numbers.map((n) => ({ node: `node-${n}`, cause })) },
});

test.each([
  ['nodeList', /node lists differ/, /name format/],
  ['unreachable', /no connection was made/, /firewall/],
])('a link that is down for %s leads to the odd node', (cause, said, step) => {
  const [{ evidence, nextStep }] = report(seen({ size: 3, entries: [down(cause, 2), down(cause, 2)] })).causes;
  expect(evidence[0]).toMatchObject({ nodes: ['node-2'], message: expect.stringMatching(said) });
  expect(nextStep).toMatchObject({ text: expect.stringMatching(step), command: expect.arrayContaining(['pod/pod-2']) });
});

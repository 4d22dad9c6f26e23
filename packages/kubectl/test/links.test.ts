import { describe, expect, test } from 'vitest';
import { answerAbout, exited, report, seen } from './fixtures.ts';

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

describe("one node's IMEX dies, and its peers report lost links", () => {
  const situation = (third, status) => seen({ size: 3, entries: [down('lost', 2), down('lost', 2), third], status });

  test('the links are folded under that node, and its peers are not blamed', () => {
    const objects = situation(exited(), { status: 'NotReady' });
    expect(report(objects).causes).toMatchObject([
      {
        reason: 'IMEXExited',
        evidence: [
          { message: 'no GPU', nodes: ['node-2'] },
          { message: 'has no link to 2 peers: the connection was lost; reported by node-0, node-1', nodes: ['node-2'] },
        ],
      },
    ]);
    expect(answerAbout({ kind: 'node', name: 'node-0' }, objects).causes).toEqual([]);
  });

  test('it still comes first once it is Ready again', () => {
    const { causes } = report(situation({}, { restarts: [{ time: 'noon', node: 'node-2', cause: 'killed' }] }));
    expect(causes[0].evidence).toMatchObject([
      { nodes: ['node-2'], message: expect.stringContaining('restarted at noon') },
    ]);
  });
});

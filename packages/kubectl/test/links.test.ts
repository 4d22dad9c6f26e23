import { disconnectedMessage, versionMessage } from '@compute-domains/api/links';
import { describe, expect, test } from 'vitest';
import { byTenant, condition, exited, report, seen } from './fixtures.ts';

const peers = (detail, ...numbers) => numbers.map((n) => ({ node: `node-${n}`, detail }));
const mismatch = (own, others) => ({ peerReason: 'VersionMismatch', peerMessage: versionMessage(own, others) });
const down = (state, ...numbers) => ({
  peerReason: 'PeersDisconnected',
  peerMessage: disconnectedMessage(peers(state, ...numbers)),
});
const causeIn = (snapshot, reason) => report(snapshot).causes.find((cause) => cause.reason === reason);

describe('one node of five has another driver', () => {
  const [healthy, odd] = [mismatch('580', peers('570', 3)), mismatch('570', peers('580', 0, 1, 2, 4))];
  const stored = condition(
    'VersionMismatch',
    `reported by node-0, node-1, node-2 and 2 more (node-0: ${healthy.peerMessage})`,
    'PeerLinksDegraded',
  );
  test.each([
    ['all have reported', seen({ size: 5, entries: [healthy, healthy, healthy, odd, healthy] })],
    ['only a healthy one has', seen({ size: 5, entries: { 1: healthy } })],
    ['only the odd one has', seen({ size: 5, entries: { 3: odd } })],
    ['a tenant sees one report', byTenant(seen({ size: 5, status: { conditions: [stored] } }))],
  ])('%s', (_, snapshot) => {
    const { evidence, nextStep } = causeIn(snapshot, 'VersionMismatch');
    expect(evidence).toMatchObject([
      { nodes: ['node-3'], message: expect.stringMatching(/^runs driver 570, .* driver 580$/) },
    ]);
    expect(nextStep.command.at(-1)).toBe('node/node-3');
  });

  test('of two nodes neither is the odd one', () => {
    const entries = [mismatch('580', peers('570', 1)), mismatch('570', peers('580', 0))];
    expect(causeIn(seen({ entries }), 'VersionMismatch').evidence.map(({ nodes }) => nodes)).toEqual([
      ['node-0'],
      ['node-1'],
    ]);
  });
});

describe('a link is down', () => {
  const around = (state, third) => ({ size: 3, entries: [down(state, 2), down(state, 2), third] });
  const restarts = [{ time: 'noon', node: 'node-2', cause: 'killed' }];
  test.each([
    ['the node lists differ', around('MAP_MISMATCH', down('MAP_MISMATCH', 0, 1)), /node lists differ/, /name format/],
    ['the peer has crashed', around('RECOVERING', exited()), /not ready \(IMEXExited/, /once IMEX runs/],
    [
      'the peer is back from a crash',
      { ...around('RECOVERING', {}), status: { restarts } },
      /restarted at noon/,
      /once IMEX runs/,
    ],
    ['IMEX gives no reason', around('NEVER_CONNECTED', {}), /no connection was made/, /firewall/],
  ])('%s', (_, situation, said, step) => {
    const { evidence, nextStep } = causeIn(seen(situation), 'PeersDisconnected');
    expect(evidence[0]).toMatchObject({ nodes: ['node-2'], message: expect.stringMatching(said) });
    expect(nextStep).toMatchObject({
      text: expect.stringMatching(step),
      command: expect.arrayContaining(['pod/pod-2']),
    });
  });
});

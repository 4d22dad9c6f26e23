import { expect, test } from 'vitest';
import { findSuspects } from '../src/link-suspects.ts';
import { judgePeerLinks } from '../src/verdict.ts';

const report = (reason, numbers, ofPeer, driverVersion = undefined) => {
  const peers = numbers.slice(0, 3).map((n) => ({ node: `n${n}`, ...ofPeer }));
  return { peerProblem: { reason, message: 'as written', details: { driverVersion, count: numbers.length, peers } } };
};
const lost = (...numbers) => report('PeersDisconnected', numbers, { cause: 'lost' });
const runs = (own, other, ...numbers) =>
  report('VersionMismatch', numbers, { cause: 'version', driverVersion: other }, own);
const DOWN = { problem: { reason: 'IMEXExited' } };
const rosterOf = (size, changes) =>
  Array.from({ length: size }, (_, n) => ({ name: `n${n}`, row: { cliqueID: 'a' }, ...changes[n] }));

test.each([
  [
    'all report one odd driver',
    3,
    [runs('580', '570', 2), runs('580', '570', 2), runs('570', '580', 0, 1)],
    ['n2<n0,n1'],
  ],
  ['only a sound node has reported it', 5, { 1: runs('580', '570', 3) }, ['n3<n1']],
  ['only the odd node has', 5, { 3: runs('570', '580', 0, 1, 2, 4) }, ['n3<']],
  ['two nodes differ', 2, [runs('580', '570', 1), runs('570', '580', 0)], []],
  ['a node has died', 3, [lost(2), lost(2), DOWN], ['n2<n0,n1']],
  ['two nodes have died, and one peer has reported both', 4, [lost(2, 3), {}, DOWN, DOWN], ['n2<n0', 'n3<n0']],
  ['a node has died and left its clique', 2, [lost(7), lost(7)], ['n7<n0,n1']],
  ['a node hangs, and still says Ready', 5, [lost(4), lost(4), lost(4)], ['n4<n0,n1,n2']],
  ['a node reaches nobody, and only it has reported', 18, { 9: lost(0, 1, 2, 3, 4, 5) }, ['n9<']],
  ['one link is reported from one end', 3, [lost(1)], ['n1<n0']],
  ['one link is reported from both ends', 3, [lost(1), lost(0)], []],
  [
    'a daemon gives no details',
    3,
    [{ peerProblem: { reason: 'PeersDisconnected', message: 'not connected to n1' } }],
    [],
  ],
])('the suspects when %s', (_, size, changes, expected) => {
  expect(findSuspects(rosterOf(size, changes)).map(({ node, echoes }) => `${node}<${echoes}`)).toEqual(expected);
});

test("the domain's condition names the node at fault, and not the first to complain", () => {
  expect(judgePeerLinks(rosterOf(3, [lost(2), lost(2), {}])).message).toBe(
    'reported by n0, n1 (n2 has no link to 2 peers: the connection was lost)',
  );
});

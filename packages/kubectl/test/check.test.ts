import { DOMAIN_LABEL } from '@compute-domains/api/names';
import { expect, test } from 'vitest';
import { checkNodeHealth } from '../src/doctor/node-health.ts';
import { drawCheck } from '../src/render/check.ts';
import { styleFor } from '../src/render/style.ts';
import { judgeCheck } from '../src/report/check.ts';

/** A rack whose nodes have all joined the check. `stateOf` gives the state of each link that is not connected. */
function rack(names, stateOf = () => undefined) {
  const peersOf = (from) =>
    Object.fromEntries(names.filter((to) => to !== from).map((to) => [to, stateOf(from, to) ?? 'CONNECTED']));
  return {
    domainUID: 'uid',
    rack: { id: 'rack.1', nodes: names.map((name) => ({ name, state: 'Free' })) },
    nodes: new Map(names.map((name) => [name, { labels: {}, hint: { domainUID: 'uid' } }])),
    pods: names.map((nodeName) => ({
      nodeName,
      cliqueID: 'rack.1',
      health: { links: { domainUID: 'uid', peers: peersOf(nodeName) } },
    })),
    entries: names.map((nodeName) => ({ nodeName, status: 'Ready' })),
  };
}
const FOUR = ['a', 'b', 'c', 'd'];
const reasonsIn = ({ report }) => report.nodes.map(({ reason }) => reason);

test('a rack passes, and is done, when both ends of every link say so', () => {
  expect(judgeCheck(rack(FOUR))).toMatchObject({ isSettled: true, report: { healthy: true, badPairs: [] } });
});

test('a node whose reading does not come fails when time is up', () => {
  const objects = rack(['a', 'b']);
  objects.nodes.get('a').health = { status: 'True' };
  expect(judgeCheck(objects)).toMatchObject({ isSettled: false, report: { healthy: false } });
  expect(reasonsIn(judgeCheck(objects))).toEqual(['NotChecked', null]);
});

test('a link that is down one way is a bad pair, and no node is blamed', () => {
  const progress = judgeCheck(rack(FOUR, (from, to) => (from + to === 'db' ? 'NEVER_CONNECTED' : undefined)));
  expect(progress).toMatchObject({ isSettled: false, report: { healthy: false, badPairs: [['b', 'd']] } });
  expect(reasonsIn(progress)).toEqual([null, null, null, null]);
  expect(drawCheck(progress.report, styleFor({}, {}, false))).toContain(
    '! b and d  CONNECTED one way, NEVER_CONNECTED the other',
  );
});

test('a node that lacks most links is marked in the matrix, and its peers are not', () => {
  const { report } = judgeCheck(rack(FOUR, (...ends) => (ends.includes('c') ? 'VERSION_MISMATCH' : undefined)));
  expect(
    drawCheck(report, styleFor({}, {}, false)).join('\n'),
  ).toBe(String.raw`Rack rack.1 failed: 4 of 4 nodes tested, 1 bad node

       1 2 3 4
  1 a  \ # X #
  2 b  # \ X #
X 3 c  X X \ X
  4 d  # # X \
# connected  X not connected  . not tried

X c  PeersDisconnected: it has no link to 3 of 3 peers: VERSION_MISMATCH

This tests IMEX's connections between the nodes, and not NVLink's bandwidth.`);
});

test("a report about another domain's links counts for nothing", () => {
  const objects = rack(['a', 'b']);
  objects.pods[0].health.links.domainUID = 'earlier';
  expect(judgeCheck(objects)).toMatchObject({ isSettled: false, report: { healthy: false } });
});

test('an IMEX that exits, a missing clique and a silent node fail at once, and a missing daemon is waited for', () => {
  const objects = rack([...FOUR, 'e']);
  objects.entries[0] = { nodeName: 'a', status: 'NotReady', reason: 'IMEXExited', message: 'NV_ERR_IN_USE' };
  objects.pods[1].cliqueID = '';
  objects.nodes.get('c').notReady = 'silent';
  expect(reasonsIn(judgeCheck(objects))).toEqual(['IMEXExited', 'NoClique', 'NodeNotReady', null, null]);
  expect(judgeCheck(objects)).toMatchObject({ isSettled: true, report: { healthy: false } });
  objects.pods.pop();
  expect(judgeCheck(objects).isSettled).toBe(false);
});

test('a node that is checked with nvidia-smi is judged by a fresh reading only', () => {
  const objects = rack(['a']);
  objects.nodes.get('a').health = { status: 'False' };
  objects.pods[0].health.fabric = { status: 'False', reason: 'GPULost', message: 'lost' };
  expect(judgeCheck(objects).isSettled).toBe(false);
  objects.pods[0].health.checkedFor = 'uid';
  expect(judgeCheck(objects)).toMatchObject({
    isSettled: true,
    report: { nodes: [{ result: 'Fail', reason: 'GPULost' }] },
  });
});

test('a check that has lost every node to jobs has not passed', () => {
  const objects = rack(['a']);
  objects.nodes.get('a').labels[DOMAIN_LABEL] = 'job';
  expect(judgeCheck(objects)).toMatchObject({
    isSettled: true,
    report: { healthy: false, nodes: [{ result: 'Skipped' }] },
  });
});

test('a node whose last domain is still leaving is waited for', () => {
  for (const inUse of [true, false]) {
    const objects = { ...rack(['a']), pods: [] };
    objects.nodes.get('a').hint = { domainUID: 'earlier', inUse, keepWarmMs: 0 };
    expect(judgeCheck(objects).isSettled).toBe(false);
  }
});

test('doctor warns of unhealthy nodes, and fails only when quarantine has stopped', () => {
  const node = (name, status, reason, more) => ({ name, labels: {}, taints: [], health: { status, reason }, ...more });
  const sound = [node('a', 'True', 'Healthy'), node('h100', 'True', 'NoFabric')];
  expect(checkNodeHealth(sound)).toEqual(['Pass', '1 of 1 node with a fabric healthy']);
  expect(checkNodeHealth([...sound, node('b', 'False', 'GPULost')]).slice(0, 2)).toEqual([
    'Warn',
    '1 of 2 nodes with a fabric healthy; GPULost: b',
  ]);
  expect(checkNodeHealth([...sound, node('b', 'False', 'GPULost', { isSpared: true })])[0]).toBe('Fail');
});

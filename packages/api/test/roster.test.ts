import { describe, expect, test } from 'vitest';
import { buildRoster, rowsOf } from '../src/roster.ts';
import { countNodes, judgeNodes, judgePeerLinks } from '../src/verdict.ts';
import { clique, entry, frozen, pod, resident } from './fixtures.ts';

const rosterOf = (sources) =>
  frozen(buildRoster(frozen({ cliques: [], pods: [], labelledNodes: [], maxNodes: 4, ...sources })));
const states = (sources) => rosterOf(sources).map(({ name, row, problem }) => [name, row?.status, problem?.reason]);
const blocked = { reason: 'DaemonImagePullFailed', message: 'no such image' };

describe('a node', () => {
  test('is Ready when its entry and its pod both are', () => {
    expect(rosterOf({ cliques: [clique([entry(1)])], pods: [pod(1)] }).map(({ row }) => row)).toEqual([
      { name: 'node-1', ipAddress: '10.0.0.1', cliqueID: 'cluster.1', index: 1, status: 'Ready' },
    ]);
  });

  test.each([
    ['its entry is NotReady', { status: 'NotReady', reason: 'IMEXExited' }, {}, 'IMEXExited'],
    ['its entry gives an unknown reason', { status: 'NotReady', reason: 'Novel' }, {}, 'DaemonNotReady'],
    ['its index is out of range', { index: 4 }, {}, 'InvalidEntry'],
    ['its entry has no index', { index: undefined }, {}, 'InvalidEntry'],
    ['its address is no IP', { ipAddress: 'fe80::1%x' }, {}, 'InvalidEntry'],
    ['its pod is not Ready', {}, { ready: false }, 'DaemonPodNotReady'],
    ['its pod is terminating', {}, { terminating: true }, 'DaemonPodTerminating'],
    ['its pod has another address', {}, { ip: '10.9.9.9' }, 'DaemonPodNotReady'],
    ['its pod has finished', {}, { finished: true }, 'DaemonPodMissing'],
    ['its pod is in another clique', {}, { cliqueID: 'cluster.2' }, 'DaemonPodMissing'],
    ['its pod is blocked', {}, { blocked }, 'DaemonImagePullFailed'],
  ])('is NotReady when %s', (_, ofEntry, ofPod, reason) => {
    const sources = { cliques: [clique([entry(1, ofEntry)])], pods: [pod(1, ofPod)] };
    expect(states(sources)).toEqual([['node-1', 'NotReady', reason]]);
  });

  test("does not lend a Ready successor pod to its predecessor's entry", () => {
    const sources = { cliques: [clique([entry(1)])], pods: [pod(1, { ip: '10.9.9.9' }, 'successor')] };
    expect(states(sources)).toEqual([['node-1', 'NotReady', 'DaemonPodMissing']]);
  });

  test.each(['cluster.0', 'cluster.2'])('that moved to %s is listed once, there', (cliqueID) => {
    const cliques = [clique([entry(1)]), clique([entry(1, { cliqueID })])];
    const rows = rosterOf({ cliques, pods: [pod(1, { cliqueID })] }).map(({ row }) => row);
    expect(rows).toMatchObject([{ cliqueID, status: 'Ready' }]);
  });

  test('is not put in the wrong by a leftover entry with its index', () => {
    expect(states({ cliques: [clique([entry(0, { index: 1 }), entry(1)])], pods: [pod(1)] })).toEqual([
      ['node-0', 'NotReady', 'DaemonPodMissing'],
      ['node-1', 'Ready', undefined],
    ]);
  });

  test('without a fabric is listed from its pod, with index -1', () => {
    const [{ row }] = rosterOf({ pods: [pod(1, { cliqueID: '' })] });
    expect(row).toEqual({ name: 'node-1', ipAddress: '10.0.0.1', cliqueID: '', index: -1, status: 'Ready' });
  });

  test('that has yet to join has no row, and says what it waits for', () => {
    const pods = [pod(3, { cliqueID: undefined }), pod(2), pod(0)];
    expect(states({ cliques: [clique([entry(0)])], pods, labelledNodes: ['node-4', 'node-0'], maxNodes: 1 })).toEqual([
      ['node-0', 'Ready', undefined],
      ['node-2', undefined, 'CliqueFull'],
      ['node-3', undefined, 'DaemonPodStarting'],
      ['node-4', undefined, 'DaemonPodMissing'],
    ]);
  });

  test.each([
    ['is idle', { domainUID: undefined }, 'has not joined yet'],
    ['serves another domain', { domainUID: 'another' }, 'still serves another domain'],
    ['cannot start', { domainUID: undefined, blocked }, 'no such image'],
  ])('whose resident daemon %s says so', (_, changes, message) => {
    const [{ problem }] = rosterOf({ labelledNodes: ['node-1'], residentOn: () => resident(1, changes) });
    expect(problem.message).toContain(message);
  });

  test.each([
    ['is warm', new Map([['node-1', { keepWarmMs: 1 }]]), true, 0],
    ['is leaving', new Map(), undefined, 0],
    ['may only look so, because the Nodes cannot be read,', undefined, undefined, 1],
  ])('without a job that %s has a row, or not', (_, hints, warm, rows) => {
    const roster = rosterOf({ cliques: [clique([entry(1)])], pods: [resident(1)], hints });
    expect([roster[0].warm, rowsOf(roster).length]).toEqual([warm, rows]);
  });
});

describe('a domain', () => {
  const one = { cliques: [clique([entry(1)])], pods: [pod(1)] };
  test.each([
    ['no nodes', 0, {}, true, 'NoNodesRequired'],
    ['no nodes', 1, {}, false, 'NoNodesJoined'],
    ['one Ready node', 1, one, true, 'AllNodesReady'],
    ['one Ready node', 2, one, false, 'WaitingForNodes'],
    ['a second node that is starting', 1, { ...one, pods: [pod(1), pod(2)] }, true, 'AllNodesReady'],
    ['a second node that is NotReady', 1, { ...one, cliques: [clique([entry(1), entry(2)])] }, false, 'NodesNotReady'],
    ['a node that cannot join', 0, { pods: [pod(1, { blocked })] }, false, 'DaemonImagePullFailed'],
  ])('with %s and numNodes %d', (_, numNodes, sources, ready, reason) => {
    expect(judgeNodes(rosterOf(sources), numNodes)).toMatchObject({ ready, reason });
  });

  test('names the first few nodes, and quotes one that failed over one that is starting', () => {
    const report = (n) => ({ status: 'NotReady', reason: n === 3 ? 'IMEXExited' : 'IMEXStarting', message: `of ${n}` });
    const nodes = [0, 1, 2, 3];
    const roster = rosterOf({
      cliques: [clique(nodes.map((n) => entry(n, report(n))))],
      pods: nodes.map((n) => pod(n)),
    });
    expect(judgeNodes(roster, 0).message).toBe('4 nodes not ready: node-0, node-1, node-2 and 1 more (node-3: of 3)');
  });

  test('expects the nodes that are on their way, and counts no clique for a node without a fabric', () => {
    const roster = rosterOf({
      ...one,
      pods: [pod(1), pod(2, { cliqueID: '', ready: false })],
      labelledNodes: ['late'],
    });
    expect(countNodes(roster, 2)).toEqual({ readyNodes: 1, joinedNodes: 2, expectedNodes: 3, cliques: 1 });
  });

  test('reports the gravest peer finding, and stays Ready', () => {
    const entries = [entry(1, { peerReason: 'PeersDisconnected' }), entry(2, { peerReason: 'VersionMismatch' })];
    const roster = rosterOf({ cliques: [clique(entries)], pods: [pod(1), pod(2)] });
    expect(judgePeerLinks(roster).reason).toBe('VersionMismatch');
    expect(judgeNodes(roster, 2).ready).toBe(true);
  });
});

import { describeHold, teardownHold } from '@compute-domains/api/protection';
import { describe, expect, test } from 'vitest';
import { clique, DOMAIN_UID, entry, resident as pod } from '../../api/test/fixtures.ts';
import { deletionWarning } from '../src/status/events.ts';
import { WAIT_GRACE_MS } from '../src/status/waits.ts';
import { DELETED, domain } from './fixtures.ts';
import { claim, hinted, Leader, node, running } from './passes.ts';

const notReady = (n, reason) => entry(n, { status: 'NotReady', reason, message: `${reason} on ${n}` });
const message = (leader) => leader.status.conditions[0].message;

describe('a job', () => {
  test('keeps its domain NotReady from the first allocation until the last node is Ready, without a Warning', () => {
    const leader = new Leader();
    const claims = [claim(0), claim(1)];
    const reasons = [
      { claims: [claim(undefined, 'a'), claim(undefined, 'b')] },
      { claims },
      { claims, nodes: [node(0)], pods: [pod(0, { cliqueID: undefined, ready: false })] },
      { ...running(0), claims },
      { ...running(0, 1), pods: [pod(0), pod(1, { ready: false })] },
      running(0, 1),
    ].map((view) => [leader.pass(view), leader.status.expectedNodes, leader.status.pendingPods]);
    expect(reasons).toEqual([
      ['NoNodesRequired', 0, 2],
      ['NoNodesJoined', 2, 0],
      ['NoNodesJoined', 2, 0],
      ['WaitingForNodes', 2, 0],
      ['NodesNotReady', 2, 0],
      ['AllNodesReady', 2, 0],
    ]);
    expect(leader.warnings).toEqual([]);
  });

  const ending = { cliques: [clique([notReady(0)])], pods: [pod(0, { terminating: true })] };
  test('that ends leaves it Ready, and out of the status before its daemon has left', () => {
    const leader = new Leader();
    const leaving = { cliques: [clique([notReady(0, 'ShuttingDown')])], pods: [pod(0)] };
    const ended = { ...running(0), nodes: [], claims: [] };
    leader.pass(running(0));
    for (const [stage, view] of [{ ...ended, claims: [claim(0)] }, ended, leaving, { pods: [pod(0)] }, {}].entries()) {
      leader.pass(view);
      expect(leader.status).toMatchObject({ status: 'Ready', expectedNodes: stage === 0 ? 1 : 0 });
      expect(leader.status.nodes.map(({ status }) => status)).toEqual(stage === 0 ? ['Ready'] : []);
    }
    expect(leader.warnings).toEqual([]);
  });

  test('is listed Ready on a node only once the hint holds its daemon there, and stays so if the hint is lost', () => {
    const leader = new Leader();
    leader.pass({});
    const statuses = [[], [hinted(0)], [hinted(0, true)], []].map((hintedNodes) => {
      leader.pass({ ...running(0), hintedNodes });
      return leader.status.nodes[0]?.status;
    });
    expect(statuses).toEqual([undefined, undefined, 'Ready', 'Ready']);
    expect(leader.warnings).toEqual([]);
  });

  test('that loses its label and keeps its claim is waited for again', () => {
    const leader = new Leader();
    leader.pass(running(0));
    expect(leader.pass({ claims: [claim(0)] })).toBe('NoNodesJoined');
    leader.now += WAIT_GRACE_MS;
    expect(leader.pass({ claims: [claim(0)] })).toBe('DaemonPodMissing');
    expect(message(leader)).toContain('has not labelled it');
  });

  test("that replaces another on a node is waited for at once, and the old daemon's end is no Warning", () => {
    const leader = new Leader();
    const claims = [claim(0, 'replacement')];
    leader.pass(running(0));
    leader.pass({ ...running(0), claims });
    expect(leader.pass({ ...ending, claims })).toBe('NodesNotReady');
    expect(leader.pass({ ...ending, claims, nodes: [node(0)] })).toBe('NodesNotReady');
    leader.pass({ ...running(0), claims, pods: [pod(0, {}, 'successor')] });
    expect(leader.warnings).toEqual([]);
  });

  test('that comes just as its warm daemon leaves gets a Warning only if that daemon stays away', () => {
    const leader = new Leader();
    const served = { ...running(0), pods: [pod(0, { resident: true })] };
    const withEntry = (reason) => ({ ...served, cliques: [clique([notReady(0, reason)])] });
    const reasons = [served, withEntry('ShuttingDown'), withEntry('IMEXStarting')].map((view) => leader.pass(view));
    expect([reasons, leader.warnings]).toEqual([['AllNodesReady', 'NodesNotReady', 'NodesNotReady'], []]);
    leader.now += WAIT_GRACE_MS;
    leader.pass(withEntry('IMEXStarting'));
    expect(leader.warnings).toEqual(['NodesNotReady']);
  });

  test.each([
    ["the last domain's daemon to give up its device", '0/3 nodes are available: 1 cannot allocate all claims.', 0],
    ['room on the node', '0/3 nodes are available: 1 Too many pods.', 1],
  ])('whose daemon waits for %s', (_, message, warningsAtOnce) => {
    const leader = new Leader();
    const pods = [pod(0, { ready: false, blocked: { reason: 'DaemonPodUnschedulable', message } })];
    const view = { claims: [claim(0)], hintedNodes: [hinted(0)], pods };
    expect([leader.pass(view), leader.warnings.length]).toEqual(['DaemonPodUnschedulable', warningsAtOnce]);
    leader.now += WAIT_GRACE_MS;
    leader.pass(view);
    expect(leader.warnings).toEqual(['DaemonPodUnschedulable']);
  });

  test('that comes and goes a hundred times leaves room for a Warning', () => {
    const leader = new Leader();
    for (let run = 0; run < 100; run++) {
      for (const view of [
        { claims: [claim(0)] },
        { ...running(0), pods: [pod(0, { ready: false })] },
        running(0),
        {},
      ]) {
        leader.pass(view);
      }
    }
    leader.pass({ ...running(0), cliques: [clique([notReady(0, 'IMEXExited')])] });
    expect(leader.warnings).toEqual(['NodesNotReady']);
  });
});

describe('in a half-formed domain', () => {
  test.each([
    ['a crash loop', notReady(0, 'IMEXExited'), 0],
    ['a start that never ends', notReady(0, 'IMEXStarting'), WAIT_GRACE_MS],
    ["a daemon whose reason NVIDIA's CRD has dropped", notReady(0), WAIT_GRACE_MS],
  ])('%s outranks waiting', (_, report, afterMs) => {
    const leader = new Leader(4);
    const view = { ...running(0), cliques: [clique([report])] };
    expect(leader.pass(view)).toBe(afterMs ? 'WaitingForNodes' : 'NodesNotReady');
    leader.now += afterMs;
    expect([leader.pass(view), leader.warnings]).toEqual(['NodesNotReady', ['NodesNotReady']]);
    const next = leader.successor();
    expect([next.pass(view), next.warnings]).toEqual(['NodesNotReady', []]);
  });

  test.each([
    ['with', running(0).cliques, 'WaitingForNodes', 'NodesNotReady'],
    ['without', [], 'NoNodesJoined', 'DaemonPodMissing'],
  ])('a pod that is stuck terminating %s an entry stays a fault under the next leader', (_, cliques, first, later) => {
    const leader = new Leader(4);
    const view = { ...running(0), cliques, pods: [pod(0, { terminating: true })] };
    expect(leader.pass(view)).toBe(first);
    leader.now += WAIT_GRACE_MS;
    expect([leader.pass(view), leader.successor().pass(view)]).toEqual([later, later]);
  });

  test('a node that was Ready and goes silent is a fault at once', () => {
    const leader = new Leader(4);
    leader.pass(running(0));
    expect(leader.pass({ ...running(0), pods: [pod(0, { ready: false })] })).toBe('NodesNotReady');
    expect(leader.warnings).toEqual(['NodesNotReady']);
  });

  test('a new leader does not take a node on its way for one that has waited too long', () => {
    const leader = new Leader();
    const view = { claims: [claim(0)], nodes: [node(0)] };
    leader.pass(view);
    expect(leader.successor().pass(view)).toBe('NoNodesJoined');
  });
});

describe("the DaemonSet's refusal", () => {
  const refusal = (resourceVersion) => ({ metadata: { resourceVersion }, message: 'violates PodSecurity' });
  const waiting = { claims: [claim(0)], nodes: [node(0)] };

  test('is quoted as soon as it comes, also by the next leader', () => {
    const leader = new Leader(2);
    expect(leader.pass(waiting)).toBe('NoNodesJoined');
    expect(leader.pass(waiting, refusal('1'))).toBe('DaemonPodRefused');
    expect(message(leader)).toContain('node-0: its daemon pod was refused: violates PodSecurity');
    expect(leader.warnings).toEqual(['DaemonPodRefused']);
    expect(leader.successor().pass(waiting, refusal('1'))).toBe('DaemonPodRefused');
  });

  test('of an earlier job is held against a later one only when that has waited too long', () => {
    const leader = new Leader();
    leader.pass({});
    leader.pass({}, refusal('1'));
    leader.now += 60_000;
    expect(leader.pass(waiting, refusal('1'))).toBe('NoNodesJoined');
    leader.now += WAIT_GRACE_MS;
    expect(leader.pass(waiting, refusal('1'))).toBe('DaemonPodRefused');
  });
});

test.each([
  [['node-1'], []],
  [['node-1', 'node-2'], ['PeersDisconnected']],
])("a link to warm node-1 is not the job's: %s", (peers, warnings) => {
  const peerDetails = { count: peers.length, peers: peers.map((node) => ({ node, cause: 'lost' })) };
  const report = entry(0, { peerReason: 'PeersDisconnected', peerMessage: 'not connected', peerDetails });
  const leader = new Leader();
  const cliques = [clique([report, entry(1), entry(2)])];
  leader.pass({ ...running(0, 2), cliques, pods: running(0, 1, 2).pods, hintedNodes: [hinted(1)] });
  expect(leader.warnings).toEqual(warnings);
});

describe('a warm node', () => {
  const warm = { ...running(0), claims: [], nodes: [], hintedNodes: [hinted(0)] };

  test('is not listed, and never counts towards numNodes, even as its hint goes', () => {
    const leader = new Leader(1);
    expect(leader.pass(warm)).toBe('NoNodesJoined');
    expect(leader.status).toMatchObject({ warmNodes: 1, readyNodes: 0, nodes: [] });
    for (const hintedNodes of [[node(0, { hintUID: DOMAIN_UID, domainUID: 'another' })], []]) {
      expect([leader.pass({ ...warm, hintedNodes }), leader.status.warmNodes]).toEqual(['NoNodesJoined', 0]);
      leader.now += 60_000;
    }
    expect(leader.pass({ ...warm, claims: [claim(0)], hintedNodes: [hinted(0, true)] })).toBe('AllNodesReady');
  });

  test.each([
    ['was warm', [warm]],
    ['has a Ready entry and no hint', [{ ...warm, hintedNodes: [] }]],
  ])('is listed for its next pod only after a read of the cliques, if it %s', (_, before) => {
    const leader = Object.assign(new Leader(1), { cliquesReadAt: 0 });
    for (const view of before) leader.pass(view);
    leader.now = 100;
    expect([leader.pass(running(0)), leader.status.nodes]).toEqual(['NoNodesJoined', []]);
    Object.assign(leader, { now: 200, cliquesReadAt: 100 });
    expect(leader.pass(running(0))).toBe('AllNodesReady');
  });

  test('is not listed while its hint is being taken out of use, nor on the cache afterwards, if no pass saw that hint', () => {
    const leader = Object.assign(new Leader(1), { cliquesReadAt: 0 });
    leader.pass({ ...warm, hintedNodes: [hinted(0, true)] });
    const listedAt = (now, stage, cliquesReadAt) => {
      Object.assign(leader, { now, cliquesReadAt, hintWrites: stage && new Map([['node-0', stage]]) });
      leader.pass(running(0));
      return leader.status.nodes.length;
    };
    const listed = [
      listedAt(1, 'sent', 1),
      listedAt(2, 'ended', 1),
      listedAt(3, undefined, 1),
      listedAt(4, undefined, 2),
    ];
    expect(listed).toEqual([0, 0, 0, 1]);
  });

  test('is unlike a node that joins under its hint, which needs no read', () => {
    const leader = Object.assign(new Leader(1), { cliquesReadAt: -Infinity });
    leader.pass({ ...running(0), cliques: [] });
    expect(leader.pass(running(0))).toBe('AllNodesReady');
  });

  test.each([
    ['has no pod', { pods: [], cliques: [] }],
    ['cannot pull', { cliques: [], pods: [pod(0, { blocked: { reason: 'DaemonImagePullFailed', message: '' } })] }],
    ['crashes', { cliques: [clique([notReady(0, 'IMEXExited')])] }],
    ['has a link down', { cliques: [clique([entry(0, { peerReason: 'PeersDisconnected', advice: 'error' })])] }],
  ])('that %s troubles nobody', (_, trouble) => {
    const leader = new Leader();
    for (; leader.now < 100_000; leader.now += 25_000)
      expect(leader.pass({ ...warm, ...trouble })).toBe('NoNodesRequired');
    expect(leader.status.nodes.filter(({ status }) => status !== 'Ready')).toEqual([]);
    expect([leader.warnings, leader.status.conditions.length]).toEqual([[], 1]);
  });
});

test('an error that a ready IMEX has logged is a condition, and no Warning', () => {
  const leader = new Leader();
  expect(leader.pass({ ...running(0), cliques: [clique([entry(0, { advice: 'no\nmemory' })])] })).toBe('AllNodesReady');
  expect(leader.status.conditions[1]).toMatchObject({
    type: 'IMEXErrorsLogged',
    message: 'logged on node-0 (node-0: no memory)',
  });
  expect(leader.warnings).toEqual([]);
});

describe('the wait of a claim', () => {
  test('is measured once, from its allocation, and is 0 on a warm node', () => {
    const leader = new Leader();
    const secondsAt = (now, view) => {
      leader.now = now;
      leader.pass(view);
      return leader.times.secondsToReady;
    };
    expect(secondsAt(0, { claims: [claim(undefined, 'worker-0')] })).toEqual([]);
    expect(secondsAt(5000, { claims: [claim(0)] })).toEqual([]);
    expect(secondsAt(6500, running(0))).toEqual([1.5]);
    expect(secondsAt(7000, running(0))).toEqual([]);
    expect(secondsAt(9000, { ...running(0), claims: [claim(0, 'replacement')] })).toEqual([0]);
    const next = leader.successor();
    next.pass(running(0));
    expect(next.times.secondsToReady).toEqual([]);
  });

  test('makes a pod stuck if its node is not Ready or not labelled, unless it has had its channel', () => {
    const leader = new Leader();
    const view = { ...running(0, 1, 2), nodes: [node(0), node(2)], pods: [pod(0), pod(1), pod(2, { ready: false })] };
    leader.pass(view);
    expect(leader.times).toMatchObject({ stuckPods: 0, recheckAt: WAIT_GRACE_MS });
    leader.now = WAIT_GRACE_MS;
    leader.pass({ ...view, pods: [pod(0, { ready: false }), ...view.pods.slice(1)] });
    expect(leader.times).toMatchObject({ stuckPods: 2, recheckAt: Infinity });
  });
});

test('a deletion gets a Warning only if it stops IMEX under a pod', () => {
  const warning = (changes, claims, protectAll = false) =>
    deletionWarning(domain({ ...DELETED, ...changes }), claims, protectAll)?.message;
  expect(warning({}, [claim(0), claim(1)])).toContain('2 pods used it, and IMEX stops under worker-0, worker-1');
  expect(warning({}, [claim(undefined, 'queued')])).toBeUndefined();
  expect(warning({}, [claim(0)], true)).toBeUndefined();
  expect(warning({ annotations: { 'compute-domains/protect': 'true' } }, [claim(0)])).toBeUndefined();
});

test('pods that are not placed yet hold the teardown of an automatic domain, and of no other', () => {
  const heldBy = (label, claims, unplacedPods) => {
    const hold = teardownHold(
      domain({ ...DELETED, labels: { 'compute-domains/automatic': label } }),
      claims,
      true,
      unplacedPods,
    );
    return hold && describeHold(hold);
  };
  const queued = [claim(undefined, 'a'), claim(undefined, 'b')];
  expect(heldBy('training', queued)).toContain('while 2 pods wait to be placed, because');
  expect(heldBy('training', [claim(0), queued[0]])).toContain('pod worker-0 uses it and 1 pod waits to be placed');
  expect(heldBy('training', queued, ['a', 'b', 'c'])).toContain('while 3 pods wait to be placed');
  expect(heldBy('training', [claim(0)], ['worker-0'])).toContain('while pod worker-0 uses it, because');
  expect([heldBy('training', []), heldBy('original', queued, ['a'])]).toEqual([undefined, undefined]);
});

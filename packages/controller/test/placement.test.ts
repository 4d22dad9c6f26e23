import { parsePlacement, selects } from '@compute-domains/api/placement';
import { requestsOf } from '@compute-domains/api/requests';
import { describe, expect, test } from 'vitest';
import { Fleet } from '../src/placement/fleet.ts';
import { pinnedSpec, unpin } from '../src/placement/pin.ts';
import { planPlacement } from '../src/placement/plan.ts';
import { podProjection } from '../src/placement/pod.ts';
import { podTermsOf, requirementOf } from '../src/placement/pod-terms.ts';
import { rankInGang, rankOf } from '../src/placement/ranks.ts';
import { fixedSize, gangSizeOf } from '../src/placement/size.ts';
import { gang, host, need, pod, racks } from './placement-fixtures.ts';

/** By gang, the rack of each pod that is released, or else why it waits. */
function plan(hosts, gangs, rivals = []) {
  const decisions = planPlacement(new Fleet(hosts), gangs, rivals);
  return Object.fromEntries(
    decisions.map(({ gang, releases, obstacle }) => [
      gang.key,
      obstacle?.message ?? releases.map(({ pin }) => pin?.rack ?? '*').join(''),
    ]),
  );
}

describe('the choice', () => {
  test('is the smallest rack that fits, unless the job has run in another that does', () => {
    const hosts = racks({ a: 4, b: 1, c: 2 });
    expect(plan(hosts, [gang('x', 2)])).toEqual({ x: 'cc' });
    expect(plan(hosts, [gang('x', 2, { formerRacks: { a: 2 } })])).toEqual({ x: 'aa' });
    expect(plan(hosts, [gang('x', 2, { formerRacks: { b: 2 } })])).toEqual({ x: 'cc' });
    expect(plan(hosts, [gang('x', 2, { size: undefined })])).toEqual({ x: 'aa' });
  });

  test.each([
    [{ spec: { unschedulable: true } }, '; out of service there: n (Cordoned)'],
    [{ spec: { taints: [{ key: 'k', effect: 'NoSchedule' }] } }, ''],
    [{ conditions: [{ type: 'NVLinkHealthy', status: 'False' }] }, '; out of service there: n (NVLinkUnhealthy)'],
    [{ conditions: [{ type: 'Ready', status: 'Unknown' }] }, '; out of service there: n (NodeNotReady)'],
    [{ cpus: 7.5 }, ''],
    [{ isHeld: true }, ''],
    [{ isHeld: true, leftBy: 'another' }, ''],
  ])('does not count a node with %j', (fault, cause) => {
    expect(plan([...racks({ a: 1 }), host('n', 'a', fault)], [gang('x', 2)])).toEqual({
      x: `needs 2 nodes; rack a has 1 free${cause}`,
    });
  });

  test('names the rack that lacks only its cordoned nodes, before one with more room', () => {
    const cordoned = ['m', 'n'].map((name) => host(name, 'b', { spec: { unschedulable: true } }));
    expect(plan([...racks({ a: 2, b: 1 }), ...cordoned], [gang('x', 3)])).toEqual({
      x: 'needs 3 nodes; rack b has 1 free; out of service there: m (Cordoned), n (Cordoned)',
    });
  });

  test("counts the nodes that the job's former pods are leaving", () => {
    const leaving = [0, 1].map((n) => host(`b-${n}`, 'b', { isHeld: true, leftBy: 'x', cpus: 8 }));
    expect(plan([...racks({ a: 2 }), ...leaving], [gang('x', 2, { formerRacks: { b: 2 } })])).toEqual({ x: 'bb' });
  });

  test('goes by priority and then age, and a gang that does not fit holds nobody up', () => {
    const gangs = [
      gang('new', 2, { createdAt: '3' }),
      gang('old', 2, { createdAt: '2' }),
      gang('urgent', 2, { createdAt: '4', priority: 1 }),
      gang('huge', 9, { createdAt: '1', priority: 2 }),
    ];
    expect(plan(racks({ a: 2, b: 3 }), gangs)).toEqual({
      huge: 'needs 9 nodes in one rack; the largest has 3',
      urgent: 'aa',
      old: 'bb',
      new: 'needs 2 nodes; rack b has 1 free',
    });
  });

  test('leaves room for a Pending pod of no gang, wherever the scheduler may put it', () => {
    expect(plan(racks({ a: 2, b: 3 }), [gang('x', 2)], [need()])).toEqual({ x: 'bb' });
  });

  test('releases first the pod that only one node suits', () => {
    const hosts = [...racks({ a: 1 }), host('n', 'a', { labels: { disk: 'fast' } })];
    const leader = pod('x', 1, { need: need({ disk: 'fast' }) });
    const [{ releases }] = planPlacement(new Fleet(hosts), [gang('x', 2, { pods: [pod('x', 0), leader] })], []);
    expect(releases).toEqual([{ pod: leader, pin: { kind: 'selector', rack: 'a' } }]);
  });

  test('sends a replacement to the rack of the others, or says that it is full', () => {
    const pods = [pod('x', 0, { state: 'bound', rack: 'b' }), pod('x', 1)];
    expect(plan(racks({ a: 1, b: 3 }), [gang('x', 2, { pods })])).toEqual({ x: 'b' });
    expect(plan(racks({ a: 2 }), [gang('x', 2, { pods })])).toEqual({
      x: 'needs 1 node more in rack b, which has 0 free',
    });
  });

  test('lets a rolling update go on in a rack that has room for only some of the new pods', () => {
    const pods = [0, 1, 2, 3, 4, 5].map((rank) => pod('x', rank, rank < 2 ? { state: 'bound', rack: 'a' } : {}));
    const [{ releases, obstacle }] = planPlacement(new Fleet(racks({ a: 2 })), [gang('x', 4, { pods })], []);
    expect([releases.length, obstacle?.message]).toEqual([2, 'needs 2 nodes more in rack a, which has 0 free']);
  });

  test.each([{ isRequired: false }, { isRequired: true }, { segment: 2 }])(
    'keeps no nodes for pods that never come, given %j',
    (kind) => {
      const others = (isStalled) => {
        const idle = gang('x', 4, { ...kind, isStalled, pods: [pod('x', 0, { state: 'bound', rack: 'a' })] });
        return plan(racks({ a: 4 }), [idle, gang('y', 2)]).y;
      };
      expect([others(false), others(true)]).toEqual(['needs 2 nodes; rack a has 1 free', 'aa']);
    },
  );

  test('with `preferred` takes few racks, and lets the rest go anywhere once the nodes are gone', () => {
    expect(plan(racks({ a: 1, b: 4, c: 2, d: 3 }), [gang('x', 6, { isRequired: false })])).toEqual({ x: 'bbbbcc' });
    expect(plan(racks({ a: 1 }), [gang('x', 2, { isRequired: false })])).toEqual({ x: 'a' });
    expect(plan([], [gang('x', 2, { isRequired: false })])).toEqual({ x: '**' });
  });

  test('with segments is for all of them or none, and names what is wrong', () => {
    const segments = (size, more = {}) => plan(racks({ a: 3, b: 5 }), [gang('x', size, { segment: 2, ...more })]).x;
    expect(segments(6)).toBe('bbbbaa');
    expect(segments(8)).toBe('needs 4 × 2 nodes, each in one rack; even empty, the racks hold 3');
    expect(segments(10)).toBe('needs 10 nodes; the racks have 8 in all');
    expect(plan([...racks({ a: 3 }), host('n', 'a', { isHeld: true })], [gang('x', 4, { segment: 2 })]).x).toBe(
      'needs 2 × 2 nodes, each in one rack; there is room for 1',
    );
    expect(segments(5)).toContain("does not divide the job's 5 pods");
    expect(segments(2, { pods: [pod('x', 0, { rank: undefined })] })).toContain('no ranks');
    expect(segments(2, { size: undefined })).toContain('compute-domains/size');
  });
});

describe('what the scheduler counts', () => {
  const podsWith = (size, need) => Array.from({ length: size }, (_, rank) => pod('x', rank, { need }));
  const inZone = (zone) => [{ matchExpressions: [{ key: 'zone', operator: 'In', values: [zone] }], matchFields: [] }];

  test('a host port that is in use rules a node out', () => {
    const requests = (hostPort) => requestsOf({ containers: [{ ports: [{ hostPort }] }] });
    const hosts = [...racks({ a: 1, b: 3 }), host('n', 'a', { pods: [{ priority: 0, requests: requests(22) }] })];
    const asking = (port) => [gang('x', 2, { pods: podsWith(2, { ...need(), requests: requests(port) }) })];
    expect([plan(hosts, asking(22)).x, plan(hosts, asking(23)).x]).toEqual(['bb', 'aa']);
  });

  test("a pod's own volume decides the rack, and is not asked of the pods that are to come", () => {
    const hosts = [...racks({ a: 3, b: 3 }), host('n', 'b', { labels: { zone: 'n' } })];
    const pods = podsWith(1, { ...need(), id: 'local', volumes: [inZone('n')], common: need() });
    expect(plan(hosts, [gang('x', 3, { pods })])).toEqual({ x: 'b' });
  });

  function sizeOfGroup(leaderSpec, workerSpec) {
    const metadata = {
      labels: { 'compute-domains/group': 'g' },
      annotations: { 'compute-domains/same-rack': 'required' },
    };
    const [leaderTemplate, workerTemplate] = [leaderSpec, workerSpec].map((spec) => ({ metadata, spec }));
    const spec = { leaderWorkerTemplate: { size: 3, leaderTemplate, workerTemplate } };
    return gangSizeOf({ apiVersion: 'leaderworkerset.x-k8s.io/v1', kind: 'LeaderWorkerSet' }, { spec }, 'g', '');
  }

  test('the workers that are to come are asked for more than their leader, if they need it', () => {
    const size = sizeOfGroup({}, { nodeSelector: { disk: 'fast' } });
    const fast = [0, 1, 2, 3].map((n) => host(`b-${n}`, 'b', { labels: { disk: 'fast' } }));
    expect(plan([...racks({ a: 3 }), ...fast], [gang('x', 3, { size, pods: podsWith(1, need()) })])).toEqual({
      x: 'b',
    });
  });

  test("a leader's selector is not asked of the workers that are to come", () => {
    const size = sizeOfGroup({ nodeSelector: { role: 'head' } }, {});
    const heads = ['a', 'b'].map((rack) => host(rack, rack, { labels: { role: 'head' } }));
    const pods = podsWith(1, need({ role: 'head' }));
    expect(plan([...racks({ a: 1, b: 2 }), ...heads], [gang('x', 3, { size, pods })])).toEqual({ x: 'b' });
  });

  test('pods of a lower priority are room, but only when no rack fits without their eviction', () => {
    const filled = [0, 1].map((n) => host(`a-${n}`, 'a', { cpus: 8 }));
    const asking = (evictsBelow) => [gang('x', 2, { pods: podsWith(2, { ...need(), evictsBelow }) })];
    expect(plan(filled, asking(1))).toEqual({ x: 'aa' });
    expect(plan(filled, asking(0)).x).toContain('no rack has a free node');
    expect(plan([...filled, ...racks({ b: 5 })], asking(1))).toEqual({ x: 'bb' });
  });
});

describe('a scout', () => {
  const decide = (sizes, pods, more = {}, others = []) =>
    planPlacement(new Fleet(racks(sizes)), [gang('x', 2, { sendsScouts: true, pods, ...more }), ...others], []);
  const released = ([{ releases }]) => releases.map(({ pod, pin }) => `${pod.metadata.name} ${pin.kind} ${pin.rack}`);
  const scouting = [pod('x', 0, { state: 'scouting', rack: 'a' }), pod('x', 1)];
  const refusedIn = (...names) => ({ refusals: new Map(names.map((name) => [name, 'no'])), formerRacks: { a: 2 } });
  const rackOf = ([{ scouts }]) => scouts[0].rack;

  test('goes alone, and the rest follow to the rack in which it is bound', () => {
    expect(released(decide({ a: 2, b: 3 }, [pod('x', 0), pod('x', 1)]))).toEqual(['x-0 scout a']);
    expect(released(decide({ a: 2, b: 3 }, scouting))).toEqual([]);
    const pods = [pod('x', 0, { state: 'bound', rack: 'b' }), pod('x', 1)];
    expect(released(decide({ a: 2, b: 2 }, pods, { formerRacks: { a: 2 } }))).toEqual(['x-1 selector b']);
  });

  test('is not a pod whose affinity needs another of the gang', () => {
    expect(released(decide({ a: 2 }, [pod('x', 0, { awaitsMate: true }), pod('x', 1)]))).toEqual(['x-1 scout a']);
  });

  test('keeps its rack until that has lost a node or has refused it', () => {
    expect(rackOf(decide({ a: 3, b: 2 }, scouting))).toBe('a');
    expect(rackOf(decide({ a: 1, b: 2 }, scouting))).toBe('b');
    expect(rackOf(decide({ a: 1, b: 1 }, scouting))).toBeUndefined();
    expect(rackOf(decide({ a: 2, b: 3 }, scouting, refusedIn('a')))).toBe('b');
  });

  test('that all racks have refused tries them in turn, and gives way to any other gang', () => {
    const again = decide({ a: 2, b: 3 }, scouting, refusedIn('b', 'a'));
    expect([rackOf(again), again[0].obstacle.message]).toEqual([
      'b',
      expect.stringContaining('has refused its first pod'),
    ]);
    const passed = decide({ a: 2 }, scouting, refusedIn('a'), [gang('y', 2, { priority: -1 })]);
    expect([rackOf(passed), passed[1].racks]).toEqual([undefined, { a: 2 }]);
  });

  const pool = { matchExpressions: [{ key: 'pool', operator: 'Exists' }] };
  test.each([[[]], [[pool, {}, pool, {}]]])(
    'with the terms %j heeds its label, and still those terms',
    (nodeSelectorTerms) => {
      const own = parsePlacement({
        affinity: { nodeAffinity: { requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms } } },
      });
      const pin = { kind: 'scout', rack: 'a' };
      const pinned = parsePlacement(pinnedSpec(pin, 'u', { terms: own.terms, preferences: [] }));
      const takes = (rack, value, more = { pool: '' }) =>
        selects(pinned, {
          name: 'n',
          labels: { 'nvidia.com/gpu.clique': rack, ...(value && { 'compute-domains/pod-u': value }), ...more },
        });
      expect([takes('a'), takes('b'), takes('a', 'barred'), takes('b', 'welcome')]).toEqual([true, false, false, true]);
      expect([takes('a', undefined, {}), takes('b', 'welcome', {})]).toEqual(
        Array(2).fill(nodeSelectorTerms.length === 0),
      );
      expect(unpin(pinned, [], 'u')).toEqual({ placement: own, pin });
    },
  );

  test.each([
    [{}, {}, true],
    [{}, { schedulerName: 'yunikorn' }, false],
    [{ 'scheduling.x-k8s.io/pod-group': 'g' }, {}, false],
    [{}, { workloadRef: { name: 'w' } }, false],
  ])('is sent only where pods are bound one by one: %j %j', (labels, more, expected) => {
    const { member } = podProjection()({
      metadata: {
        name: 'p',
        uid: 'p',
        resourceVersion: '1',
        labels,
        annotations: { 'compute-domains/same-rack': 'required' },
      },
      spec: { resourceClaims: [{ name: 'compute-domains-channel', resourceClaimTemplateName: 'd' }], ...more },
    });
    expect(member.canScout).toBe(expected);
  });
});

describe('a pod that prefers a rack', () => {
  test('is ruled out of no node, and keeps its own preferences', () => {
    const pin = { kind: 'preference', rack: 'a' };
    const spec = pinnedSpec(pin, 'u', { terms: [], preferences: ['own'] });
    const preferences = spec.affinity.nodeAffinity.preferredDuringSchedulingIgnoredDuringExecution;
    expect([parsePlacement(spec), preferences[0]]).toEqual([parsePlacement({}), 'own']);
    expect(unpin(parsePlacement(spec), preferences, 'u').pin).toEqual(pin);
  });

  test("waits for the job's former pod to leave its node", () => {
    const hosts = [...racks({ a: 2, b: 1 }), host('n', 'b', { isHeld: true, leftBy: 'x' })];
    const restarted = gang('x', 2, { isRequired: false, size: fixedSize(2), formerRacks: { b: 2 } });
    const [{ releases }] = planPlacement(new Fleet(hosts), [restarted], []);
    expect(releases.map(({ pin }) => pin)).toEqual([{ kind: 'preference', rack: 'b' }]);
  });
});

describe('what is read from pods and workloads', () => {
  const template = {
    metadata: { labels: { 'compute-domains/group': 'g' }, annotations: { 'compute-domains/same-rack': 'required' } },
  };
  const replicatedJob = (name, replicas, parallelism, more = {}, pods = template) => ({
    name,
    replicas,
    template: { spec: { parallelism, template: pods } },
    ...more,
  });
  const sizeOfJobSet = (...replicatedJobs) =>
    gangSizeOf({ apiVersion: 'jobset.x-k8s.io/v1alpha2', kind: 'JobSet' }, { spec: { replicatedJobs } }, 'g', '');

  test('a size counts the pods that ask for a rack and run at once', () => {
    const after = (status) => ({ dependsOn: [{ name: 'a', status }] });
    expect(sizeOfJobSet(replicatedJob('driver', 1, 1, {}, {}), replicatedJob('a', 2, 3)).now).toBe(6);
    expect(sizeOfJobSet(replicatedJob('a', 1, 3), replicatedJob('b', 1, 4, after('Ready'))).now).toBe(7);
    expect(sizeOfJobSet(replicatedJob('a', 1, 3), replicatedJob('b', 1, 4, after('Complete'))).now).toBe(4);
    expect(sizeOfJobSet(replicatedJob('driver', 1, 1, {}, {}))).toBeUndefined();
  });

  test("a Ray replica's size is its number of hosts", () => {
    const spec = { workerGroupSpecs: [{ groupName: 'big', replicas: 5, numOfHosts: 4 }] };
    expect(gangSizeOf({ apiVersion: 'ray.io/v1', kind: 'RayCluster' }, { spec }, 'g', 'big/3').now).toBe(4);
  });

  test("a JobSet's ranks run through its Jobs", () => {
    const { podSets } = sizeOfJobSet(replicatedJob('a', 1, 2), replicatedJob('b', 2, 3));
    const labels = {
      'jobset.sigs.k8s.io/replicatedjob-name': 'b',
      'jobset.sigs.k8s.io/replicatedjob-replicas': '2',
      'jobset.sigs.k8s.io/job-index': '1',
      'batch.kubernetes.io/job-completion-index': '1',
    };
    expect(rankInGang(rankOf({ labels }), podSets)).toBe(6);
  });

  test('requests are summed as the scheduler does', () => {
    const asking = (requests, more = {}) => ({ resources: { requests, limits: { cpu: '9' } }, ...more });
    const spec = {
      initContainers: [asking({ cpu: '100m' }, { restartPolicy: 'Always' }), asking({ cpu: '2', memory: '1e3' })],
      containers: [asking({ cpu: '1.1', memory: '1Ki' }), asking({ cpu: '0', memory: '2k' })],
      overhead: { cpu: '10m' },
    };
    expect(requestsOf(spec)).toEqual({ cpu: 2110, memory: 3_024_000, pods: 1000 });
  });

  test("an affinity follows the pods that it selects, and is open while those are the gang's own", () => {
    const labelSelector = {
      matchLabels: { a: 'b' },
      matchExpressions: [{ key: 'c', operator: 'NotIn', values: ['d', 'e'] }],
    };
    const podAffinity = { requiredDuringSchedulingIgnoredDuringExecution: [{ topologyKey: 'zone', labelSelector }] };
    const [term] = podTermsOf({ affinity: { podAffinity } }, 'team');
    expect(term).toMatchObject({ labelSelector: 'a=b,c notin (d,e)', namespaces: ['team'] });
    const placed = [{ nodeLabels: { zone: 'z' }, isOfGang: false }];
    expect(requirementOf(term, placed)).toEqual({ key: 'zone', operator: 'In', values: ['z'] });
    expect(requirementOf({ ...term, isAnti: true }, placed).operator).toBe('NotIn');
    expect(requirementOf(term, [{ nodeLabels: undefined, isOfGang: true }]).operator).toBe('Exists');
  });
});

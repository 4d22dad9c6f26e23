import { requestsOf } from '@compute-domains/api/requests';
import { describe, expect, test } from 'vitest';
import { Fleet } from '../src/placement/fleet.ts';
import { planPlacement } from '../src/placement/plan.ts';
import { podTermsOf, requirementOf } from '../src/placement/pod-terms.ts';
import { rankInGang, rankOf } from '../src/placement/ranks.ts';
import { gangSizeOf } from '../src/placement/size.ts';
import { gang, host, need, pod, racks } from './placement-fixtures.ts';

/** By gang, the rack of each pod that is released, or else why it waits. */
function plan(hosts, gangs, rivals = []) {
  const decisions = planPlacement(new Fleet(hosts), gangs, rivals);
  return Object.fromEntries(
    decisions.map(({ gang, releases, obstacle }) => [
      gang.key,
      obstacle?.message ?? releases.map(({ rack }) => rack ?? '*').join(''),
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
    { spec: { unschedulable: true } },
    { spec: { taints: [{ key: 'k', effect: 'NoSchedule' }] } },
    { conditions: [{ type: 'NVLinkHealthy', status: 'False' }] },
    { conditions: [{ type: 'Ready', status: 'Unknown' }] },
    { cpus: 7.5 },
    { isHeld: true },
    { isHeld: true, leftBy: 'another' },
  ])('does not count a node with %j', (fault) => {
    expect(plan([...racks({ a: 1 }), host('n', 'a', fault)], [gang('x', 2)])).toEqual({
      x: 'needs 2 nodes; rack a has 1 free',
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
    expect(releases).toEqual([{ pod: leader, rack: 'a' }]);
  });

  test('sends a replacement to the rack of the others, or says that it is full', () => {
    const pods = [pod('x', 0, { state: 'bound', rack: 'b' }), pod('x', 1)];
    expect(plan(racks({ a: 1, b: 3 }), [gang('x', 2, { pods })])).toEqual({ x: 'b' });
    expect(plan(racks({ a: 2 }), [gang('x', 2, { pods })])).toEqual({
      x: 'needs 1 node more in rack b, which has 0 free',
    });
  });

  test('with `preferred` takes few racks, and lets the rest go anywhere once the nodes are gone', () => {
    expect(plan(racks({ a: 1, b: 4, c: 2, d: 3 }), [gang('x', 6, { isRequired: false })])).toEqual({ x: 'bbbbcc' });
    expect(plan(racks({ a: 1 }), [gang('x', 2, { isRequired: false })])).toEqual({ x: 'a' });
    expect(plan([], [gang('x', 2, { isRequired: false })])).toEqual({ x: '**' });
  });

  test('with segments is for all of them or none, and names what is wrong', () => {
    const segments = (size, more = {}) => plan(racks({ a: 3, b: 5 }), [gang('x', size, { segment: 2, ...more })]).x;
    expect(segments(6)).toBe('bbbbaa');
    expect(segments(8)).toBe('needs 4 × 2 nodes, each in one rack; there is room for 3');
    expect(segments(5)).toContain("does not divide the job's 5 pods");
    expect(segments(2, { pods: [pod('x', 0, { rank: undefined })] })).toContain('no ranks');
    expect(segments(2, { size: undefined })).toContain('compute-domains/size');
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
    expect(requestsOf(spec)).toEqual({ cpu: 2110, memory: 3_024_000 });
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

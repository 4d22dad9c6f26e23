import { domainOfTemplate } from '@compute-domains/api/children';
import { parseDomain } from '@compute-domains/api/domain';
import { FINALIZER, HOLDER_DOMAIN, PROTECT_ANNOTATION, RESIDENT_LABEL } from '@compute-domains/api/names';
import { describe, expect, test } from 'vitest';
import { clique, entry, pod, resident } from '../../api/test/fixtures.ts';
import { childKinds } from '../src/children/kinds.ts';
import { planRelabel } from '../src/children/relabel.ts';
import { planSetUp } from '../src/children/set-up.ts';
import { create } from '../src/children/steps.ts';
import { planTeardown } from '../src/children/teardown.ts';
import { claimOn } from './claims.ts';
import { adopted, DELETED, daemonSet, domain, HOST_MANAGED, settings, template, view } from './fixtures.ts';

const claimApiVersion = 'resource.k8s.io/v1';
const NODE = { metadata: { name: 'node-1', uid: 'node', resourceVersion: '1' } };
const OFF = { PROTECT_DOMAINS: 'false' };
const NO_CHILDREN = { daemonSets: [], templates: [] };
const summary = (steps) =>
  steps.map(({ action, subject }) => `${action} ${subject.resource.kind} ${subject.namespace ?? ''}`.trim());

function setUp(changes, env) {
  const kinds = childKinds({ settings: settings(env), claimApiVersion });
  return planSetUp(view(changes), kinds, settings(env).protectDomains);
}

describe('set-up', () => {
  test('adds the finalizer before any child, guarded against other finalizers and against a deletion', () => {
    const { steps } = setUp({ ...NO_CHILDREN, domain: domain({ finalizers: ['other'] }) });
    expect(steps.map(({ write }) => write.body)).toEqual([
      [
        { op: 'test', path: '/metadata/uid', value: 'domain-uid' },
        { op: 'test', path: '/metadata/finalizers', value: ['other'] },
        { op: 'test', path: '/metadata/deletionTimestamp', value: null },
        { op: 'add', path: '/metadata/finalizers', value: ['other', FINALIZER] },
      ],
    ]);
  });

  test("creates the workload's template, and then nothing", () => {
    expect(summary(setUp(NO_CHILDREN).steps)).toEqual(['create ResourceClaimTemplate team']);
    expect(setUp({})).toEqual({ steps: [], missing: [] });
  });

  describe('gives the holder', () => {
    const holder = (finalizers) => domain({ name: HOLDER_DOMAIN, labels: { [RESIDENT_LABEL]: 'true' }, finalizers });

    test('no finalizer and no child', () => {
      expect(setUp({ ...NO_CHILDREN, domain: holder([]) })).toEqual({ steps: [], missing: [] });
    });

    test.each([
      [{ daemonSets: [daemonSet()] }, 'delete DaemonSet driver'],
      [{ templates: [template('Daemon', DELETED)] }, 'release ResourceClaimTemplate driver'],
      [{}, 'release ComputeDomain team'],
    ])("none of what NVIDIA's controller gave it during a rollback: stage %#", (left, step) => {
      expect(summary(setUp({ ...NO_CHILDREN, ...left, domain: holder([FINALIZER]) }).steps)).toEqual([step]);
    });
  });

  test('lets a child that was deleted by hand go before it makes it again', () => {
    const { steps, missing } = setUp({ templates: [template('Workload', DELETED)] });
    expect([summary(steps), missing.length]).toEqual([['release ResourceClaimTemplate team'], 1]);
  });

  test('gives an adopted workload template its origin', () => {
    const { steps } = setUp({ templates: [template('Workload', { annotations: {} })] });
    expect(steps.map(({ write }) => write.body.metadata)).toEqual([
      { resourceVersion: '3', annotations: { 'compute-domains/origin': 'domain-uid/team/channel' } },
    ]);
  });

  test('adopts children with generated names, and those in an additional namespace', () => {
    const generated = { ...daemonSet({ name: 'ds-x7k2p' }), claimTemplateName: 'claim-b4n9q', hasPods: true };
    const templates = [template('Workload'), template('Daemon', { name: 'claim-b4n9q' })];
    expect(setUp(adopted({ daemonSets: [generated], templates })).steps).toEqual([]);
    const elsewhere = { daemonSets: [daemonSet({ namespace: 'old' })], templates: [template('Workload')] };
    expect(setUp(adopted(elsewhere)).steps).toEqual([]);
  });

  test('never changes an adopted DaemonSet, but restores its claim template', () => {
    expect(setUp(adopted(), { IMAGE_NAME: 'newer' }).steps).toEqual([]);
    expect(summary(setUp(adopted({ templates: [template('Workload')] })).steps)).toEqual([
      'create ResourceClaimTemplate driver',
    ]);
  });

  describe("once the residents no longer give way to a domain's DaemonSet", () => {
    const retire = (changes) => setUp(adopted({ isAdopted: false, ...changes })).steps;

    test('releases it, deletes the version of it that was read, and then its claim template', () => {
      const { uid } = daemonSet().metadata;
      expect(summary(retire())).toEqual(['release DaemonSet driver']);
      const released = retire({ daemonSets: [daemonSet({ finalizers: [] })] });
      expect(released.map(({ write }) => write.body)).toEqual([{ preconditions: { uid, resourceVersion: '3' } }]);
      expect(summary(retire({ daemonSets: [] }))).toEqual(['delete ResourceClaimTemplate driver']);
    });

    test('deletes the waiting pods of the DaemonSet right after it, and no other pod', () => {
      const released = daemonSet({ finalizers: [] });
      const own = pod(1, { daemonSetUID: released.metadata.uid }, 'x');
      const pods = [resident(1), own, pod(2, { daemonSetUID: 'another' }, 'y')];
      const [{ followUps }] = retire({ daemonSets: [released], nodes: [NODE], pods });
      expect(followUps.map(({ write }) => [write.verb, write.body])).toEqual([
        ['delete', { preconditions: { uid: own.metadata.uid } }],
      ]);
      expect(retire({ nodes: [NODE], pods })[0].followUps).toBeUndefined();
    });

    test.each([
      ['counts a ready pod', { daemonSets: [{ ...daemonSet(), hasReadyPods: true }] }, []],
      ['runs no daemon', { daemonSets: [{ ...daemonSet(), runsDaemon: false }] }, ['delete DaemonSet driver']],
      ['has a pod with a device', { pods: [pod(1, { scheduled: true, ready: false })] }, []],
      [
        'has only a pod that waits for a resident',
        { nodes: [NODE], pods: [resident(1), pod(1, {}, 'x')] },
        ['release DaemonSet driver'],
      ],
      ['has a pod that may yet get a free device', { nodes: [NODE], pods: [pod(1, {}, 'x')] }, []],
      [
        'has a pod that waits for a resident that may yet replace itself',
        { nodes: [NODE], pods: [pod(1, {}, 'x')], residentOn: () => ({ ...resident(1), domainUID: undefined }) },
        [],
      ],
      [
        'has a pod that waits for a resident on a dead node',
        { nodes: [NODE], residentOn: () => ({ ...resident(1), domainUID: undefined, ready: false }) },
        ['release DaemonSet driver'],
      ],
      [
        'has a pod that waits for a resident that is ending',
        { nodes: [NODE], pods: [{ ...resident(1), terminating: true }, pod(1, {}, 'x')] },
        [],
      ],
    ])('and it %s', (_, changes, steps) => expect(summary(retire(changes))).toEqual(steps));
  });

  test('makes, changes and releases nothing for an unsupported domain', () => {
    const { metadata, spec } = domain({ finalizers: [] });
    const unsupported = parseDomain({ metadata, spec: { ...spec, channels: [] } });
    const changes = {
      domain: unsupported,
      daemonSets: [daemonSet(DELETED), daemonSet({ name: 'other' })],
      templates: [],
    };
    expect(setUp(changes, { IMAGE_NAME: 'newer' })).toEqual({ steps: [], missing: [] });
  });

  test.each([
    ['the annotation', { annotations: { [PROTECT_ANNOTATION]: 'true' } }, OFF, true],
    ['a misspelt annotation', { annotations: { [PROTECT_ANNOTATION]: 'yes' } }, OFF, true],
    ["another operator's finalizer", { finalizers: [FINALIZER, 'grove.io/x'] }, OFF, true],
    ['the default', {}, {}, true],
    ['the flag turned off', {}, OFF, false],
    ["the garbage collector's finalizer", { finalizers: [FINALIZER, 'foregroundDeletion'] }, OFF, false],
    ['a finished teardown', { finalizers: ['grove.io/x'] }, {}, false],
    [
      'an annotation that says no',
      { annotations: { [PROTECT_ANNOTATION]: 'false' }, finalizers: [FINALIZER, 'grove.io/x'] },
      {},
      false,
    ],
  ])('restores the children of a deleted domain with a pod, or not, given %s', (_, metadata, env, isHeld) => {
    const stepsWith = (claim) =>
      summary(setUp({ domain: domain({ ...DELETED, ...metadata }), templates: [], claims: [claim] }, env).steps);
    expect(stepsWith(claimOn('node-1'))).toEqual(isHeld ? ['create ResourceClaimTemplate team'] : []);
    expect(stepsWith({ ...claimOn(undefined), pods: [] })).toEqual([]);
    expect(stepsWith({ ...claimOn('node-1'), pods: [] })).toEqual([]);
  });

  test('for hosts that run IMEX makes only the workload template, as Single', () => {
    const { steps } = setUp(NO_CHILDREN, HOST_MANAGED);
    expect(summary(steps)).toEqual(['create ResourceClaimTemplate team']);
    expect(steps[0].write.body.spec.spec.devices.config[0].opaque.parameters.allocationMode).toBe('Single');
  });

  test("does not take a user's template for a child because of its label", () => {
    const { metadata } = template('Workload');
    const labels = { 'resource.nvidia.com/computeDomain': 'domain-uid' };
    expect([{ metadata }, { metadata: { labels } }].map(domainOfTemplate)).toEqual(['domain-uid', undefined]);
  });
});

describe('teardown', () => {
  const tearDown = (changes) => planTeardown(view({ ...NO_CHILDREN, domain: domain(DELETED), ...changes }));
  const cliques = [clique([entry(1)])];

  test.each([
    [{ daemonSets: [daemonSet()], nodes: [NODE], cliques }, 'delete DaemonSet driver'],
    [
      { daemonSets: [daemonSet(DELETED)], nodes: [NODE], cliques },
      'remove resource.nvidia.com/computeDomain from Node',
    ],
    [{ daemonSets: [daemonSet(DELETED)], cliques }, 'release DaemonSet driver'],
    [{ cliques, pods: [pod(1, { terminating: true })] }, 'delete ComputeDomainClique driver'],
    [{ pods: [pod(1, { terminating: true })] }, 'release ComputeDomain team'],
  ])('follows from what is left: stage %#', (left, step) => expect(summary(tearDown(left))).toEqual([step]));

  test('holds the domain while someone else holds a child', () => {
    expect(tearDown({ templates: [template('Workload', { ...DELETED, finalizers: ['other'] })] })).toEqual([]);
  });

  test("does not fight the plugin over a waiting pod's node while another finalizer keeps the domain", () => {
    const lingering = domain({ ...DELETED, finalizers: ['other'] });
    const waiting = { nodes: [NODE], claims: [claimOn('node-1')] };
    const unlabel = ['remove resource.nvidia.com/computeDomain from Node'];
    expect(tearDown({ ...waiting, domain: lingering })).toEqual([]);
    expect(summary(tearDown({ ...waiting, domain: lingering, claims: [claimOn('node-2')] }))).toEqual(unlabel);
    expect(summary(tearDown(waiting))).toEqual(unlabel);
    expect(summary(tearDown({ nodes: [NODE], domain: undefined }))).toEqual(unlabel);
  });

  test('leaves a clique that a running daemon would create again', () => {
    expect(tearDown({ domain: undefined, cliques, pods: [pod(1)] })).toEqual([]);
  });

  test('never deletes a resident daemon, and does not wait for one on a dead node', () => {
    const left = (changes) => summary(tearDown({ domain: undefined, cliques, pods: [resident(1, changes)] }));
    expect([left({ ownerless: true }), left({ ready: false })]).toEqual([[], ['delete ComputeDomainClique driver']]);
  });

  test("deletes by UID, removes only this domain's label, and leaves other finalizers", () => {
    expect(tearDown({ cliques })[0].write.body).toEqual({ preconditions: { uid: 'clique-uid' } });
    const path = '/metadata/labels/resource.nvidia.com~1computeDomain';
    expect(tearDown({ nodes: [NODE] })[0].write.body).toEqual([
      { op: 'test', path, value: 'domain-uid' },
      { op: 'remove', path },
    ]);
    const [{ write }] = tearDown({ domain: domain({ ...DELETED, finalizers: [FINALIZER, 'other'] }) });
    expect(write.body.at(-1).value).toEqual(['other']);
  });
});

test('a child of any kind gets its labels back, if it has our finalizer and its content names the domain', () => {
  const step = create({ resource: { kind: 'ConfigMap' }, name: 'a' }, { metadata: { labels: { a: 'b' } } });
  const metadata = { name: 'a', uid: 'uid', resourceVersion: '1', finalizers: [FINALIZER] };
  const labelsFor = (domainID) =>
    planRelabel(step, { metadata, data: { domainID } }, 'domain-uid')?.write.body.metadata.labels;
  expect([labelsFor('domain-uid'), labelsFor('another')]).toEqual([{ a: 'b' }, undefined]);
});

import { domainOfTemplate } from '@compute-domains/api/children';
import { FINALIZER } from '@compute-domains/api/names';
import { describe, expect, test } from 'vitest';
import { clique, entry, pod } from '../../api/test/fixtures.ts';
import { childKinds } from '../src/children/kinds.ts';
import { planRelabel } from '../src/children/relabel.ts';
import { planSetUp } from '../src/children/set-up.ts';
import { create } from '../src/children/steps.ts';
import { planTeardown } from '../src/children/teardown.ts';
import { DELETED, daemonSet, domain, HOST_MANAGED, settings, template, view } from './fixtures.ts';

const claimApiVersion = 'resource.k8s.io/v1';
const NODE = { metadata: { name: 'node-1', uid: 'node', resourceVersion: '1' } };
const NO_CHILDREN = { daemonSets: [], templates: [] };
const summary = (steps) =>
  steps.map(({ action, subject }) => `${action} ${subject.resource.kind} ${subject.namespace ?? ''}`.trim());

function setUp(changes, env) {
  return planSetUp(view(changes), childKinds({ settings: settings(env), claimApiVersion }));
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

  test('creates the three children, and then nothing', () => {
    expect(summary(setUp(NO_CHILDREN).steps)).toEqual([
      'create ResourceClaimTemplate team',
      'create ResourceClaimTemplate driver',
      'create DaemonSet driver',
    ]);
    expect(setUp({})).toEqual({ steps: [], missing: [], outdated: [] });
  });

  test('lets a child that was deleted by hand go before it makes it again', () => {
    const { steps, missing } = setUp({ daemonSets: [daemonSet(DELETED)] });
    expect([summary(steps), missing.length]).toEqual([['release DaemonSet driver'], 1]);
  });

  test('adopts children with generated names, and those in an additional namespace', () => {
    const generated = { ...daemonSet({ name: 'ds-x7k2p' }), claimTemplateName: 'claim-b4n9q', hasPods: true };
    const templates = [template('Workload'), template('Daemon', { name: 'claim-b4n9q' })];
    expect(setUp({ daemonSets: [generated], templates }).steps).toEqual([]);
    expect(setUp({ daemonSets: [daemonSet({ namespace: 'old' })], templates: [template('Workload')] }).steps).toEqual(
      [],
    );
  });

  test.each([
    ['counts pods', { daemonSets: [{ ...daemonSet(), hasPods: true }] }],
    ['has a pod in the cache', { pods: [pod(1)] }],
    ['has a labelled node', { nodes: [NODE] }],
  ])('never updates a DaemonSet that %s', (_, changes) => {
    const { steps, outdated } = setUp(changes, { IMAGE_NAME: 'newer' });
    expect([steps, outdated.length]).toEqual([[], 1]);
  });

  test('updates an idle DaemonSet from the version that it read, and stops it from rolling', () => {
    const [{ write }] = setUp({}, { IMAGE_NAME: 'newer' }).steps;
    expect(write.body).toContainEqual({ op: 'test', path: '/metadata/resourceVersion', value: '3' });
    expect(write.body).toContainEqual({ op: 'add', path: '/spec/updateStrategy', value: { type: 'OnDelete' } });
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
    [{ daemonSets: [daemonSet(DELETED)], nodes: [NODE], cliques }, 'unlabel Node'],
    [{ daemonSets: [daemonSet(DELETED)], cliques }, 'release DaemonSet driver'],
    [{ cliques, pods: [pod(1, { terminating: true })] }, 'delete ComputeDomainClique driver'],
    [{ pods: [pod(1, { terminating: true })] }, 'release ComputeDomain team'],
  ])('follows from what is left: stage %#', (left, step) => expect(summary(tearDown(left))).toEqual([step]));

  test('holds the domain while someone else holds a child', () => {
    expect(tearDown({ templates: [template('Workload', { ...DELETED, finalizers: ['other'] })] })).toEqual([]);
  });

  test('leaves a clique that a running daemon would create again', () => {
    expect(tearDown({ domain: undefined, cliques, pods: [pod(1)] })).toEqual([]);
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

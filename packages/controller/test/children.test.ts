import { domainOfTemplate } from '@compute-domains/api/children';
import { parseDaemonSet } from '@compute-domains/api/daemon-set';
import { parseDomain } from '@compute-domains/api/domain';
import { FINALIZER, PROTECT_ANNOTATION } from '@compute-domains/api/names';
import { describe, expect, test } from 'vitest';
import { clique, entry, pod } from '../../api/test/fixtures.ts';
import { childKinds } from '../src/children/kinds.ts';
import { daemonSet as manifest, podTemplate } from '../src/children/manifests/daemon-set.ts';
import { planRelabel } from '../src/children/relabel.ts';
import { planSetUp } from '../src/children/set-up.ts';
import { create } from '../src/children/steps.ts';
import { planTeardown } from '../src/children/teardown.ts';
import { claimOn } from './claims.ts';
import { DELETED, daemonSet, domain, HOST_MANAGED, settings, template, view } from './fixtures.ts';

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

/** The DaemonSet that a controller with these settings makes, as the cache holds it. */
function madeWith(
  env,
  status = {},
  template = podTemplate('domain-uid', daemonSet().claimTemplateName, settings(env)),
) {
  const made = manifest('domain-uid', template);
  const metadata = { ...daemonSet().metadata, annotations: made.metadata.annotations, generation: 2 };
  return parseDaemonSet({ ...made, metadata, status });
}

const templateIn = ({ write }) => write.body.find(({ path }) => path === '/spec/template').value;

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

  test('gives an adopted workload template its origin', () => {
    const { steps } = setUp({ templates: [template('Daemon'), template('Workload', { annotations: {} })] });
    expect(steps.map(({ write }) => write.body.metadata)).toEqual([
      { resourceVersion: '3', annotations: { 'compute-domains/origin': 'domain-uid/team/channel' } },
    ]);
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
    ['counts pods', { hasPods: true }],
    ['has a pod in the cache', { pods: [pod(1)] }],
    ['has a labelled node', { nodes: [NODE] }],
    ['has a hinted node', { hintedNodes: [NODE] }],
    ['has a claimed node', { claims: [claimOn('node-1')] }],
  ])("never updates a DaemonSet of NVIDIA's that %s", (_, { hasPods = false, ...changes }) => {
    const adopted = { ...daemonSet({ annotations: {} }), peerSettings: undefined, hasPods };
    const { steps, outdated } = setUp({ ...changes, daemonSets: [adopted] }, { IMAGE_NAME: 'newer' });
    expect([steps, outdated.length]).toEqual([[], 1]);
  });

  test('gives later nodes the new image and the old peer settings, and the new ones once it is empty', () => {
    const before = { MAX_NODES_PER_IMEX_DOMAIN: '72', DNS_NAME_FORMAT: 'plain', IMEX_CONFIG_OVERRIDES: 'A=$(B)' };
    const after = { IMAGE_NAME: 'newer', IMEX_CONFIG_OVERRIDES: 'C=D', LOGGING_FORMAT: 'json' };
    const busy = { observedGeneration: 2, currentNumberScheduled: 1, updatedNumberScheduled: 1 };
    const wanted = (env) => podTemplate('domain-uid', daemonSet().claimTemplateName, settings(env));

    const [step] = setUp({ daemonSets: [madeWith(before, busy)] }, after).steps;

    expect(templateIn(step)).toEqual(wanted({ ...after, ...before }));
    expect(step.write.body).toContainEqual({ op: 'add', path: '/spec/updateStrategy', value: { type: 'OnDelete' } });
    const settled = setUp({ daemonSets: [madeWith({}, busy, templateIn(step))] }, after);
    expect([settled.steps, settled.outdated.length]).toEqual([[], 1]);
    expect(setUp({ daemonSets: [madeWith({}, {}, templateIn(step))] }, after).steps.map(templateIn)).toEqual([
      wanted(after),
    ]);
  });

  test.each([
    [{ observedGeneration: 2, updatedNumberScheduled: 3 }, 0],
    [{ observedGeneration: 2, updatedNumberScheduled: 2 }, 1],
    [{ observedGeneration: 1, updatedNumberScheduled: 3 }, 1],
  ])('reports a current DaemonSet for as long as an older pod runs: %j', (status, count) => {
    const { steps, outdated } = setUp({ daemonSets: [madeWith({}, { ...status, currentNumberScheduled: 3 })] });
    expect([steps, outdated.length]).toEqual([[], count]);
  });

  test('makes, changes and releases nothing for an unsupported domain', () => {
    const { metadata, spec } = domain({ finalizers: [] });
    const unsupported = parseDomain({ metadata, spec: { ...spec, channels: [] } });
    const changes = {
      domain: unsupported,
      daemonSets: [daemonSet(DELETED), daemonSet({ name: 'other' })],
      templates: [],
    };
    expect(setUp(changes, { IMAGE_NAME: 'newer' })).toEqual({ steps: [], missing: [], outdated: [] });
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
      summary(setUp({ domain: domain({ ...DELETED, ...metadata }), daemonSets: [], claims: [claim] }, env).steps);
    expect(stepsWith(claimOn('node-1'))).toEqual(isHeld ? ['create DaemonSet driver'] : []);
    expect(stepsWith({ ...claimOn(undefined), pods: [] })).toEqual([]);
    expect(stepsWith({ ...claimOn('node-1'), pods: [] })).toEqual([]);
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
    [
      { daemonSets: [daemonSet(DELETED)], nodes: [NODE], cliques },
      'remove resource.nvidia.com/computeDomain from Node',
    ],
    [{ daemonSets: [daemonSet(DELETED)], hintedNodes: [NODE], cliques }, 'remove compute-domains/hint from Node'],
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

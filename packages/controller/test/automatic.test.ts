import { X509Certificate } from 'node:crypto';
import * as v from 'valibot';
import { describe, expect, test } from 'vitest';
import { PausedClock } from '../../service/test/paused-clock.ts';
import { review, reviewSchema } from '../src/automatic/admission.ts';
import {
  bundleOf,
  type Certificates,
  planCertificates,
  rotate,
  secretDataOf,
  secretDataSchema,
} from '../src/automatic/certificates.ts';
import { ClosingGate } from '../src/automatic/closing.ts';
import { gangFactsOf, gangOf, isAutomaticName } from '../src/automatic/gang.ts';
import { issueCertificate } from '../src/automatic/issue-certificate.ts';
import { type Owner, podMetaSchema } from '../src/automatic/labelled-pod.ts';
import type { ClaimPurpose } from '../src/automatic/lookups.ts';
import { projectMemberPod } from '../src/automatic/member-pod.ts';
import { domainManifest, isOutcomeInDoubt, planDomain } from '../src/automatic/plan.ts';
import { projectDomain } from '../src/cache/projections.ts';

const GROUP = { 'compute-domains/group': 'nvl' };
const CLAIM = { name: 'compute-domains-channel' };

const owner = (apiVersion: string, kind: string, name: string, uid = `${kind}-${name}`): Owner => ({
  apiVersion,
  kind,
  name,
  uid,
});
const job = (name: string, uid?: string) => owner('batch/v1', 'Job', name, uid);

function gangFor(owners: Owner[], labels = {}, metadata = {}) {
  const ownerReferences = owners.slice(0, 1).map((each) => ({ ...each, controller: true }));
  const pod = v.parse(podMetaSchema, { labels: { ...GROUP, ...labels }, ownerReferences, ...metadata });
  return gangOf(gangFactsOf(pod), owners);
}

describe('gangs', () => {
  test('the name of a domain never changes between releases, since stored pods have it', () => {
    expect(gangFor([job('train')]).domainName).toMatchInlineSnapshot(`"train-nvl-cf6bf56331"`);
    expect(gangFor([]).domainName).toMatchInlineSnapshot(`"nvl-6680379227"`);
  });

  test('another job of the same name, another group and another named gang each get another domain', () => {
    const names = [
      gangFor([job('train', 'first')]),
      gangFor([job('train', 'second')]),
      gangFor([job('train', 'first')], { 'compute-domains/group': 'other' }),
      gangFor([]),
      gangFor([], {}, { annotations: { 'compute-domains/gang': 'nvl' } }),
      gangFor([], {}, { annotations: { 'compute-domains/gang': 'train' } }),
    ].map(({ domainName }) => domainName);
    expect(new Set(names).size).toBe(names.length);
  });

  test('a LeaderWorkerSet with hashed groups has one gang for each group', () => {
    const top = [
      owner('apps/v1', 'ReplicaSet', 'serve-5d'),
      owner('apps/v1', 'Deployment', 'serve'),
      owner('leaderworkerset.x-k8s.io/v1', 'LeaderWorkerSet', 'serve'),
    ];
    const of = (key) => ({
      'leaderworkerset.sigs.k8s.io/name': 'serve',
      'leaderworkerset.sigs.k8s.io/group-index': key,
    });
    const leader = (key) => gangFor(top, { ...of(key), 'pod-template-hash': '5d' });
    const worker = gangFor([owner('apps/v1', 'StatefulSet', 'w'), owner('v1', 'Pod', 'leader'), ...top], of('a1'));
    expect(worker).toEqual(leader('a1'));
    expect(worker.domainName).not.toBe(leader('b2').domainName);
  });

  test("Grove's cliques share the domain of their PodGang", () => {
    const of = (clique, gang) =>
      gangFor([owner('grove.io/v1alpha1', 'PodClique', clique)], { 'grove.io/podgang': gang });
    expect(of('leader', 'a-0')).toEqual(of('worker', 'a-0'));
    expect(of('leader', 'a-0').domainName).not.toBe(of('leader', 'a-1').domainName);
  });

  test('on request each Job of a JobSet is a gang, which outlasts a restart', () => {
    const of = (index, uid) =>
      gangFor(
        [job(`tune-a-${index}`, uid), owner('jobset.x-k8s.io/v1alpha2', 'JobSet', 'tune')],
        {
          'jobset.sigs.k8s.io/jobset-name': 'tune',
          'jobset.sigs.k8s.io/replicatedjob-name': 'a',
          'jobset.sigs.k8s.io/job-index': index,
        },
        { annotations: { 'compute-domains/gang-per': 'job' } },
      ).domainName;
    expect(of('0', 'first')).toBe(of('0', 'second'));
    expect(of('0', 'first')).not.toBe(of('1', 'other'));
  });

  test('an annotation joins the pods of different owners, and the domain then has no owner', () => {
    const named = { annotations: { 'compute-domains/gang': 'pair' } };
    expect(gangFor([job('a')], {}, named)).toEqual(gangFor([job('b')], {}, named));
    expect(gangFor([job('a')], {}, named).owner).toBeUndefined();
  });

  test("a CronJob's runs do not share, and a PyTorchJob owns its pods although it has MPIJob's label", () => {
    expect(gangFor([job('nightly-1'), owner('batch/v1', 'CronJob', 'nightly')]).owner).toEqual(job('nightly-1'));
    const pytorch = owner('kubeflow.org/v1', 'PyTorchJob', 'train');
    expect(gangFor([pytorch], { 'training.kubeflow.org/job-name': 'train' }).owner).toEqual(pytorch);
  });

  test("a LeaderWorkerSet's leader finds its replica before and after that project's own webhook", () => {
    const set = owner('leaderworkerset.x-k8s.io/v1', 'LeaderWorkerSet', 'serve');
    const leaders = [owner('apps/v1', 'StatefulSet', 'serve'), set];
    const named = { 'leaderworkerset.sigs.k8s.io/name': 'serve' };
    const inReplica = { ...named, 'leaderworkerset.sigs.k8s.io/group-index': '0' };
    const workers = [owner('apps/v1', 'StatefulSet', 'serve-0'), owner('v1', 'Pod', 'serve-0'), ...leaders];
    const worker = gangFor(workers, inReplica, { name: 'serve-0-3' });
    expect(worker).toEqual({ domainName: expect.stringMatching(/^serve-0-nvl-/), owner: set });
    expect(gangFor(leaders, named, { name: 'serve-0' })).toEqual(worker);
    expect(gangFor(leaders, inReplica, { name: 'serve-0' })).toEqual(worker);
    expect(gangFor(leaders, named, { name: 'serve-1' }).domainName).toMatch(/^serve-1-nvl-/);
  });

  test.each(['a'.repeat(253), `${'a'.repeat(51)}.b`, 'Upper:Case', '日本'])(
    'an owner named %s gives a valid name',
    (name) => {
      const { domainName } = gangFor([job(name)]);
      expect(isAutomaticName(domainName)).toBe(true);
      expect(domainName).not.toContain('--');
    },
  );
});

describe('admission', () => {
  const container = (resources = {}) => ({ resources });
  const GPU = container({ limits: { 'nvidia.com/gpu': '4' } });
  const LABELLING = { op: 'add', path: '/metadata/labels/compute-domains~1automatic', value: 'd' };
  const labelled = (name: string) => ({ labels: { ...GROUP, 'compute-domains/automatic': name } });
  const claiming = (name: string) => container({ claims: [{ name }] });

  /** Each of the pod's own claims is named for its purpose. */
  async function answer(
    spec: object,
    metadata = {},
    gang = async () => ({ domainName: 'd', owner: undefined }),
    settings = {},
  ) {
    const object = { metadata: { labels: GROUP, ...metadata }, spec };
    const lookups = {
      ...settings,
      gang,
      pass: async () => true,
      deviceClasses: async () => [{ name: 'b200', selectsGpus: true, extendedResourceName: 'example.com/b200' }],
      purpose: async (_: string, { name }: { name: string }) => name as ClaimPurpose,
    };
    const reply = await review(v.parse(reviewSchema, { request: { uid: 'u', namespace: 'team', object } }), lookups);
    const { patch, ...response } = Reflect.get(reply, 'response');
    return { ...response, patch: patch && JSON.parse(Buffer.from(patch, 'base64').toString()) };
  }
  const pathsOf = async (spec: object) =>
    (await answer(spec)).patch.map(({ path }: { path: string }) => path).slice(1, -1);
  const at = (index: number, list = 'containers') => `/spec/${list}/${index}/resources/claims`;

  test('the claim goes to the pod and to the containers that ask for GPUs, and the pod gets the label of its domain', async () => {
    expect((await answer({ containers: [container(), GPU] })).patch).toEqual([
      { op: 'add', path: '/spec/resourceClaims', value: [{ ...CLAIM, resourceClaimTemplateName: 'd' }] },
      { op: 'add', path: at(1), value: [CLAIM] },
      LABELLING,
    ]);
    const resourceClaims = [{ name: 'gpu' }, { name: 'other' }];
    expect(await pathsOf({ resourceClaims, containers: [claiming('other'), claiming('gpu')] })).toEqual([`${at(1)}/-`]);
  });

  test.each(['example.com/b200', 'deviceclass.resource.kubernetes.io/b200'])(
    '%s counts as GPUs, by its DeviceClass',
    async (name) => {
      const containers = [GPU, container({ limits: { [name]: '1' } }), container({ limits: { 'rdma/ib': '1' } })];
      expect(await pathsOf({ containers })).toEqual([at(0), at(1)]);
    },
  );

  test('it goes to all containers if none is known to ask for GPUs', async () => {
    const none = container({ limits: { 'nvidia.com/gpu': '0' } });
    expect(await pathsOf({ containers: [none, container()], initContainers: [container(), GPU] })).toEqual([
      at(1, 'initContainers'),
      at(0),
      at(1),
    ]);
    const resourceClaims = [{ name: 'unknown' }];
    expect(await pathsOf({ resourceClaims, containers: [claiming('unknown'), GPU, container()] })).toEqual([
      `${at(0)}/-`,
      at(1),
    ]);
  });

  test("its own result needs no change, and a copy of another gang's pod is moved to its own domain", async () => {
    const admitted = (resourceClaimTemplateName: string) => ({
      resourceClaims: [{ ...CLAIM, resourceClaimTemplateName }],
      containers: [claiming(CLAIM.name)],
    });
    expect(await answer(admitted('d'), labelled('d'))).toEqual({ uid: 'u', allowed: true });
    expect((await answer(admitted('another'), labelled('another'))).patch).toEqual([
      { op: 'replace', path: '/spec/resourceClaims/0', value: { ...CLAIM, resourceClaimTemplateName: 'd' } },
      LABELLING,
    ]);
  });

  const REQUIRED = { 'compute-domains/same-rack': 'required' };
  const GATE = { name: 'compute-domains/rack' };

  test('a pod that requires a rack has its terms of node affinity repeated once, and keeps the rest', async () => {
    const term = { matchExpressions: [{ key: 'pool', operator: 'Exists' }] };
    const having = (...nodeSelectorTerms: object[]) => ({
      nodeAffinity: { requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms } },
      podAffinity: { kept: 1 },
    });
    const affinityAfter = async (affinity: object, annotations: object) =>
      (await answer({ containers: [], affinity }, { annotations })).patch.find(({ path }) => path === '/spec/affinity')
        ?.value;
    expect(await affinityAfter(having(term), REQUIRED)).toMatchObject(having(term, term));
    expect(await affinityAfter(having(term, term), REQUIRED)).toBeUndefined();
    expect(await affinityAfter(having(term), { 'compute-domains/same-rack': 'preferred' })).toBeUndefined();
  });

  test('without rackPlacement a pod gets no gate, and a warning with the name of the chart value', async () => {
    const { patch, warnings } = await answer({ containers: [] }, { annotations: REQUIRED }, undefined, {
      rackPlacement: false,
    });
    expect(patch.slice(1)).toEqual([LABELLING]);
    expect(warnings).toEqual([expect.stringMatching(/same-rack has no effect.*automaticDomains.rackPlacement/)]);
  });

  test('a gated pod prefers healthy nodes too', async () => {
    const { patch } = await answer({ containers: [] }, { annotations: REQUIRED }, undefined, { prefersHealthy: true });
    expect([patch[0].path, Object.keys(patch[0].value), patch.at(-1).value]).toEqual([
      '/spec/affinity',
      ['nodeAffinity'],
      [GATE],
    ]);
  });

  test.each([REQUIRED, { 'compute-domains/segment': '2' }])(
    '%j adds one gate, and no affinity',
    async (annotations) => {
      const patchFor = async (schedulingGates) =>
        (await answer({ containers: [], schedulingGates }, { annotations })).patch.slice(1);
      expect(await patchFor([])).toEqual([LABELLING, { op: 'add', path: '/spec/schedulingGates', value: [GATE] }]);
      expect(await patchFor([{ name: 'kueue.x-k8s.io/topology' }])).toEqual([
        LABELLING,
        { op: 'add', path: '/spec/schedulingGates/-', value: GATE },
      ]);
      expect(await patchFor([GATE])).toEqual([LABELLING]);
    },
  );

  test.each([
    [{}, { 'kueue.x-k8s.io/podset-required-topology': 'rack' }, "Kueue's topology-aware scheduling places"],
    [{}, { 'alpha.jobset.sigs.k8s.io/exclusive-topology': 'rack' }, "JobSet's exclusive placement places"],
    [{}, { 'leaderworkerset.sigs.k8s.io/exclusive-topology': 'rack' }, "LeaderWorkerSet's exclusive placement places"],
    [{ schedulerName: 'kai-scheduler' }, {}, 'the KAI scheduler places'],
    [{ schedulerName: 'volcano' }, {}, 'Volcano places'],
    [{ nodeName: 'a' }, {}, 'the pod names its node'],
  ])('with %j and %j the pod gets its domain, and loses our gate', async (spec, more, cause) => {
    const annotations = { ...REQUIRED, ...more };
    const { patch, warnings } = await answer({ containers: [], schedulingGates: [GATE], ...spec }, { annotations });
    expect(patch.slice(1)).toEqual([LABELLING, { op: 'remove', path: '/spec/schedulingGates/0' }]);
    expect(warnings).toEqual([expect.stringContaining(`compute-domains/same-rack has no effect: ${cause}`)]);
  });

  test('a gated pod that Kueue has placed since its creation awaits no rack', () => {
    const awaits = (more: object) =>
      projectMemberPod({
        metadata: { name: 'p', uid: 'p', resourceVersion: '1', annotations: { ...REQUIRED, ...more } },
        spec: { schedulingGates: [GATE] },
      }).awaits;
    expect([awaits({}), awaits({ 'kueue.x-k8s.io/podset-unconstrained-topology': 'true' })]).toEqual([
      'rack',
      'release',
    ]);
  });

  test('a pod that claims a channel is left alone, with a warning', async () => {
    expect(await answer({ resourceClaims: [{ name: 'channel' }], containers: [GPU] })).toEqual({
      uid: 'u',
      allowed: true,
      warnings: [expect.stringContaining('"channel" is a channel already')],
    });
  });

  test.each([
    [{ labels: { 'compute-domains/group': '' } }, 'label compute-domains/group: ""'],
    [{ labels: { 'compute-domains/group': 'My_Group' } }, 'label compute-domains/group: "My_Group"'],
    [{ annotations: { 'compute-domains/gang': 'a\nb' } }, 'annotation compute-domains/gang: "a\\nb"'],
    [{ annotations: { 'compute-domains/same-rack': 'true' } }, 'same-rack: "true" is not one of preferred, required'],
    [{ annotations: { 'compute-domains/segment': '0' } }, 'segment: "0" is not a whole number'],
    [{ annotations: { 'compute-domains/size': '1e9' } }, 'size: "1e9" is not a whole number'],
    [{ annotations: { 'compute-domains/gang-per': 'pod' } }, 'gang-per: "pod" is not job'],
  ])('%j is refused by name', async (metadata, message) => {
    const status = { code: 400, reason: 'BadValue', message: expect.stringContaining(message) };
    expect(await answer({ containers: [GPU] }, metadata)).toEqual({ uid: 'u', allowed: false, status });
  });

  test('a mistyped annotation gets a warning, and the pod its channel', async () => {
    const annotations = { 'compute-domains/samerack': 'required', 'compute-domains/gang': 'a', 'example.com/x': '' };
    const { warnings, patch } = await answer({ containers: [GPU] }, { annotations });
    expect(warnings).toEqual([expect.stringContaining('compute-domains/samerack has no effect')]);
    expect(patch).toHaveLength(3);
  });

  test('a pod with more claims than are worth reading is refused', async () => {
    const resourceClaims = Array.from({ length: 65 }, () => ({ name: 'other' }));
    expect((await answer({ resourceClaims, containers: [GPU] })).status.message).toContain('this has 65');
  });

  test('a pod whose owners cannot be read is refused, not put into a guessed gang', async () => {
    const reply = await answer({ containers: [GPU] }, {}, () => Promise.reject(new Error('no answer')));
    expect(reply).toMatchObject({
      allowed: false,
      status: { code: 503, message: expect.stringMatching(/no answer$/) },
    });
  });
});

describe('lifetime', () => {
  const NAME = 'train-nvl-0123456789';
  const identity = { namespace: 'team', uid: 'uid', resourceVersion: '1' };
  const labelledBy = (manager: string) => ({
    managedFields: [{ manager, fieldsV1: { 'f:metadata': { 'f:labels': { 'f:compute-domains/automatic': {} } } } }],
  });
  function rawDomain(changes = {}) {
    const metadata = { ...labelledBy('compute-domains-controller'), ...changes };
    const manifest = domainManifest(NAME, 'nvl', job('train'));
    return { ...manifest, metadata: { ...Reflect.get(manifest, 'metadata'), ...identity, ...metadata } };
  }
  const domain = (changes = {}) => projectDomain(rawDomain(changes));
  const cold = domain({ annotations: { 'compute-domains/keep-warm': '0s' } });
  const pod = (phase: string, creationTimestamp = '1', deletionTimestamp?: string) =>
    projectMemberPod({
      metadata: { name: 'pod', ...identity, labels: GROUP, creationTimestamp, deletionTimestamp },
      spec: { resourceClaims: [{ ...CLAIM, resourceClaimTemplateName: NAME }] },
      status: { phase },
    });
  const plan = (
    stored: ReturnType<typeof domain> | undefined,
    pods: ReturnType<typeof pod>[],
    idleMs = 0,
    hasJobSucceeded = false,
    closingMs = 0,
  ) => planDomain({ domain: stored, pods, hasJobSucceeded, idleMs, lingerMs: 60_000, closingMs });
  const NOTHING = { action: 'wait', ms: Infinity };

  test('only a pod that waits or runs gets a domain', () => {
    expect(plan(undefined, [pod('Pending')]).action).toBe('create');
    expect(plan(undefined, [pod('Succeeded'), pod('Failed'), pod('Running', '1', 'deleted')])).toEqual(NOTHING);
  });

  test("it stays while a pod terminates, through a Job's longest back-off, and a little after the last pod", () => {
    expect(plan(domain(), [pod('Running', '1', 'deleted')], 1e9)).toEqual(NOTHING);
    expect(plan(domain(), [pod('Failed')], 600_000)).toEqual({ action: 'wait', ms: 30_000 });
    expect(plan(domain(), [], 59_000)).toEqual({ action: 'wait', ms: 1000 });
    expect(plan(domain(), [], 60_000).action).toBe('close');
    expect(plan(cold, [pod('Succeeded')], 60_000).action).toBe('close');
  });

  test('it is deleted only after it has been closing for a while, and a pod or a new leader reopens it', () => {
    const closing = domain({ annotations: { 'compute-domains/closing': 'true' } });
    expect(plan(closing, [], 60_500, false, 500)).toEqual({ action: 'wait', ms: 1500 });
    expect(plan(closing, [], 62_000, false, 2000).action).toBe('delete');
    expect(plan(closing, [pod('Pending')], 0, false, 2000).action).toBe('reopen');
    expect(plan(closing, [], 0).action).toBe('reopen');
  });

  test('the webhook holds a pod back while its domain is on its way out, unless its peers run on there', async () => {
    const annotations = { 'compute-domains/closing': 'true' };
    const deleted = { deletionTimestamp: 'now', finalizers: ['resource.nvidia.com/computeDomain'] };
    const pass = async (metadata: object, { hasPeers = false, goneAtMs = Infinity } = {}) => {
      const clock = new PausedClock();
      const start = clock.now();
      const get = async () => (clock.now() - start < goneAtMs ? rawDomain(metadata) : undefined);
      const passing = new ClosingGate(clock, { get }, () => hasPeers).pass('team', NAME);
      const outcome = passing.then((isAdmitted) => [isAdmitted, Math.round((clock.now() - start) / 1000)]);
      await clock.advance(10_000);
      return outcome;
    };
    expect(await pass({})).toEqual([true, 0]);
    expect(await pass({ annotations }, { goneAtMs: 3000 })).toEqual([true, 3]);
    expect(await pass({ annotations })).toEqual([true, 7]);
    expect(await pass(deleted, { goneAtMs: 1000 })).toEqual([true, 1]);
    expect(await pass(deleted)).toEqual([false, 7]);
    expect(await pass(deleted, { hasPeers: true })).toEqual([true, 0]);
    expect(await pass({ ...deleted, finalizers: ['example.com/hold'] })).toEqual([true, 0]);
    expect(await pass({ annotations, ...labelledBy('kubectl-create') })).toEqual([true, 0]);
  });

  test('only a success turns keeping warm off, and the next pod turns it on again', () => {
    const turnOff = { action: 'setKeepWarm', value: '0s' };
    expect(plan(domain(), [pod('Failed', '1'), pod('Succeeded', '2')])).toMatchObject(turnOff);
    expect(plan(domain(), [pod('Succeeded'), pod('Running', '1', 'deleted')])).toMatchObject(turnOff);
    expect(plan(domain(), [pod('Succeeded'), pod('Failed')]).action).toBe('wait');
    expect(plan(domain(), [pod('Succeeded', '1', 'deleted')]).action).toBe('wait');
    expect(plan(cold, []).action).toBe('wait');
    expect(plan(cold, [pod('Succeeded'), pod('Pending', '2')])).toMatchObject({ action: 'setKeepWarm', value: '30s' });
  });

  test('a job that succeeds by deleting its workers is asked, and leaves nothing warm', () => {
    const stopped = [pod('Running', '1', 'deleted'), pod('Failed')];
    expect([stopped, []].map((pods) => isOutcomeInDoubt(domain(), pods))).toEqual([true, true]);
    expect([[pod('Running')], [pod('Succeeded')]].map((pods) => isOutcomeInDoubt(domain(), pods))).toEqual([
      false,
      false,
    ]);
    expect(plan(domain(), stopped, 0, true)).toMatchObject({ action: 'setKeepWarm', value: '0s' });
    expect(plan(cold, [pod('Failed')], 60_000, true).action).toBe('close');
  });

  test("a user's domain is never changed, even if it has the name or is a copy of an automatic one", () => {
    for (const users of [
      domain({ labels: {} }),
      domain({ name: 'copy' }),
      domain(labelledBy('kubectl-create')),
      domain({ managedFields: undefined }),
    ]) {
      expect(plan(users, [pod('Pending')]).action).toBe('warn');
      expect(plan(users, [pod('Succeeded')], 1e9)).toEqual(NOTHING);
    }
  });
});

describe('certificates', () => {
  const [dnsName, DAY] = ['webhook.driver.svc', 86_400_000];
  const lifetimeMs = 9 * DAY;
  const on = (day: number) => new Date(Date.UTC(2030, 0, 1) + day * DAY);
  const issue = (day: number, name = dnsName) => issueCertificate(name, on(day), lifetimeMs);
  const facts = (stored: Certificates, day: number, caBundle = bundleOf(stored)) => ({
    stored,
    caBundle,
    dnsName,
    lifetimeMs,
    now: on(day),
  });

  test('a certificate is trusted before it is used, and still after', async () => {
    const first = { previous: undefined, current: await issue(0), next: await issue(0) };
    expect(planCertificates(facts(first, 1))).toEqual({ action: 'wait', ms: 2 * DAY });
    expect(planCertificates(facts(first, 3, ''))).toEqual({ action: 'publish' });
    expect(planCertificates(facts(first, 3))).toEqual({ action: 'rotate' });
    const second = rotate(facts(first, 3), await issue(3));
    expect(bundleOf(first)).toContain(second.current?.cert);
    expect(bundleOf(second)).toContain(first.current.cert);
    expect(planCertificates(facts(second, 3))).toEqual({ action: 'wait', ms: 3 * DAY });
    expect(v.parse(secretDataSchema, secretDataOf(second))).toEqual(second);
  });

  test("a certificate is valid however far the issuer's clock is ahead", async () => {
    expect(new X509Certificate((await issue(400)).cert).validFromDate.getTime()).toBeLessThan(on(0).getTime());
  });

  test('the caBundle gets nothing but certificates', async () => {
    const [current, next] = [await issue(0), await issue(0)];
    const previous = `-----BEGIN CERTIFICATE-----\nAAAA\n${current.key}`;
    expect(bundleOf({ previous, current, next })).toBe(`${current.cert.trim()}\n${next.cert.trim()}\n`);
  });

  test('what is expired, damaged or for another name is replaced, and what still works is kept', async () => {
    const [good, other] = [await issue(0), await issue(0, 'other.driver.svc')];
    for (const bad of [undefined, other, await issue(-9), { ...good, key: other.key }, { cert: 'x', key: 'y' }]) {
      expect(planCertificates(facts({ previous: undefined, current: bad, next: bad }, 1)).action).toBe('issue');
      for (const stored of [
        { previous: undefined, current: good, next: bad },
        { previous: undefined, current: bad, next: good },
      ]) {
        expect(planCertificates(facts(stored, 1)).action).toBe('rotate');
        expect(rotate(facts(stored, 1), await issue(1)).current).toBe(good);
      }
    }
  });
});

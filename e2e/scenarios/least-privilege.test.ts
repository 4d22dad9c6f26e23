import { randomUUID } from 'node:crypto';
import path from 'node:path';
import {
  ASSIGNMENT_ANNOTATION,
  AUTOMATIC_LABEL,
  CLIQUE_LABEL,
  CLIQUES,
  cliqueName,
  DAEMON_CONTAINER,
  DOMAIN_LABEL,
  DOMAINS,
  daemonSetName,
  HOLDER_DOMAIN,
  KEEP_WARM_ANNOTATION,
  MAX_NODES_LIMIT,
  MEMBERS_ANNOTATION,
  PEER_SETTINGS_ANNOTATION,
  RESIDENT_DAEMON_SET,
  RESIDENT_LABEL,
  RESTARTS_ANNOTATION,
  WAKE_ANNOTATION,
} from '@compute-domains/api/names';
import { DAEMON_SETS, NODES, type ObjectRef, PODS } from '@compute-domains/kube/client/resource';
import { afterAll, beforeAll, beforeEach, describe, expect, test } from 'vitest';
import { render } from '../chart/render.ts';
import { Api, clientFor } from '../harness/control-plane/api.ts';
import {
  CONTROLLER_ACCOUNT,
  DAEMON_ACCOUNT,
  DRIVER_NAMESPACE,
  startCluster,
} from '../harness/control-plane/cluster.ts';
import type { ControlPlane } from '../harness/control-plane/control-plane.ts';
import { installCrds } from '../harness/control-plane/crds.ts';
import { writeKubeconfig } from '../harness/control-plane/kubeconfig.ts';
import { outputOf } from '../harness/processes/child.ts';
import { until } from '../harness/wait.ts';
import { plugin } from '../operator/plugin.ts';

const OLD_NAMESPACE = 'old-driver';
const domainUID = randomUUID();
const clients: Api[] = [];
let plane: ControlPlane;

beforeAll(async () => {
  plane = await startCluster({
    additionalNamespaces: [OLD_NAMESPACE],
    chartValues: { rbac: { operators: [{ kind: 'User', name: 'operator' }] } },
  });
});
afterAll(async () => {
  for (const { client } of clients) client.close();
  await plane?.stop();
});

async function apiWith(token) {
  const file = writeKubeconfig(path.join(plane.dir, randomUUID()), {
    server: plane.server,
    caFile: plane.caFile,
    token,
  });
  clients.push(new Api(await clientFor(file, 'test')));
  return clients.at(-1);
}

/** A daemon's pod, and a client with the token that its kubelet would give it. */
async function daemonOn(nodeName, { namespace = DRIVER_NAMESPACE, prefix = daemonSetName(domainUID) } = {}) {
  const { metadata } = await plane.api.create(
    { resource: PODS, namespace },
    {
      metadata: { generateName: `${prefix}-`, labels: { [DOMAIN_LABEL]: domainUID } },
      spec: { nodeName, serviceAccountName: DAEMON_ACCOUNT, containers: [{ name: 'daemon', image: 'daemon' }] },
    },
  );
  return {
    api: await apiWith(await plane.api.token(namespace, DAEMON_ACCOUNT, metadata)),
    pod: { resource: PODS, namespace, name: metadata.name },
    owner: { apiVersion: 'v1', kind: 'Pod', name: metadata.name, uid: metadata.uid },
  };
}

const entry = (nodeName, index) => ({ nodeName, index, ipAddress: '10.0.0.1', cliqueID: 'c.1', status: 'NotReady' });

function newClique(daemons, ownerReferences, uid = domainUID) {
  const cliqueID = `${randomUUID()}.1`;
  const labels = { [DOMAIN_LABEL]: uid, [CLIQUE_LABEL]: cliqueID };
  return { metadata: { name: cliqueName(uid, cliqueID), labels, ownerReferences }, daemons };
}

/** 403 and not 422, which a daemon would take for a lost race and retry. */
const expectRefusal = (request, reason) =>
  expect(request).rejects.toMatchObject({ code: 403, message: expect.stringContaining(reason) });

describe.each([
  ['ours', DRIVER_NAMESPACE],
  ['stock', OLD_NAMESPACE],
])('on %s CRDs in %s, a daemon', (crds, namespace) => {
  const cliques = { resource: CLIQUES, namespace };
  let me: Awaited<ReturnType<typeof daemonOn>>;
  let peer: typeof me;
  let clique: ObjectRef;

  beforeAll(async () => {
    await installCrds(plane.api, crds);
    [me, peer] = [await daemonOn('mine', { namespace }), await daemonOn('theirs', { namespace })];
  });
  beforeEach(async () => {
    const body = newClique([entry('theirs', 0), entry('mine', 1)], [peer.owner, me.owner]);
    body.metadata.labels.team = 'vision';
    body.metadata.annotations = { note: 'kept' };
    await plane.api.create(cliques, body);
    clique = { ...cliques, name: body.metadata.name };
  });

  test('creates a clique, which a peer joins and which it leaves', async () => {
    const { metadata } = await me.api.create(cliques, newClique([entry('mine', 0)], [me.owner]));
    const ref = { ...cliques, name: metadata.name };
    await peer.api.edit(ref, (object) => {
      object.daemons.push(entry('theirs', 1));
      object.metadata.ownerReferences.push(peer.owner);
      object.metadata.annotations = { [MEMBERS_ANNOTATION]: '2', [PEER_SETTINGS_ANNOTATION]: '{}' };
    });
    await me.api.edit(ref, ({ daemons }) => Object.assign(daemons[0], { status: 'Ready' }));
    await me.api.edit(ref, ({ daemons }) => daemons.shift());
    expect((await plane.api.get(ref)).daemons).toEqual([entry('theirs', 1)]);
  });

  test('restores the labels that spell the name', async () => {
    const { labels } = (await plane.api.get(clique)).metadata;
    await plane.api.merge(clique, { metadata: { labels: { [DOMAIN_LABEL]: null, [CLIQUE_LABEL]: null } } });
    expect((await me.api.merge(clique, { metadata: { labels } })).metadata.labels).toEqual(labels);
  });

  test('writes to the largest clique within the cost limit of the policy', async () => {
    const indices = Array.from({ length: MAX_NODES_LIMIT - 1 }, (_, index) => index);
    // Of a kind that the garbage collector cannot look up, so that it leaves them in place.
    const owners = indices.map((index) => ({ ...peer.owner, kind: 'Peer', name: `pod-${index}`, uid: randomUUID() }));
    const body = newClique(
      indices.map((index) => entry(`node-${index}`, index)),
      owners,
    );
    await plane.api.create(cliques, body);
    const ref = { ...cliques, name: body.metadata.name };
    const stored = await me.api.edit(ref, (object) => {
      object.daemons.push(entry('mine', indices.length));
      object.metadata.ownerReferences.push(me.owner);
    });
    await plane.api.delete(ref);
    expect(stored.daemons).toHaveLength(MAX_NODES_LIMIT);
    expect(stored.metadata.ownerReferences).toHaveLength(MAX_NODES_LIMIT);
  });

  test.each([
    ['mark a peer Ready', (c) => Object.assign(c.daemons[0], { status: 'Ready' }), 'entry of its own node'],
    ["change a peer's address", (c) => Object.assign(c.daemons[0], { ipAddress: '10.6.6.6' }), 'entry of its own node'],
    ['remove a peer', (c) => c.daemons.shift(), 'entry of its own node'],
    ['remove the list', (c) => delete c.daemons, 'entry of its own node'],
    ['add another node', (c) => c.daemons.push(entry('third', 2)), 'entry of its own node'],
    ['rename its entry', (c) => Object.assign(c.daemons[1], { nodeName: 'third' }), 'entry of its own node'],
    ["remove a peer's owner reference", (c) => c.metadata.ownerReferences.shift(), 'owner reference'],
    ['move the clique', (c) => Object.assign(c.metadata.labels, { [DOMAIN_LABEL]: 'other' }), 'labels'],
    ['hide the clique', (c) => delete c.metadata.labels[DOMAIN_LABEL], 'labels'],
    ["remove someone's label", (c) => delete c.metadata.labels.team, 'labels'],
    ["change someone's annotation", (c) => Object.assign(c.metadata.annotations, { note: 'x' }), 'annotations'],
    ['add a finalizer', (c) => Object.assign(c.metadata, { finalizers: ['example.test/x'] }), 'finalizers'],
  ])('cannot %s', async (_, change, reason) => {
    await expectRefusal(me.api.edit(clique, change), reason);
  });

  test("cannot reach a peer's entry by a patch, or delete the clique", async () => {
    await expectRefusal(me.api.merge(clique, { daemons: [entry('mine', 1)] }), 'entry of its own node');
    await expectRefusal(me.api.delete(clique), 'cannot delete');
  });

  test("cannot create a clique with another node's entry, or in another domain", async () => {
    await expectRefusal(me.api.create(cliques, newClique([entry('theirs', 0)])), 'entry of its own node');
    await expectRefusal(me.api.create(cliques, newClique([entry('mine', 0)], [], randomUUID())), 'its own domain');
  });

  test.each(['training-x7k2p', RESIDENT_DAEMON_SET])(
    'named after %s is still held to its own entry',
    async (prefix) => {
      const { api } = await daemonOn('mine', { namespace, prefix });
      await api.edit(clique, ({ daemons }) => Object.assign(daemons[1], { status: 'Ready' }));
      await expectRefusal(api.merge(clique, { daemons: [] }), 'entry of its own node');
    },
  );

  test('writes nothing with a token that is bound to no pod', async () => {
    const api = await apiWith(await plane.api.token(namespace, DAEMON_ACCOUNT));
    await expectRefusal(api.create(cliques, newClique([])), 'bound to a pod');
    await expectRefusal(api.merge(me.pod, { metadata: { labels: { [CLIQUE_LABEL]: 'x' } } }), 'its own pod');
  });

  test("sets its own pod's clique label, and no other pod's", async () => {
    const label = (value) => ({ metadata: { labels: { [CLIQUE_LABEL]: value } } });
    for (const value of ['', 'c.1', 'c.1']) {
      expect((await me.api.merge(me.pod, label(value))).metadata.labels[CLIQUE_LABEL]).toBe(value);
    }
    await expectRefusal(me.api.merge(peer.pod, label('c.1')), 'its own pod');
    const neighbour = await daemonOn('mine', { namespace });
    await expectRefusal(me.api.merge(neighbour.pod, label('c.1')), 'its own pod');
  });

  test('records restarts on its own pod, and on no other', async () => {
    const patch = { metadata: { annotations: { [RESTARTS_ANNOTATION]: '{}' } } };
    expect((await me.api.merge(me.pod, patch)).metadata.annotations).toEqual(patch.metadata.annotations);
    await expectRefusal(me.api.merge(peer.pod, patch), 'its own pod');
  });

  test.each([
    ['other labels', { metadata: { labels: { app: 'x' } } }],
    ['annotations', { metadata: { annotations: { a: 'x' } } }],
    ['finalizers', { metadata: { finalizers: ['example.test/x'] } }],
    ['spec', { spec: { activeDeadlineSeconds: 1 } }],
  ])("cannot change its pod's %s", async (_, patch) => {
    await expectRefusal(me.api.merge(me.pod, patch), 'that say what it serves');
  });

  test('says on its own pod which domain it serves', async () => {
    for (const value of [null, domainUID]) {
      const patch = {
        metadata: { labels: { [DOMAIN_LABEL]: value }, annotations: { [ASSIGNMENT_ANNOTATION]: value } },
      };
      expect((await me.api.merge(me.pod, patch)).metadata.labels?.[DOMAIN_LABEL]).toBe(value ?? undefined);
      await expectRefusal(me.api.merge(peer.pod, patch), 'its own pod');
    }
  });

  test('alone is held to the policies', async () => {
    const controller = await apiWith(await plane.api.token(DRIVER_NAMESPACE, CONTROLLER_ACCOUNT));
    expect((await controller.merge(clique, { daemons: [] })).daemons).toEqual([]);
    expect((await plane.api.merge(me.pod, { metadata: { labels: { by: 'admin' } } })).metadata.labels.by).toBe('admin');
  });
});

describe('a resident daemon', () => {
  // Of a kind that the garbage collector cannot look up, so that it leaves it in place.
  const set = { apiVersion: 'example.test/v1', kind: 'DaemonSet', name: 'set', uid: 'set' };
  const nodes = {};
  let me: Awaited<ReturnType<typeof daemonOn>>;
  const setOwners = (ownerReferences) => me.api.merge(me.pod, { metadata: { ownerReferences } });

  beforeAll(async () => {
    for (const name of ['own', 'other']) {
      const { metadata } = await plane.api.create({ resource: NODES }, { metadata: { name } });
      nodes[name] = { apiVersion: 'v1', kind: 'Node', name, uid: metadata.uid };
    }
    me = await daemonOn('own', { prefix: RESIDENT_DAEMON_SET });
    await plane.api.merge(me.pod, { metadata: { ownerReferences: [set] } });
  });
  afterAll(() => Promise.all(Object.keys(nodes).map((name) => plane.api.delete({ resource: NODES, name }))));

  test('adds its own Node to the owners of its pod, and removes it', async () => {
    for (const owners of [[set, nodes.own], [set]])
      expect((await setOwners(owners)).metadata.ownerReferences).toEqual(owners);
  });

  test.each([
    ['add another Node', () => [set, nodes.other]],
    ['add a Node of another API', () => [set, { ...nodes.own, apiVersion: set.apiVersion }]],
    ['add another kind', () => [set, me.owner]],
    ['drop its DaemonSet', () => [nodes.own]],
  ])('cannot %s as an owner', (_, owners) =>
    expectRefusal(setOwners(owners()), 'no owner to its pod but its own Node'),
  );

  test('deletes its own pod, and no other', async () => {
    const neighbour = await daemonOn('own', { prefix: RESIDENT_DAEMON_SET });
    await expectRefusal(me.api.delete(neighbour.pod), 'its own pod');
    await neighbour.api.delete(neighbour.pod, { gracePeriodSeconds: 0 });
    expect(await plane.api.get(neighbour.pod)).toBeUndefined();
  });

  test('reads its own DaemonSet, and no other', async () => {
    const ref = { resource: DAEMON_SETS, namespace: DRIVER_NAMESPACE };
    expect(await me.api.get({ ...ref, name: RESIDENT_DAEMON_SET })).toBeUndefined();
    await expectRefusal(me.api.get({ ...ref, name: 'kubelet-plugin' }), 'cannot get');
  });
});

describe("Kubernetes' DaemonSet controller", () => {
  const serving = { [RESIDENT_LABEL]: 'true', [DOMAIN_LABEL]: domainUID };
  const [running, ended] = [{ state: { running: {} } }, { terminated: { exitCode: 1 } }];
  const waiting = { state: { waiting: { reason: 'ContainerCreating' } } };
  test.each([
    ['waits for a daemon that serves a domain', serving, { ...running, ready: true }, 'True', false],
    ['waits for one whose IMEX is starting', serving, running, 'False', false],
    ['waits for one whose start has not been reported', serving, waiting, 'False', false],
    ['waits for one of which nothing has been reported', serving, undefined, undefined, false],
    ['deletes one that has ended', serving, { state: ended }, 'False', true],
    ['deletes one that the kubelet has rejected', serving, undefined, undefined, true, 'Failed'],
    ['deletes one in a crash loop', serving, { ...waiting, lastState: ended }, 'False', true],
    ['deletes one on a dead node', serving, { ...running, ready: true }, 'False', true],
    ['deletes an idle one', { [RESIDENT_LABEL]: 'true' }, { ...running, ready: true }, 'True', true],
    ["deletes an adopted domain's", { [DOMAIN_LABEL]: domainUID }, { ...running, ready: true }, 'True', true],
  ])('%s', async (_, labels, container, isReady, isAllowed, phase = undefined) => {
    const daemon = { name: DAEMON_CONTAINER, image: 'daemon' };
    const pod = { resource: PODS, namespace: DRIVER_NAMESPACE, name: randomUUID() };
    const spec = { nodeName: 'node', serviceAccountName: DAEMON_ACCOUNT, containers: [daemon] };
    await plane.api.create(
      { resource: PODS, namespace: DRIVER_NAMESPACE },
      { metadata: { name: pod.name, labels }, spec },
    );
    const status = {
      conditions: [{ type: 'Ready', status: isReady }],
      containerStatuses: [{ ...daemon, imageID: '', restartCount: 0, ready: false, ...container }],
    };
    if (container) await plane.api.merge({ ...pod, subresource: 'status' }, { status });
    if (phase) await plane.api.merge({ ...pod, subresource: 'status' }, { status: { phase } });

    const remove = ['delete', 'pod', '-n', DRIVER_NAMESPACE, pod.name, '--dry-run=server'];
    const { stderr } = await plane.kubectl([...remove, '--as=system:serviceaccount:kube-system:daemon-set-controller']);
    expect(stderr).toEqual(isAllowed ? '' : expect.stringContaining('still serves a domain'));
    expect((await plane.kubectl(remove)).code).toBe(0);
  });
});

test("the controller creates and deletes the daemons' holder, and no other domain", async () => {
  const controller = await apiWith(await plane.api.token(DRIVER_NAMESPACE, CONTROLLER_ACCOUNT));
  const domains = { resource: DOMAINS, namespace: DRIVER_NAMESPACE };
  const domain = (name) => ({ metadata: { name }, spec: { channel: { resourceClaimTemplate: { name } } } });
  await controller.create(domains, domain(HOLDER_DOMAIN));
  await controller.delete({ ...domains, name: HOLDER_DOMAIN });
  await expectRefusal(controller.create({ ...domains, namespace: 'default' }, domain(HOLDER_DOMAIN)), 'cannot create');
  await expectRefusal(controller.create(domains, domain('theirs')), "the daemons' holder");
  await plane.api.create(domains, domain('theirs'));
  await expectRefusal(controller.delete({ ...domains, name: 'theirs' }), "the daemons' holder");
  await plane.api.delete({ ...domains, name: 'theirs' });
});

describe("on a tenant's pod, the controller", () => {
  const pod = { resource: PODS, namespace: 'default', name: 'worker' };
  const wake = (value) => ({ annotations: { [WAKE_ANNOTATION]: value } });
  let controller: Api;

  beforeAll(async () => {
    controller = await apiWith(await plane.api.token(DRIVER_NAMESPACE, CONTROLLER_ACCOUNT));
    await plane.api.create(
      { resource: PODS, namespace: pod.namespace },
      {
        metadata: { name: pod.name, labels: { app: 'train' }, annotations: { note: 'kept' } },
        spec: { nodeName: 'mine', containers: [{ name: 'main', image: 'train' }] },
      },
    );
  });

  test('sets, changes and removes the annotation that wakes it', async () => {
    for (const value of ['1', '2', null]) {
      const { annotations } = (await controller.merge(pod, { metadata: wake(value) })).metadata;
      expect(annotations).toEqual({ note: 'kept', [WAKE_ANNOTATION]: value ?? undefined });
    }
  });

  test.each([
    ['add another annotation', { metadata: { annotations: { other: 'x' } } }],
    ['remove another annotation', { metadata: { annotations: { note: null } } }],
    ['change a label along with it', { metadata: { ...wake('3'), labels: { app: 'x' } } }],
    ['add a finalizer', { metadata: { finalizers: ['example.test/x'] } }],
    ['add an owner', { metadata: { ownerReferences: [{ apiVersion: 'v1', kind: 'Pod', name: 'x', uid: 'x' }] } }],
    ['change the spec along with it', { metadata: wake('3'), spec: { activeDeadlineSeconds: 1 } }],
  ])('cannot %s', async (_, patch) => {
    await expectRefusal(controller.merge(pod, patch), `only the ${WAKE_ANNOTATION} annotation`);
  });

  test('cannot change the image', async () => {
    const body = [{ op: 'replace', path: '/spec/containers/0/image', value: 'other' }];
    await expectRefusal(controller.client.write({ verb: 'patch', target: pod, body }), `only the ${WAKE_ANNOTATION}`);
  });

  test.each(['status', 'ephemeralcontainers'])('cannot patch its %s', async (subresource) => {
    await expectRefusal(controller.merge({ ...pod, subresource }, { metadata: wake('4') }), 'cannot patch');
  });
});

describe('RBAC', () => {
  /** Which of the requests, each `verb resource[/subresource] namespace`, the user may make. */
  async function allowed(user, requests) {
    const groups = {
      computedomains: DOMAINS,
      computedomaincliques: CLIQUES,
      daemonsets: { apiVersion: 'apps/v1' },
      resourceclaims: { apiVersion: 'resource.k8s.io/v1' },
    };
    const reviews = {
      apiVersion: 'authorization.k8s.io/v1',
      kind: 'SubjectAccessReview',
      plural: 'subjectaccessreviews',
    };
    const granted = [];
    for (const request of requests) {
      const [verb, target, namespace] = request.split(' ');
      const [resource, subresource] = target.split('/');
      const group = groups[resource]?.apiVersion.split('/')[0];
      const spec = { user, resourceAttributes: { verb, group, resource, subresource, namespace } };
      if ((await plane.api.create({ resource: reviews }, { spec })).status.allowed) granted.push(request);
    }
    return granted;
  }
  const account = (name) => `system:serviceaccount:${DRIVER_NAMESPACE}:${name}`;

  test('lets the daemon only get a domain by name, and gives it no write to a Node and nothing in other namespaces', async () => {
    const granted = [
      `watch computedomaincliques ${DRIVER_NAMESPACE}`,
      `patch pods ${DRIVER_NAMESPACE}`,
      `watch pods ${DRIVER_NAMESPACE}`,
      'watch nodes',
      'get computedomains default',
    ];
    const refused = [
      ...['computedomains/status', 'secrets'].map((kind) => `get ${kind} ${DRIVER_NAMESPACE}`),
      ...['list', 'watch', 'create', 'update', 'patch', 'delete'].flatMap((verb) =>
        ['computedomains', 'computedomains/status', 'secrets'].map((kind) => `${verb} ${kind} ${DRIVER_NAMESPACE}`),
      ),
      ...['create', 'update', 'patch', 'delete'].map((verb) => `${verb} nodes`),
      'get nodes/proxy',
      'list pods default',
      `delete pods ${OLD_NAMESPACE}`,
      ...['list daemonsets', 'create pods', 'deletecollection pods', 'patch pods/status'].map(
        (what) => `${what} ${DRIVER_NAMESPACE}`,
      ),
      'patch pods default',
      'list computedomaincliques',
      `patch computedomaincliques ${OLD_NAMESPACE}`,
    ];
    expect(await allowed(account(DAEMON_ACCOUNT), [...granted, ...refused])).toEqual(granted);
  });

  test("lets the controller create DaemonSets in the driver's namespace only", async () => {
    const granted = [
      `create daemonsets ${DRIVER_NAMESPACE}`,
      `delete daemonsets ${OLD_NAMESPACE}`,
      'watch resourceclaims',
      `watch events ${OLD_NAMESPACE}`,
    ];
    const refused = [
      `create daemonsets ${OLD_NAMESPACE}`,
      'patch daemonsets kube-system',
      'watch pods',
      'delete pods default',
      `get secrets ${DRIVER_NAMESPACE}`,
      'patch resourceclaims default',
      'list events default',
      'delete nodes',
      'delete computedomains default',
    ];
    expect(await allowed(account(CONTROLLER_ACCOUNT), [...granted, ...refused])).toEqual(granted);
  });

  test("lets an operator read the driver's logs, but no Secret and no tenant's log, and change nothing", async () => {
    const granted = [DRIVER_NAMESPACE, OLD_NAMESPACE].map((namespace) => `get pods/log ${namespace}`);
    const refused = [
      'get pods/log default',
      `get secrets ${DRIVER_NAMESPACE}`,
      'patch nodes',
      'delete computedomains default',
    ];
    expect(await allowed('operator', [...granted, ...refused])).toEqual(granted);
  });

  test('shows an operator all that the plugin shows an administrator', async () => {
    const spec = { channel: { resourceClaimTemplate: { name: 'train-channel' } } };
    await plane.api.create({ resource: DOMAINS, namespace: 'default' }, { metadata: { name: 'train' }, spec });
    await plane.mustKubectl(['create', 'clusterrolebinding', 'root', '--clusterrole=cluster-admin', '--user=root']);
    const driver = ['--driver-namespace', DRIVER_NAMESPACE];
    for (const command of [['racks'], ['doctor'], ['why', 'train']]) {
      const args = [...command, ...driver, '-o', 'json'];
      // A suggested command repeats the flag.
      const reportAs = async (user) =>
        JSON.parse((await plugin(plane, [...args, `--as=${user}`])).stdout.replaceAll(`--as=${user}`, '--as'));
      // The two read the cluster at slightly different moments, while the controller manager still works on it.
      await until(`${command[0]} to tell both the same`, async () => {
        const [operator, admin] = await Promise.all([reportAs('operator'), reportAs('root')]);
        expect(operator).toEqual(admin);
        return true;
      });
    }
    const bundleAs = async (user) => {
      const file = path.join(plane.dir, `${user}.tar.gz`);
      await plugin(plane, ['bundle', 'train', ...driver, '--file', file, `--as=${user}`]);
      return outputOf({ command: 'tar', args: ['-xOzf', file], env: plane.env });
    };
    await plane.mustKubectl(['create', 'rolebinding', 'tenant', '--clusterrole=view', '--user=tenant']);
    expect(await bundleAs('operator')).not.toContain('you may not read this');
    expect(await bundleAs('tenant')).toContain('you may not read this');
  });

  const READ = [
    'watch computedomains default',
    'list computedomaincliques default',
    ...['pods', 'resourceclaims', 'events'].map((kind) => `list ${kind} default`),
  ];
  const WRITE = ['create computedomains default', 'patch computedomains default', 'delete computedomains default'];
  const NEVER = [
    'patch computedomains/status default',
    'update computedomaincliques default',
    'list computedomains',
    'list resourceclaims',
    'list nodes',
  ];

  test.each([
    ['view', READ],
    ['edit', [...READ, ...WRITE]],
    ['admin', [...READ, ...WRITE]],
  ])('extends the built-in %s role', async (role, granted) => {
    await plane.mustKubectl(['create', 'rolebinding', role, '-n', 'default', '--clusterrole', role, '--user', role]);
    await expect.poll(() => allowed(role, [...READ, ...WRITE, ...NEVER])).toEqual(granted);
  });
});

// It adds rights that the tests above expect the controller to lack, so it comes last.
describe('with automatic domains, the controller', () => {
  const domains = { resource: DOMAINS, namespace: 'default' };
  const domain = (name, labels) => ({
    metadata: { name, labels },
    spec: { channel: { resourceClaimTemplate: { name } } },
  });
  let controller: Api;

  beforeAll(async () => {
    const items = render({}, { namespace: DRIVER_NAMESPACE }).filter(({ metadata }) => /-webhook$/.test(metadata.name));
    await plane.mustKubectl(['create', '-f', '-'], JSON.stringify({ apiVersion: 'v1', kind: 'List', items }));
    controller = await apiWith(await plane.api.token(DRIVER_NAMESPACE, CONTROLLER_ACCOUNT));
    const user = `system:serviceaccount:${DRIVER_NAMESPACE}:${CONTROLLER_ACCOUNT}`;
    const probe = { apiVersion: DOMAINS.apiVersion, kind: DOMAINS.kind, ...domain('probe') };
    await until('the policy', async () => (await plane.dryRunAs(user, domains, probe)).includes('only automatic'));
  });

  test('creates, changes and deletes an automatic domain', async () => {
    const ref = { ...domains, name: 'made' };
    await controller.create(domains, domain(ref.name, { [AUTOMATIC_LABEL]: ref.name }));
    await controller.merge(ref, { metadata: { annotations: { [KEEP_WARM_ANNOTATION]: '1m' } } });
    await controller.delete(ref);
    expect(await plane.api.get(ref)).toBeUndefined();
  });

  test.each([
    ['written', undefined],
    ['copied', { [AUTOMATIC_LABEL]: 'made' }],
  ])('cannot create, delete or take over a domain that a user has %s', async (name, labels) => {
    const ref = { ...domains, name };
    await expectRefusal(controller.create(domains, domain(name, labels)), 'only automatic domains');
    await plane.api.create(domains, domain(name, labels));
    await expectRefusal(controller.delete(ref), 'only automatic domains');
    const takeOver = { metadata: { labels: { [AUTOMATIC_LABEL]: name } } };
    await expectRefusal(controller.merge(ref, takeOver), 'may not make a domain automatic');

    await controller.merge(ref, { metadata: { finalizers: [DOMAIN_LABEL] } });
    await plane.api.delete(ref);
    await controller.merge(ref, { metadata: { finalizers: null } });
    expect(await plane.api.get(ref)).toBeUndefined();
  });
});

/** What the chart's policies refuse the controller. Every other scenario fails if they refuse the real one anything. */
import { randomUUID } from 'node:crypto';
import path from 'node:path';
import {
  CLIQUES,
  DAEMON_CONTAINER,
  DOMAIN_LABEL,
  DOMAINS,
  FINALIZER,
  HINT_LABEL,
  KEEP_WARM_ANNOTATION,
  MAX_NODES_LIMIT,
  RESTARTS_ANNOTATION,
} from '@compute-domains/api/names';
import { HEALTH_CONDITION, QUARANTINE_TAINT } from '@compute-domains/api/node-health';
import { claimTemplates } from '@compute-domains/controller/cache/resources';
import { workloadClaimTemplate } from '@compute-domains/controller/children/template-manifests';
import { DAEMON_POD_LABELS } from '@compute-domains/controller/daemon-pod-settings';
import { DAEMON_SETS, EVENTS, LEASES, NODES, PODS } from '@compute-domains/kube/client/resource';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { Api, clientFor } from '../harness/control-plane/api.ts';
import {
  CONTROLLER_ACCOUNT,
  DAEMON_ACCOUNT,
  DRIVER_NAMESPACE,
  startCluster,
} from '../harness/control-plane/cluster.ts';
import type { ControlPlane } from '../harness/control-plane/control-plane.ts';
import { Dra } from '../harness/control-plane/dra.ts';
import { writeKubeconfig } from '../harness/control-plane/kubeconfig.ts';

const namespace = DRIVER_NAMESPACE;
const FROM_SECRET = { name: 'TOKEN', valueFrom: { secretKeyRef: { name: 'granted', key: 'token' } } };
const GRANTED = { capabilities: { add: ['IPC_LOCK'] } };
let plane: ControlPlane;
let controller: Api;

beforeAll(async () => {
  plane = await startCluster({
    controllerManager: false,
    apiServerFlags: ['--allow-privileged'],
    chartValues: {
      controller: { leaderElection: { existingLease: 'shared' } },
      daemon: { extraEnv: [FROM_SECRET], securityContext: GRANTED },
    },
  });
  const token = await plane.api.token(namespace, CONTROLLER_ACCOUNT);
  const file = writeKubeconfig(path.join(plane.dir, 'controller'), { ...plane, server: plane.server, token });
  controller = new Api(await clientFor(file, 'test'));
});
afterAll(async () => {
  controller?.client.close();
  await plane?.stop();
});

const expectRefusal = (request, reason) =>
  expect(request).rejects.toMatchObject({ code: 403, message: expect.stringContaining(reason) });

/** Has an administrator create an object, and returns its reference. */
async function existing(collection, body) {
  const name = body.metadata?.name ?? randomUUID();
  await plane.api.create(collection, { ...body, metadata: { ...body.metadata, name } });
  return { ...collection, name };
}

const FOREIGN_OWNER = { ownerReferences: [{ apiVersion: 'v1', kind: 'Pod', name: 'x', uid: 'x' }] };
const FOREIGN_FINALIZER = { finalizers: ['example.test/x'] };

describe('on a Node, the controller', () => {
  const metadata = { labels: { pool: 'gpu', [DOMAIN_LABEL]: 'a' }, annotations: { note: 'kept' } };
  const node = () =>
    existing({ resource: NODES }, { metadata, spec: { taints: [{ key: 'gpu', effect: 'NoSchedule' }] } });

  test("sets and removes its own labels and annotations, and removes the kubelet plugin's label", async () => {
    const ref = await node();
    for (const value of ['a', 'b', null]) {
      await controller.merge(ref, {
        metadata: { labels: { [HINT_LABEL]: value }, annotations: { [RESTARTS_ANNOTATION]: value } },
      });
    }
    const stored = await controller.merge(ref, { metadata: { labels: { [DOMAIN_LABEL]: null } } });
    expect([stored.metadata.labels, stored.metadata.annotations]).toEqual([{ pool: 'gpu' }, { note: 'kept' }]);
  });

  test.each([
    ['cordon it', { spec: { unschedulable: true } }, 'labels and annotations of a Node'],
    ['remove its taints', { spec: { taints: null } }, 'labels and annotations of a Node'],
    ['add an owner', { metadata: FOREIGN_OWNER }, 'labels and annotations of a Node'],
    ['add a finalizer', { metadata: FOREIGN_FINALIZER }, 'labels and annotations of a Node'],
    ['add a label', { metadata: { labels: { 'compute-domains.example.test/x': 'x' } } }, 'only the labels under'],
    ['change a label', { metadata: { labels: { pool: 'cpu' } } }, 'only the labels under'],
    ['remove a label', { metadata: { labels: { pool: null } } }, 'only the labels under'],
    ['move it to another domain', { metadata: { labels: { [DOMAIN_LABEL]: 'b' } } }, 'only the labels under'],
    ['change an annotation', { metadata: { annotations: { note: 'x' } } }, 'only the annotations under'],
    ['remove an annotation', { metadata: { annotations: null } }, 'only the annotations under'],
  ])('cannot %s', async (_, patch, reason) => expectRefusal(controller.merge(await node(), patch), reason));

  test('adds and removes its own taint, which cannot be one that evicts', async () => {
    const ref = await node();
    const { taints } = (await plane.api.get(ref)).spec;
    const add = (key, effect) => controller.merge(ref, { spec: { taints: [...taints, { key, effect }] } });
    await expectRefusal(add(QUARANTINE_TAINT, 'NoExecute'), 'its own NoSchedule taint');
    await expectRefusal(add('other', 'NoSchedule'), 'its own NoSchedule taint');
    await add(QUARANTINE_TAINT, 'NoSchedule');
    expect((await controller.merge(ref, { spec: { taints } })).spec.taints).toEqual(taints);
  });

  test('writes its own condition, and nothing else through the status', async () => {
    const ref = { ...(await node()), subresource: 'status' };
    const [ready, own] = ['Ready', HEALTH_CONDITION].map((type) => ({ type, status: 'True' }));
    await plane.api.merge(ref, { status: { conditions: [ready] } });
    expect((await controller.merge(ref, { status: { conditions: [ready, own] } })).status.conditions).toHaveLength(2);
    for (const patch of [
      { status: { conditions: [own] } },
      { status: { conditions: [{ ...ready, status: 'False' }, own] } },
      { status: { allocatable: { cpu: '1' } } },
      { metadata: { labels: { pool: 'cpu' } } },
    ])
      await expectRefusal(controller.merge(ref, patch), `only the condition ${HEALTH_CONDITION}`);
  });
});

describe('of DaemonSets, the controller', () => {
  const daemonSets = { resource: DAEMON_SETS, namespace };
  const OWN = { labels: { [DOMAIN_LABEL]: 'a' }, finalizers: [FINALIZER] };
  function daemonSet({ metadata = OWN, pod = {}, container = {}, annotations } = {}) {
    const labels = { app: 'x' };
    const containers = [{ name: DAEMON_CONTAINER, image: 'daemon', ...container }];
    const spec = { serviceAccountName: DAEMON_ACCOUNT, containers, ...pod };
    return {
      metadata: { name: randomUUID(), ...metadata },
      spec: { selector: { matchLabels: labels }, template: { metadata: { labels, annotations }, spec } },
    };
  }

  const RESIDENT = { name: 'compute-domain-daemon' };

  test("creates, changes and deletes the one for every node, with what the chart's values grant", async () => {
    const metadata = RESIDENT;
    const body = daemonSet({ metadata, container: { env: [FROM_SECRET], securityContext: GRANTED } });
    const ref = { ...daemonSets, name: body.metadata.name };
    await controller.create(daemonSets, body);
    await controller.merge(ref, { metadata: { finalizers: null }, spec: daemonSet().spec });
    await controller.delete(ref);
    expect(await plane.api.get(ref)).toBeUndefined();
  });

  test('releases one that it adopted, but can neither make nor change one for a domain', async () => {
    await expectRefusal(controller.create(daemonSets, daemonSet()), 'only the DaemonSets of daemons');
    const ref = await existing(daemonSets, daemonSet());
    const containers = [{ name: DAEMON_CONTAINER, image: 'other' }];
    for (const patch of [
      { spec: { template: { spec: { containers } } } },
      { spec: { minReadySeconds: 1 } },
      { metadata: FOREIGN_OWNER },
    ])
      await expectRefusal(controller.merge(ref, patch), 'only release and delete');
    await expectRefusal(controller.merge(ref, { metadata: FOREIGN_FINALIZER }), 'no finalizer but its own');
    await controller.delete(ref);
    await controller.merge(ref, { metadata: { finalizers: null } });
    expect(await plane.api.get(ref)).toBeUndefined();
  });

  test.each([
    ["NVIDIA's kubelet plugin", {}],
    ["one that only has a domain's label", { labels: OWN.labels }],
  ])('cannot create, change, take over or delete %s', async (_, metadata) => {
    const body = daemonSet({ metadata, container: { name: 'compute-domains' } });
    await expectRefusal(controller.create(daemonSets, body), 'only the DaemonSets of daemons');
    const ref = await existing(daemonSets, body);
    await expectRefusal(controller.merge(ref, { spec: daemonSet().spec }), 'only the DaemonSets of daemons');
    await expectRefusal(controller.merge(ref, { metadata: OWN }), 'only the DaemonSets of daemons');
    await expectRefusal(controller.delete(ref), 'only the DaemonSets of daemons');
  });

  const withContext = (securityContext) => ({ container: { securityContext } });
  const withVolume = (source) => ({ pod: { volumes: [{ name: 'v', ...source }] } });
  const privileged = { name: 'init', image: 'x', securityContext: { privileged: true } };
  const otherSecret = { name: 'A', valueFrom: { secretKeyRef: { name: 'other', key: 'a' } } };
  const appArmor = { [`container.apparmor.security.beta.kubernetes.io/${DAEMON_CONTAINER}`]: 'unconfined' };
  test.each([
    ['another account', { pod: { serviceAccountName: CONTROLLER_ACCOUNT } }, 'service account'],
    ['the default account', { pod: { serviceAccountName: '' } }, 'service account'],
    ["the host's network", { pod: { hostNetwork: true } }, "host's namespaces"],
    ["the host's processes", { pod: { hostPID: true } }, "host's namespaces"],
    ["the host's IPC", { pod: { hostIPC: true } }, "host's namespaces"],
    ['a port of the host', { container: { ports: [{ containerPort: 80, hostPort: 80 }] } }, "host's namespaces"],
    ['a path of the host', withVolume({ hostPath: { path: '/data' } }), 'volumes'],
    ['a Secret as a volume', withVolume({ secret: { secretName: 'other' } }), 'volumes'],
    ['a Secret as a variable', { container: { env: [otherSecret] } }, 'only the Secrets'],
    ['a Secret as variables', { container: { envFrom: [{ secretRef: { name: 'other' } }] } }, 'only the Secrets'],
    ['a privileged container', withContext({ privileged: true }), 'no privilege'],
    ['a privileged init container', { pod: { initContainers: [privileged] } }, 'no privilege'],
    ['another capability', withContext({ capabilities: { add: ['IPC_LOCK', 'SYS_ADMIN'] } }), 'no privilege'],
    ['an SELinux type', withContext({ seLinuxOptions: { type: 'spc_t' } }), 'no privilege'],
    ['no seccomp', { pod: { securityContext: { seccompProfile: { type: 'Unconfined' } } } }, 'no privilege'],
    ['no AppArmor', withContext({ appArmorProfile: { type: 'Unconfined' } }), 'no privilege'],
    ['no AppArmor, by annotation', { annotations: appArmor }, 'no privilege'],
    ['a sysctl', { pod: { securityContext: { sysctls: [{ name: 'kernel.msgmax', value: '1' }] } } }, 'no privilege'],
  ])('cannot give its own %s', async (_, parts, reason) => {
    const body = daemonSet({ ...parts, metadata: RESIDENT });
    await expectRefusal(controller.create(daemonSets, body), reason);
    const target = await existing(daemonSets, daemonSet({ metadata: RESIDENT }));
    onTestFinished(() => plane.api.delete(target));
    const patch = [{ op: 'replace', path: '/spec/template', value: body.spec.template }];
    await expectRefusal(controller.client.write({ verb: 'patch', target, body: patch }), reason);
  });
});

describe('of claim templates, the controller', () => {
  let dra: Dra;
  let templates: object;
  const own = () =>
    workloadClaimTemplate(
      { apiVersion: dra.classes.apiVersion, domainUID: 'a', name: randomUUID() },
      'Single',
      'origin',
    );
  beforeAll(async () => {
    dra = await Dra.discover(plane.api);
    templates = { resource: claimTemplates(dra.classes.apiVersion), namespace: 'default' };
  });

  test('deletes and releases its own, even without its labels', async () => {
    const ref = { ...templates, name: (await controller.create(templates, own())).metadata.name };
    await expectRefusal(controller.merge(ref, { metadata: FOREIGN_FINALIZER }), 'no finalizer but its own');
    await plane.api.merge(ref, { metadata: { labels: null } });
    await controller.delete(ref);
    await controller.merge(ref, { metadata: { finalizers: null } });
    expect(await plane.api.get(ref)).toBeUndefined();
  });

  test.each([{}, { [DOMAIN_LABEL]: 'a' }])("cannot write a tenant's that has the labels %j", async (labels) => {
    const body = { ...own(), metadata: { name: randomUUID(), labels } };
    await expectRefusal(controller.create(templates, body), 'only the claim templates of domains');
    const ref = await existing(templates, body);
    const takeOver = { metadata: { finalizers: [FINALIZER] } };
    await expectRefusal(controller.merge(ref, takeOver), 'only the claim templates of domains');
    await expectRefusal(controller.delete(ref), 'only the claim templates of domains');
  });

  test('cannot ask for a GPU', async () => {
    const body = own();
    body.spec.spec.devices.requests.push(dra.request('gpu', 'gpu.nvidia.com'));
    await expectRefusal(controller.create(templates, body), 'only for a channel');
  });
});

test("the controller holds its own Lease, and cannot touch another's", async () => {
  const leases = { resource: LEASES, namespace };
  const hold = (name) =>
    controller.edit({ ...leases, name }, (lease) => Object.assign(lease.spec, { holderIdentity: 'a' }));
  await controller.create(leases, { metadata: { name: 'shared' } });
  for (const name of ['shared', CONTROLLER_ACCOUNT]) expect((await hold(name)).spec.holderIdentity).toBe('a');

  const body = { metadata: { name: 'theirs' } };
  await expectRefusal(controller.create(leases, body), 'only its own Lease');
  const target = await existing(leases, body);
  const stored = await plane.api.get(target);
  await expectRefusal(controller.client.write({ verb: 'update', target, body: stored }), 'cannot update');
});

test('the controller deletes daemon pods, and no other pod beside them', async () => {
  const spec = { serviceAccountName: DAEMON_ACCOUNT, containers: [{ name: 'main', image: 'x' }] };
  const pod = (labels) => existing({ resource: PODS, namespace }, { metadata: { labels }, spec });
  for (const labels of [{ [DOMAIN_LABEL]: 'a' }, DAEMON_POD_LABELS]) {
    const ref = await pod(labels);
    await controller.delete(ref);
    expect(await plane.api.get(ref)).toBeUndefined();
  }
  for (const labels of [undefined, { ...DAEMON_POD_LABELS, 'app.kubernetes.io/name': 'dra-driver-nvidia-gpu' }]) {
    await expectRefusal(controller.delete(await pod(labels)), 'only daemon pods');
  }
});

describe('on a ComputeDomain, the controller', () => {
  const metadata = { labels: { team: 'a' }, annotations: { note: 'kept' }, ...FOREIGN_FINALIZER };
  const spec = { channel: { resourceClaimTemplate: { name: 'channel' } } };
  const domain = () => existing({ resource: DOMAINS, namespace: 'default' }, { metadata, spec });

  test("deletes a rack check, which counts only in the driver's namespace and which it cannot make", async () => {
    const check = { metadata: { annotations: { 'compute-domains/rack-check': '{}' } } };
    const inNamespace = (name, body) => existing({ resource: DOMAINS, namespace: name }, { ...body, spec });
    await controller.delete(await inNamespace(namespace, check));
    await expect(controller.delete(await inNamespace('default', check))).rejects.toMatchObject({ code: 403 });
    await expectRefusal(controller.merge(await inNamespace(namespace, {}), check), 'a rack check');
  });

  test('sets its own finalizer and annotations', async () => {
    const own = { finalizers: [...metadata.finalizers, FINALIZER], annotations: { [KEEP_WARM_ANNOTATION]: '1m' } };
    expect((await controller.merge(await domain(), { metadata: own })).metadata).toMatchObject(own);
  });

  test.each([
    ["remove another's finalizer", { finalizers: [FINALIZER] }],
    ['add an owner, whose absence would delete it', FOREIGN_OWNER],
    ['change a label', { labels: { team: 'b' } }],
    ['remove an annotation', { annotations: { note: null } }],
  ])('cannot %s', async (_, patch) =>
    expectRefusal(controller.merge(await domain(), { metadata: patch }), 'only its own finalizer'),
  );
});

describe('in a clique, the controller', () => {
  const entry = (index, status) => ({ nodeName: `n${index}`, index, ipAddress: '10.0.0.1', cliqueID: 'c', status });
  const clique = (daemons) => existing({ resource: CLIQUES, namespace }, { daemons });

  test('prunes and withdraws entries, also in the largest', async () => {
    const daemons = Array.from({ length: MAX_NODES_LIMIT }, (_, index) => entry(index, 'Ready'));
    const repaired = [entry(1, 'NotReady'), ...daemons.slice(2)];
    expect((await controller.merge(await clique(daemons), { daemons: repaired })).daemons).toEqual(repaired);
  });

  test.each([
    ['mark a node Ready', { daemons: [entry(0, 'Ready')] }, 'only prune and withdraw'],
    ['add a node', { daemons: [entry(0, 'NotReady'), entry(1, 'NotReady')] }, 'only prune and withdraw'],
    ['change a label', { metadata: { labels: { [DOMAIN_LABEL]: 'b' } } }, "clique's metadata"],
    ['add another annotation', { metadata: { annotations: { note: 'x' } } }, "clique's metadata"],
    ['add a finalizer', { metadata: FOREIGN_FINALIZER }, "clique's metadata"],
  ])('cannot %s', async (_, patch, reason) =>
    expectRefusal(controller.merge(await clique([entry(0, 'NotReady')]), patch), reason),
  );
});

test("the controller records no event in another's name", async () => {
  const record = (component, reportingComponent) =>
    controller.create(
      { resource: EVENTS, namespace: 'default' },
      {
        metadata: { name: randomUUID() },
        involvedObject: { kind: 'Pod', name: 'x', namespace: 'default' },
        source: { component },
        reportingComponent,
      },
    );
  await record(CONTROLLER_ACCOUNT, CONTROLLER_ACCOUNT);
  await expectRefusal(record('kubelet', CONTROLLER_ACCOUNT), 'only in its own name');
  await expectRefusal(record(CONTROLLER_ACCOUNT, 'kubelet'), 'only in its own name');
});

import { originalOf } from '@compute-domains/api/children';
import { DOMAIN_LABEL, DOMAINS } from '@compute-domains/api/names';
import { DAEMON_SETS, NODES, PODS, refTo } from '@compute-domains/kube/client/resource';
import { expect } from 'vitest';
import { clientFor } from '../harness/control-plane/api.ts';
import { DAEMON_ACCOUNT, DRIVER_NAMESPACE } from '../harness/control-plane/cluster.ts';
import { addStockDaemonSet, provisionAsStock, STOCK_GATES } from '../harness/control-plane/stock-objects.ts';
import { isWrite } from '../harness/network/interceptor.ts';
import { processesOf } from '../harness/nodes/node-processes.ts';
import { installPeerAccounts } from '../harness/peer/peer.ts';
import { useCluster } from '../harness/scenario.ts';
import { until } from '../harness/wait.ts';
import { cliqueID } from '../harness/world.ts';

const OLD_NAMESPACE = 'old-driver';
const inCluster = useCluster({ additionalNamespaces: [OLD_NAMESPACE] });
let hasAccounts = false;
const scenario = (name, play) =>
  inCluster(name, async (world) => {
    if (!hasAccounts)
      for (const home of [DRIVER_NAMESPACE, OLD_NAMESPACE]) await installPeerAccounts(world.plane, home);
    hasAccounts = true;
    await play(world);
  });

/** Writes as NVIDIA's programs do: the whole object by update, under their own field manager. */
async function updateAsStock(world, target, change) {
  const client = await clientFor(world.plane.kubeconfig, 'compute-domain-controller');
  const write = async () => {
    const body = await client.get({ ...target, subresource: undefined });
    change(body);
    return client.write({ verb: 'update', target, body });
  };
  return until('an update without a conflict', write).finally(() => client.close());
}

const statusOf = (domain) => ({ ...domain.ref, subresource: 'status' });
/** Leaves out the patch of a workload template, which notes its origin. */
const childWrites = (controller) =>
  controller.link.http.requests
    .filter((request) => isWrite(request) && /daemonsets|resourceclaimtemplates/.test(request.path))
    .filter(({ method, path }) => !(method === 'PATCH' && /-channel(\?|$)/.test(path)))
    .map(({ method, path }) => `${method} ${path}`);

/** With no controller running, so that the daemons alone have made their entries Ready. */
async function runStockDomain(world, nodes, options) {
  const domain = await world.createDomain({ numNodes: nodes.length });
  const children = await provisionAsStock(world, domain, options);
  await domain.add(nodes);
  await until('the daemons', () => nodes.every((node) => node.pod?.isReady && domain.entry(node)?.status === 'Ready'));
  return { domain, ...children };
}

scenario(
  'a live domain with generated names is adopted, reported as outdated, and updated once empty',
  async (world) => {
    const nodes = await world.addNodes(2);
    const { domain, daemonSet, template } = await runStockDomain(world, nodes, { generateNames: true });
    const before = processesOf(nodes);

    const controller = await world.startController();
    await domain.untilReady(nodes);
    await world.settle();

    expect(processesOf(nodes)).toEqual(before);
    expect(childWrites(controller)).toEqual([]);
    await expect
      .poll(() => world.recorder.templates.current.flatMap((each) => originalOf(each) ?? []))
      .toEqual([domain.uid]);
    expect(domain.condition('DaemonSetOutdated')).toMatchObject({
      status: 'True',
      reason: 'PodsRunning',
      message: expect.stringContaining(`${DRIVER_NAMESPACE}/${daemonSet.name}`),
    });

    await domain.remove([nodes[0]]);
    await expect.poll(() => [nodes[0].pod, domain.rows.length]).toEqual([undefined, 1]);
    await world.settle();
    expect(processesOf([nodes[1]])).toEqual([before[1]]);
    expect(childWrites(controller)).toEqual([]);

    await domain.remove([nodes[1]]);
    await expect.poll(async () => (await world.api.get(daemonSet)).spec.updateStrategy.type).toBe('OnDelete');
    await expect.poll(() => domain.condition('DaemonSetOutdated')).toBeUndefined();
    expect((await world.api.get(daemonSet)).spec.template.spec).toMatchObject({
      serviceAccountName: DAEMON_ACCOUNT,
      containers: [{ image: 'compute-domains:local' }],
      resourceClaims: [{ resourceClaimTemplateName: template.name }],
    });
    await domain.add(nodes);
    await domain.untilReady(nodes);
    expect([world.recorder.daemonSets.current.length, world.recorder.templates.current.length]).toEqual([1, 2]);
    expect(world.errors()).toEqual([]);
  },
);

scenario('duplicate children get no third, stop no IMEX, and all go with the domain', async (world) => {
  const nodes = await world.addNodes(1);
  const { domain } = await runStockDomain(world, nodes, { generateNames: true });
  const before = processesOf(nodes);
  await addStockDaemonSet(world, domain, { generateNames: true });
  // The node has one daemon device, so the second pod never starts.
  await expect.poll(() => world.recorder.pods.current.length).toBe(2);

  const controller = await world.startController();
  await domain.untilReady(nodes);
  await world.settle();

  expect(processesOf(nodes)).toEqual(before);
  expect(childWrites(controller)).toEqual([]);
  await world.deleteDomains();
  expect([world.recorder.daemonSets.current, world.recorder.templates.current]).toEqual([[], []]);
  expect(world.errors()).toEqual([]);
});

scenario(
  "a status that another field manager owns loses its stale rows and becomes the controller's",
  async (world) => {
    const nodes = await world.addNodes(1);
    const { domain } = await runStockDomain(world, nodes);
    const row = { cliqueID: cliqueID(1), status: 'NotReady' };
    await updateAsStock(world, statusOf(domain), (object) => {
      const rows = [
        { ...row, name: 'long-gone', ipAddress: '127.9.0.1', index: 1 },
        { ...row, name: nodes[0].name, ipAddress: '127.9.0.2', index: 0 },
      ];
      object.status = { status: 'NotReady', nodes: rows };
    });

    await world.startController();

    await domain.untilReady(nodes);
    const { managedFields } = (await world.api.get(domain.ref)).metadata;
    const owners = managedFields.filter(({ fieldsV1 }) => fieldsV1['f:status']?.['f:nodes']);
    expect(owners).toMatchObject([{ manager: 'compute-domains-controller', operation: 'Apply' }]);
    expect(world.errors()).toEqual([]);
  },
);

/** A daemon from before cliques, played by the scenario: a running pod without a clique label. */
async function addPreCliquePod(world, domain, name, ipAddress) {
  await world.api.create({ resource: NODES }, { metadata: { name, labels: { [DOMAIN_LABEL]: domain.uid } } });
  const pod = await until('a pod', () => world.recorder.pods.current.find(({ nodeName }) => nodeName === name));
  // The scheduler's verdict must not land on top of the status below.
  await until("the scheduler's refusal", async () => (await world.api.get(refTo(PODS, pod))).status.conditions);
  const binding = { metadata: { name: pod.metadata.name }, target: { kind: 'Node', name } };
  await world.api.create(refTo(PODS, pod, 'binding'), binding);
  const status = { phase: 'Running', podIP: ipAddress, conditions: [{ type: 'Ready', status: 'True' }] };
  await world.api.merge(refTo(PODS, pod, 'status'), { status });
  return refTo(PODS, pod);
}

for (const [age, gates] of [
  ['has the clique gate off', STOCK_GATES.replace('ComputeDomainCliques=true', 'ComputeDomainCliques=false')],
  ['predates the gate', ''],
]) {
  scenario(`a domain whose DaemonSet ${age} keeps the rows that its daemons write`, async (world) => {
    const domain = await world.createDomain({ numNodes: 2 });
    await provisionAsStock(world, domain, { gates });
    const rows = [0, 1].map((index) => ({
      name: `old-node-${index}`,
      ipAddress: `127.9.0.${index + 1}`,
      cliqueID: cliqueID(1),
      index,
      status: 'Ready',
    }));
    const join = async (row) => {
      const pod = await addPreCliquePod(world, domain, row.name, row.ipAddress);
      await updateAsStock(world, statusOf(domain), (object) => {
        object.status = { status: 'NotReady', nodes: [...(object.status?.nodes ?? []), row] };
      });
      return pod;
    };
    const end = async (position) => {
      await domain.remove([rows[position]]);
      await until('its deletion', async () => (await world.api.get(pods[position])).metadata.deletionTimestamp);
      await world.api.delete(pods[position], { gracePeriodSeconds: 0 });
    };
    const pods = [await join(rows[0])];

    const controller = await world.startController();
    await domain.untilReason('WaitingForNodes');
    pods.push(await join(rows[1]));
    await domain.untilReason('AllNodesReady');

    expect(domain.object.status).toMatchObject({ status: 'Ready', nodes: rows });
    const versions = world.recorder.domains.changes.flatMap(({ after }) => (after?.status ? [after.status.nodes] : []));
    expect(versions.map((nodes) => nodes[0])).toEqual(versions.map(() => rows[0]));
    await end(0);
    await expect.poll(() => domain.rows).toEqual([rows[1]]);
    expect(childWrites(controller)).toEqual([]);

    await end(1);
    await expect.poll(() => [domain.rows, domain.condition('DaemonSetOutdated')]).toEqual([[], undefined]);
    // The condition goes as soon as the update can be made. A node that came before it had landed would get the old pod.
    await until('Kubernetes to have taken up the new template', async () => {
      const [{ metadata, status }] = await world.api.list({ resource: DAEMON_SETS });
      return metadata.generation > 1 && status.observedGeneration === metadata.generation;
    });
    const nodes = await world.addNodes(2);
    await domain.add(nodes);
    await domain.untilReady(nodes);
    expect(domain.cliques).toHaveLength(1);
    expect(world.errors()).toEqual([]);
  });
}

scenario(
  'a domain in an additional namespace is adopted and cleaned up there, and nothing is created',
  async (world) => {
    const nodes = await world.addNodes(1);
    const { domain } = await runStockDomain(world, nodes, { namespace: OLD_NAMESPACE });
    const before = processesOf(nodes);

    const controller = await world.startController({ env: { ADDITIONAL_NAMESPACES: OLD_NAMESPACE } });
    await domain.untilReady(nodes);
    expect(domain.cliques).toMatchObject([{ metadata: { namespace: OLD_NAMESPACE } }]);
    const fresh = await world.createDomain();
    await fresh.untilReason('NoNodesRequired');

    expect(processesOf(nodes)).toEqual(before);
    expect(childWrites(controller).sort()).toEqual(
      [
        `POST /apis/apps/v1/namespaces/${DRIVER_NAMESPACE}/daemonsets`,
        `POST /apis/${world.templates.apiVersion}/namespaces/default/resourceclaimtemplates`,
        `POST /apis/${world.templates.apiVersion}/namespaces/${DRIVER_NAMESPACE}/resourceclaimtemplates`,
      ].map((write) => expect.stringContaining(write)),
    );
    await domain.delete();
    const kinds = 'computedomaincliques,daemonsets,resourceclaimtemplates,pods';
    await expect.poll(() => world.plane.mustKubectl(['get', kinds, '-n', OLD_NAMESPACE, '-o', 'name'])).toBe('');
    expect(world.errors()).toEqual([]);
  },
);

scenario("the daemon shares a clique with entries and writes in the style of NVIDIA's", async (world) => {
  const nodes = await world.addNodes(1);
  const [node] = nodes;
  const domain = await world.createDomain();
  await provisionAsStock(world, domain);
  const stranger = (index) => ({
    nodeName: `stock-node-${index}`,
    ipAddress: `127.9.0.${index + 1}`,
    cliqueID: cliqueID(1),
    index,
    status: 'NotReady',
  });
  const { name, ...cliques } = domain.cliqueRef(cliqueID(1));
  const labels = { [DOMAIN_LABEL]: domain.uid, [`${DOMAIN_LABEL}.cliqueID`]: cliqueID(1) };
  world.excuse(await world.api.create(cliques, { metadata: { name, labels }, daemons: [stranger(0), stranger(2)] }));

  await domain.add(nodes);
  await until('the pod to pass its exec probe', () => node.pod?.isReady && domain.entry(node)?.status === 'Ready');
  const before = processesOf(nodes);
  expect(domain.entry(node).index).toBe(1);

  // A typed client writes back only the fields that it knows, and may order the entries as it likes.
  await world.tamper(domain.cliqueRef(cliqueID(1)), (clique) => {
    const known = ({ nodeName, ipAddress, cliqueID, index, status }) => ({
      nodeName,
      ipAddress,
      cliqueID,
      index,
      status,
    });
    clique.daemons = [...clique.daemons.map(known), stranger(3)].reverse();
  });
  const addresses = ['127.9.0.1', node.pod.ip, '127.9.0.3', '127.9.0.4'];
  await expect.poll(() => node.imex().addresses.slice(0, 4)).toEqual(addresses);
  expect(processesOf(nodes)).toEqual(before);

  await domain.remove(nodes);
  await expect.poll(() => domain.entry(node)).toBeUndefined();
  const withoutOurs = world.recorder.cliques.changes.findLast(({ after }) => after).after;
  expect(withoutOurs.daemons).toEqual([3, 2, 0].map(stranger));
  expect(world.errors()).toEqual([]);
});

scenario("after a rollback, writers that know only NVIDIA's fields can keep and delete a domain", async (world) => {
  const controller = await world.startController();
  const nodes = await world.addNodes(2);
  const domain = await world.formDomain([nodes[0]], { allocationMode: 'All' });
  const before = processesOf([nodes[0]]);
  await controller.stop();

  await domain.add(nodes);
  await until('a node to join without the controller', () => domain.entry(nodes[1])?.status === 'Ready');
  const asKnown = (object) => {
    const { numNodes, channel } = object.spec;
    const { allocationMode, resourceClaimTemplate } = channel;
    object.spec = {
      numNodes,
      channel: { allocationMode, resourceClaimTemplate: { name: resourceClaimTemplate.name } },
    };
    object.status = { status: object.status.status, nodes: object.status.nodes };
  };
  const written = await updateAsStock(world, statusOf(domain), asKnown);

  expect(Object.keys(written.status).sort()).toEqual(['nodes', 'status']);
  expect(processesOf([nodes[0]])).toEqual(before);
  // NVIDIA's controller finds them by these labels, refuses a second of any, and releases only this finalizer.
  const child = (name, target) => ({
    name,
    labels: { [DOMAIN_LABEL]: domain.uid, ...(target && { 'resource.nvidia.com/computeDomainTarget': target }) },
    finalizers: ['resource.nvidia.com/computeDomain'],
  });
  const children = [...world.recorder.daemonSets.current, ...world.recorder.templates.current];
  expect(children.map(({ metadata }) => metadata).sort((a, b) => a.name.localeCompare(b.name))).toMatchObject([
    child(`computedomain-daemon-${domain.uid}`),
    child(`computedomain-daemon-${domain.uid}`, 'Daemon'),
    child(`${domain.ref.name}-channel`, 'Workload'),
  ]);

  await world.api.delete(domain.ref);
  await updateAsStock(world, domain.ref, (object) => {
    asKnown(object);
    object.metadata.finalizers = object.metadata.finalizers.filter((finalizer) => finalizer !== DOMAIN_LABEL);
  });
  expect(await world.api.list({ resource: DOMAINS })).toEqual([]);
  // It sweeps the children that the stand-in for NVIDIA's controller has left.
  await world.startController();
});

/** The chart's defaults on full nodes, and under the admission rules of OpenShift and of GKE. One cluster has both. */
import { DOMAIN_LABEL, RESIDENT_LABEL } from '@compute-domains/api/names';
import { NODES, PODS } from '@compute-domains/kube/client/resource';
import { expect, onTestFinished } from 'vitest';
import { render } from '../chart/render.ts';
import { DAEMON_ACCOUNT, DRIVER_NAMESPACE } from '../harness/control-plane/cluster.ts';
import { useCluster } from '../harness/scenario.ts';

const CRITICAL = {
  scopeName: 'PriorityClass',
  operator: 'In',
  values: ['system-node-critical', 'system-cluster-critical'],
};
const scenario = useCluster({
  admissionPlugins: ['OwnerReferencesPermissionEnforcement'],
  admissionConfig: {
    apiVersion: 'apiserver.config.k8s.io/v1',
    kind: 'AdmissionConfiguration',
    plugins: [
      {
        name: 'ResourceQuota',
        configuration: {
          apiVersion: 'apiserver.config.k8s.io/v1',
          kind: 'ResourceQuotaConfiguration',
          limitedResources: [{ resource: 'pods', matchScopes: [CRITICAL] }],
        },
      },
    ],
  },
});

const inDriver = (world, args, input) => world.plane.mustKubectl(['-n', DRIVER_NAMESPACE, ...args], input);

/** Applies objects for the length of a test. */
async function apply(world, items) {
  const list = JSON.stringify({ apiVersion: 'v1', kind: 'List', items });
  onTestFinished(() => inDriver(world, ['delete', '--ignore-not-found', '--wait=false', '-f', '-'], list));
  await inDriver(world, ['apply', '--server-side', '-f', '-'], list);
}

/** Rolls out the chart's own pods. They run no program here, but are admitted, counted and scheduled. */
async function rollOut(world, tag) {
  const objects = render({ image: { tag } }, { namespace: DRIVER_NAMESPACE });
  const deployment = objects.find(({ kind }) => kind === 'Deployment');
  await apply(world, [deployment]);
  await inDriver(world, ['rollout', 'status', `deployment/${deployment.metadata.name}`, '--timeout=90s']);
}

/** With the chart's priority class and requests for its daemons, which a quota counts and the scheduler weighs. */
function startController(world, more = {}) {
  const [container] = render().find(({ kind }) => kind === 'Deployment').spec.template.spec.containers;
  const variables = container.env.filter(({ name }) => /^CD_DAEMON_(PRIORITY_CLASS_NAME|RESOURCES)$/.test(name));
  return world.startController({
    env: { ...Object.fromEntries(variables.map(({ name, value }) => [name, value])), ...more },
  });
}

async function allowCriticalPods(world, count) {
  const spec = { hard: { pods: `${count}` }, scopeSelector: { matchExpressions: [CRITICAL] } };
  await apply(world, [{ apiVersion: 'v1', kind: 'ResourceQuota', metadata: { name: 'critical' }, spec }]);
  await expect.poll(() => criticalPods(world)).toBe('0');
}

const criticalPods = (world) => inDriver(world, ['get', 'quota/critical', '-o', 'jsonpath={.status.used.pods}']);

async function nodesOf(world, labelSelector) {
  const pods = await world.api.list({ resource: PODS, namespace: DRIVER_NAMESPACE, labelSelector });
  return pods.filter(({ metadata }) => !metadata.deletionTimestamp).map(({ spec }) => spec.nodeName);
}

scenario(
  'OpenShift: every daemon joins as an owner of its clique, has its Node as an owner, and can delete no clique',
  async (world) => {
    await world.startController({ env: { CD_DAEMON_PRIORITY_CLASS_NAME: 'compute-domains-non-preempting' } });
    const nodes = await world.addNodes(2);
    const domain = await world.formDomain(nodes);
    const ownersOf = async ({ pod }) => (await world.api.get(pod.ref)).metadata.ownerReferences.map(({ kind }) => kind);
    await expect.poll(() => ownersOf(nodes[0])).toEqual(['DaemonSet', 'Node']);
    const [{ metadata }] = domain.cliques;
    expect(metadata.ownerReferences).toHaveLength(2);

    const asDaemon = ['-n', DRIVER_NAMESPACE, `--as=system:serviceaccount:${DRIVER_NAMESPACE}:${DAEMON_ACCOUNT}`];
    const one = await world.plane.kubectl([...asDaemon, 'delete', 'computedomaincliques', metadata.name]);
    expect(one.stderr).toContain('a daemon cannot delete a clique');
    const all = await world.plane.kubectl([...asDaemon, 'auth', 'can-i', 'deletecollection', 'computedomaincliques']);
    expect(all.stdout).toBe('no\n');

    await domain.remove(nodes);
    await world.untilIdle(nodes);
    await expect.poll(() => ownersOf(nodes[0])).toEqual(['DaemonSet']);
    expect(world.errors()).toEqual([]);
  },
);

scenario("GKE without a quota: the controller starts, and the status quotes the daemons' refusal", async (world) => {
  const nodes = await world.addNodes(1);
  await rollOut(world, '1');
  await startController(world);
  const domain = await world.createDomain();
  await domain.add(nodes);
  const { message } = await domain.untilReason('DaemonPodRefused');
  expect(message).toContain('insufficient quota to match these scopes');
});

scenario("GKE with a quota of 2N+1: a full rack fits beside NVIDIA's plugin, through an upgrade", async (world) => {
  const nodes = await world.addNodes(2);
  await allowCriticalPods(world, 2 * nodes.length + 1);
  const labels = { app: 'plugin' };
  const pod = { priorityClassName: 'system-node-critical', containers: [{ name: 'plugin', image: 'plugin' }] };
  const spec = { selector: { matchLabels: labels }, template: { metadata: { labels }, spec: pod } };
  await apply(world, [{ apiVersion: 'apps/v1', kind: 'DaemonSet', metadata: { name: 'plugin' }, spec }]);

  await rollOut(world, '2');
  const old = await startController(world);
  await world.untilIdle(nodes);
  expect(await inDriver(world, ['get', 'events', '-o', 'jsonpath={..message}'])).not.toContain('exceeded quota');

  // A quota goes on counting a deleted pod for a moment, so its successor may be refused once. Kubernetes then tries again.
  const outdated = nodes.map(({ pod }) => pod.done);
  await old.stop();
  await rollOut(world, '3');
  await startController(world, { IMAGE_NAME: 'compute-domains:3' });
  await Promise.all(outdated);
  await world.formDomain(nodes);

  await expect.poll(() => criticalPods(world)).toBe(`${2 * nodes.length}`);
  for (const selector of ['app=plugin', DOMAIN_LABEL, RESIDENT_LABEL]) {
    expect((await nodesOf(world, selector)).sort(), selector).toEqual(nodes.map(({ name }) => name));
  }
});

scenario(
  'a pod that asks for all of its node is preempted neither by its daemon nor by the controller',
  async (world) => {
    const [node] = await world.addNodes(1);
    await allowCriticalPods(world, 1);
    await startController(world);
    const domain = await world.createDomain();
    const { cpu, memory } = (await world.api.get({ resource: NODES, name: node.name })).status.allocatable;
    const resources = { requests: { cpu, memory }, claims: [{ name: 'channel' }] };
    const spec = { containers: [{ name: 'worker', image: 'worker:local', resources }] };
    const workload = await world.startPods({ templateName: `${domain.ref.name}-channel`, count: 1, spec });
    const events = () => world.plane.mustKubectl(['get', 'events', '-A', '-o', 'jsonpath={..message}']);
    await workload.untilRunning();

    const deployment = render({}, { namespace: DRIVER_NAMESPACE }).find(({ kind }) => kind === 'Deployment');
    await apply(world, [deployment]);
    await expect.poll(events).toMatch(/Preempted|not eligible due to preemptionPolicy=Never/);
    expect(await events()).not.toContain('Preempted');
    await workload.delete();
  },
);

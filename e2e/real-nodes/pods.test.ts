/** From the install to the uninstall, on three real kubelets. */
import { rmSync } from 'node:fs';
import path from 'node:path';
import {
  DOMAIN_LABEL,
  HINT_LABEL,
  HOLDER_DOMAIN,
  RESIDENT_DAEMON_SET,
  TEMPLATE_HASH_ANNOTATION,
} from '@compute-domains/api/names';
import { expect, test } from 'vitest';
import manifest from '../../package.json' with { type: 'json' };
import { DIST } from '../harness/paths.ts';
import { NVIDIA_PLUGIN_DIR } from '../harness/peer/peer.ts';
import { until } from '../harness/wait.ts';
import { IMAGE_REPOSITORY, NODES } from './rig/cluster.ts';
import { DRIVER_NAMESPACE } from './rig/config-files.ts';
import { VERSION } from './rig/operator.ts';
import { pluginFolder } from './rig/stand-in.ts';
import { poll, useStory } from './story.ts';

const NEXT_VERSION = '1.1';
const story = useStory({ name: 'pods', tags: [VERSION, NEXT_VERSION] });
const { kubectl, get, list } = story;
let installedBefore: string[];

const inDriver = (...args) => kubectl('-n', DRIVER_NAMESPACE, ...args);
const follow = (...args) => story.operator.follow(...args);
const shell = (script) => story.operator.shell(script);

const byNode = (pods) => Object.fromEntries(pods.map((pod) => [pod.spec.nodeName, pod]));
const component = (name) => list('pods', '-n', DRIVER_NAMESPACE, '-l', `app.kubernetes.io/component=${name}`);
const daemons = async () => byNode(await component('daemon'));
const workers = async () => byNode(await list('pods', '-l', 'app=training'));
const domain = () => get('computedomain', 'training');
const daemonSet = () => get('-n', DRIVER_NAMESPACE, 'daemonset', RESIDENT_DAEMON_SET);
const holder = () => get('-n', DRIVER_NAMESPACE, 'computedomain', HOLDER_DOMAIN);
const everyNode = (value) => Object.fromEntries(NODES.map((node) => [node, value]));
const mapValues = (object, pick) => Object.fromEntries(Object.entries(object).map(([k, v]) => [k, pick(v)]));
const statuses = async () =>
  Object.fromEntries(((await domain()).status.nodes ?? []).map(({ name, status }) => [name, status]));
const phases = async () => mapValues(await workers(), ({ status }) => status.phase);

/** It waits, because nobody holds the lease during a hand-over. */
function leader() {
  const holding = async () => {
    const { spec } = await get('-n', DRIVER_NAMESPACE, 'lease', 'compute-domains-controller');
    return (await component('controller')).find(({ metadata }) => spec.holderIdentity?.startsWith(metadata.name));
  };
  return until('a leader', holding, { intervalMs: 500 });
}

async function metricsOf({ metadata, spec }) {
  const target = `${metadata.name}:${spec.containers[0].ports[0].containerPort}`;
  return kubectl('get', '--raw', `/api/v1/namespaces/${DRIVER_NAMESPACE}/pods/${target}/proxy/metrics`);
}

const imexStarts = () => story.imexStarts();
const images = async () => mapValues(await daemons(), ({ spec }) => spec.containers[0].image);
/** All that a job would notice if it changed. */
const running = async () => [
  await story.identities('-A', '-l', DOMAIN_LABEL),
  await story.identities('-l', 'app=training'),
  imexStarts(),
];

/** The names to which each node's IMEX holds a TCP connection, its own included. */
async function links(config = '/imexd/imexd.cfg') {
  const reports = Object.entries(await daemons()).map(async ([node, { metadata }]) => {
    const report = await inDriver('exec', metadata.name, '--', 'nvidia-imex-ctl', '-c', config, '-N', '-j');
    const connections = Object.values(JSON.parse(report).nodes).flatMap((peer) => Object.values(peer.connections));
    return [node, connections.filter(({ status }) => status === 'CONNECTED').map(({ host }) => host)];
  });
  return Object.fromEntries(await Promise.all(reports));
}
const FULL_MESH = everyNode(NODES.map((_, index) => expect.stringMatching(`^compute-domain-daemon-\\w+-000${index}$`)));

/** Every object in the cluster, but for events, which expire, and the flow control that the API server keeps itself. */
async function everything() {
  const kinds = (await kubectl('api-resources', '--verbs=list', '-o', 'name')).split('\n');
  const wanted = kinds.filter((kind) => kind && !/^(events|componentstatuses)|flowcontrol/.test(kind));
  const names = await kubectl('get', wanted.join(','), '-A', '-o', 'name');
  // A pod of the kubelet plugin has a new name after its restart.
  return names.replace(/^(pod\/.*-kubelet-plugin)-\w+$/gm, '$1').split('\n');
}

test('the chart installs, and its controllers run without root on a read-only file system', async () => {
  await story.operator.installDriver();
  installedBefore = await everything();

  await follow('Install the chart');
  await inDriver('rollout', 'status', 'deployment/compute-domains-controller', '--timeout=2m');

  const controllers = await component('controller');
  expect(Object.keys(byNode(controllers))).toHaveLength(2);
  const exec = (...command) => inDriver('exec', controllers[0].metadata.name, '--', ...command);
  expect(await exec('id', '-u')).toBe('65532\n');
  await expect(exec('touch', '/tmp/file')).rejects.toThrow('Read-only file system');
  for (const program of ['compute-domain-controller', 'compute-domain-daemon']) {
    expect(await exec(program, '--version')).toContain(manifest.version);
  }
  await expect(exec('sh', '-c', 'command -v nvidia-imex')).rejects.toThrow('exit code 127');
  await poll(async () => metricsOf(await leader())).toMatch(/^compute_domains_leader 1$/m);
});

test('every GPU node gets a daemon, which runs no IMEX', async () => {
  await story.operator.untilIdle();
  expect(imexStarts()).toEqual(everyNode(0));
});

test('each workload pod is held until IMEX is ready on its own node, and needs no pod of ours', async () => {
  const inDriverNamespace = () => inDriver('get', 'pods,resourceclaims,daemonsets', '-o', 'name');
  const before = await inDriverNamespace();
  for (const node of NODES) story.setImexFaults(node, { state: 'INITIALIZING' });
  await follow('Try it');

  await poll(statuses).toEqual(everyNode('NotReady'));
  await poll(imexStarts).toEqual(everyNode(1));
  expect(await phases()).toEqual(everyNode('Pending'));

  story.setImexFaults('node-1');
  await poll(phases).toEqual({ 'node-1': 'Running', 'node-2': 'Pending', 'node-3': 'Pending' });

  for (const node of ['node-2', 'node-3']) story.setImexFaults(node);
  expect(await follow('Try it', 1)).toContain('channel0');
  expect(await phases()).toEqual(everyNode('Running'));
  expect(await inDriverNamespace()).toBe(before);
});

test('the IMEXes reach each other by name over the pod network', async () => {
  await poll(links).toEqual(FULL_MESH);
  const pods = await daemons();
  expect(mapValues(pods, ({ status }) => status.podIP)).toEqual(everyNode(expect.stringMatching(/^10\.244\./)));
  const { metadata, spec } = pods['node-1'];
  expect(spec.serviceAccountName).toBe('compute-domains-daemon');
  // This is the command with which NVIDIA's DaemonSet probes the daemon.
  await inDriver('exec', metadata.name, '--', 'compute-domain-daemon', '-v', '2', 'check');
  expect(await metricsOf(pods['node-1'])).toMatch(/^compute_domains_daemon_ready 1$/m);
});

test('the kubectl plugin finds the installation and the domain healthy', async () => {
  const plugin = (...args) => story.cluster.run([path.join(DIST, 'kubectl-computedomain'), ...args]);
  expect(await plugin('doctor')).toContain((await leader()).metadata.name);
  expect(await plugin('why', 'training')).toContain('Ready');
});

test('a deleted daemon pod is replaced, and its peers find the new address without restarting', async () => {
  const { metadata, status } = (await daemons())['node-2'];
  await inDriver('delete', 'pod', metadata.name);

  await poll(async () => (await domain()).status.nodes.find(({ name }) => name === 'node-2')).toMatchObject({
    status: 'Ready',
    ipAddress: expect.not.stringMatching(`^${status.podIP}$`),
  });
  await poll(links).toEqual(FULL_MESH);
  // The new pod's journal starts empty, so the domain's record is what shows its restart.
  expect(imexStarts()).toEqual(everyNode(1));
  await poll(async () => (await domain()).status.restarts?.map(({ node }) => node)).toEqual(['node-2']);
});

test("the leader's node is cut off: the standby reports it, and it returns with no IMEX restarted", async () => {
  const starts = imexStarts();
  const { nodeName } = (await leader()).spec;

  await story.cluster.setLink(nodeName, 'down');
  await poll(statuses).toEqual({ ...everyNode('Ready'), [nodeName]: 'NotReady' });
  expect((await domain()).status.status).toBe('NotReady');
  expect((await leader()).spec.nodeName).not.toBe(nodeName);

  await story.cluster.setLink(nodeName, 'up');
  await poll(statuses).toEqual(everyNode('Ready'));
  await poll(links).toEqual(FULL_MESH);
  await inDriver('rollout', 'status', 'deployment/compute-domains-controller', '--timeout=2m');
  expect(imexStarts()).toEqual(starts);
});

test('server-side applies to the running DaemonSet and to the domain stand, and start no fight', async () => {
  const starts = imexStarts();
  const intents = [await daemonSet(), await domain()].map(
    ({ apiVersion, kind, metadata: { name, namespace }, spec }) => ({
      apiVersion,
      kind,
      metadata: { name, namespace, labels: { team: 'vision' } },
      spec: kind === 'DaemonSet' ? { template: { metadata: { annotations: { team: 'vision' } } } } : spec,
    }),
  );
  const apply = async () => {
    const command = ['kubectl', 'apply', '--server-side', '--field-manager=gitops', '-f', '-'];
    for (const intent of intents) await story.cluster.run(command, JSON.stringify(intent));
  };
  const versions = async () => [await daemonSet(), await domain()].map(({ metadata }) => metadata.resourceVersion);
  const controllerWrites = async () =>
    (await metricsOf(await leader()))
      .match(/^compute_domains_api_requests_total.*(daemonsets|computedomains).*$/gm)
      .filter((line) => !/verb="(get|list|watch)"/.test(line));
  const renewal = async () => (await get('-n', DRIVER_NAMESPACE, 'lease', 'compute-domains-controller')).spec.renewTime;

  await apply();
  await poll(async () => {
    const { metadata, status } = await daemonSet();
    return status.observedGeneration === metadata.generation;
  }).toBe(true);
  const [settledVersions, settledWrites] = [await versions(), await controllerWrites()];
  // Each renewal of the lease shows that the leader has had time to answer the apply before it.
  for (let round = 0; round < 3; round++) {
    await apply();
    await poll(renewal).not.toBe(await renewal());
  }

  expect(await versions()).toEqual(settledVersions);
  expect(await controllerWrites()).toEqual(settledWrites);
  expect((await daemonSet()).spec.template.metadata.annotations).toEqual({
    team: 'vision',
    [TEMPLATE_HASH_ANNOTATION]: expect.any(String),
  });
  expect(await domain()).toMatchObject({ metadata: { labels: { team: 'vision' } }, status: { status: 'Ready' } });
  expect(imexStarts()).toEqual(starts);
});

test('the job survives the deletion of the holder domain, and of its /imexd', async () => {
  const [before, { uid }] = [await running(), (await holder()).metadata];

  await inDriver('delete', 'computedomain', HOLDER_DOMAIN);
  // NVIDIA's kubelet plugin does this in its next periodic sweep, which is minutes away.
  for (const node of NODES) rmSync(pluginFolder(story.cluster.folder, node, uid), { recursive: true });

  const template = async () => (await daemonSet()).spec.template.spec.resourceClaims[0].resourceClaimTemplateName;
  await poll(template).not.toContain(uid);
  expect(await template()).toContain((await holder()).metadata.uid);
  await poll(() => links('/run/compute-domains/imexd.cfg')).toEqual(FULL_MESH);
  expect(await statuses()).toEqual(everyNode('Ready'));
  expect(await running()).toEqual(before);
});

test('helm upgrade replaces the controllers and restarts no IMEX', async () => {
  const before = await running();

  await follow('Upgrade', 0, NEXT_VERSION);

  const image = `${IMAGE_REPOSITORY}:${NEXT_VERSION}`;
  await poll(async () => (await daemonSet()).spec.template.spec.containers[0].image).toBe(image);
  expect((await leader()).spec.containers[0].image).toBe(image);
  expect(await statuses()).toEqual(everyNode('Ready'));
  expect(await running()).toEqual(before);
});

test('once the workload has ended, the nodes get the new daemon', async () => {
  await kubectl('scale', 'deployment/training', '--replicas=0');
  await poll(images).toEqual(everyNode(`${IMAGE_REPOSITORY}:${NEXT_VERSION}`));

  await kubectl('scale', 'deployment/training', `--replicas=${NODES.length}`);
  await poll(phases).toEqual(everyNode('Running'));
  await poll(links).toEqual(FULL_MESH);
  expect(await inDriver('logs', '--tail=-1', '-l', 'app.kubernetes.io/name=compute-domains')).not.toMatch(/ ERROR /);
});

test("a driver upgrade by hand: the drained node's IMEX stops, and the node returns with a new daemon pod", async () => {
  const maintain = (heading) => story.operator.maintain('node-3', heading);
  const { metadata } = (await daemons())['node-3'];

  await maintain('Drain a node');
  const programs = await inDriver('exec', metadata.name, '--', 'sh', '-c', 'cat /proc/[0-9]*/cmdline');
  expect(programs).toContain('compute-domain-daemon');
  expect(programs).not.toContain('nvidia-imex');
  if (NVIDIA_PLUGIN_DIR) expect(await maintain('By hand')).toMatch(/kubelet-plugin.* deleted/);
  await maintain('Return a node to service');

  await poll(phases).toEqual(everyNode('Running'));
  await poll(links).toEqual(FULL_MESH);
  expect((await daemons())['node-3'].metadata.uid).not.toBe(metadata.uid);
  expect(imexStarts()).toEqual(everyNode(1));
});

test('deleting the domain and uninstalling leave nothing but the CRDs', async () => {
  await kubectl('delete', 'deployment', 'training');
  await follow('Uninstall');

  const crds = [
    'customresourcedefinition.apiextensions.k8s.io/computedomaincliques.resource.nvidia.com',
    'customresourcedefinition.apiextensions.k8s.io/computedomains.resource.nvidia.com',
    'apiservice.apiregistration.k8s.io/v1beta1.resource.nvidia.com',
  ];
  // NVIDIA's chart had brought the CRDs already.
  const added = NVIDIA_PLUGIN_DIR ? [] : crds;
  await poll(async () => (await everything()).filter((name) => !installedBefore.includes(name))).toEqual(added);
  expect(await everything()).toEqual(expect.arrayContaining(crds));
  for (const label of [DOMAIN_LABEL, HINT_LABEL]) expect(await list('nodes', '-l', label)).toEqual([]);
});

test('an uninstall that comes too early spares the job, and installing again finishes the deletion', async () => {
  await follow('Install the chart');
  await follow('Try it');
  await shell('kubectl scale deployment/training --replicas=1');
  await poll(async () => Object.values(await phases())).toEqual(['Running']);
  await story.operator.untilIdle(NODES.length - 1);
  const [node] = Object.keys(await workers());
  const [daemon, worker, starts] = await running();

  await shell('helm uninstall compute-domains -n "$NAMESPACE" --wait');
  await poll(() => component('controller')).toEqual([]);
  await poll(async () => Object.keys(await daemons())).toEqual([node]);
  expect((await daemons())[node].metadata.deletionTimestamp).toBeUndefined();
  expect(await running()).toEqual([daemon, worker, expect.objectContaining({ [node]: starts[node] })]);

  await kubectl('delete', 'deployment/training', '--cascade=foreground');
  await kubectl('delete', 'computedomain', 'training', '--wait=false');
  expect((await domain()).metadata.deletionTimestamp).toBeDefined();
  await follow('Install the chart');
  await poll(() => list('computedomains,resourceclaimtemplates')).toEqual([]);
  await story.operator.untilIdle();
}, 400_000);

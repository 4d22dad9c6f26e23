/** From the install to the uninstall, on three real kubelets. */
import { mkdirSync, rmSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import { DOMAIN_LABEL, HINT_LABEL } from '@compute-domains/api/names';
import { expect, test } from 'vitest';
import manifest from '../../package.json' with { type: 'json' };
import { DIST } from '../harness/paths.ts';
import { NVIDIA_PLUGIN_DIR } from '../harness/peer/peer.ts';
import { until } from '../harness/wait.ts';
import { IMAGE_REPOSITORY, imexFolder, NODES } from './rig/cluster.ts';
import { DRIVER_NAMESPACE } from './rig/config-files.ts';
import { VERSION } from './rig/operator.ts';
import { poll, useStory } from './story.ts';

const NEXT_VERSION = '1.1';
const story = useStory({ name: 'pods', tags: [VERSION, NEXT_VERSION] });
const { kubectl, get, list } = story;
let domainUID: string;
let installedBefore: string[];

const inDriver = (...args) => kubectl('-n', DRIVER_NAMESPACE, ...args);
const follow = (...args) => story.operator.follow(...args);
const shell = (script) => story.operator.shell(script);

const byNode = (pods) => Object.fromEntries(pods.map((pod) => [pod.spec.nodeName, pod]));
const component = (name) => list('pods', '-n', DRIVER_NAMESPACE, '-l', `app.kubernetes.io/component=${name}`);
const daemons = async () => byNode(await component('daemon'));
const workers = async () => byNode(await list('pods', '-l', 'app=training'));
const domain = () => get('computedomain', 'training');
const daemonSet = () => get('-n', DRIVER_NAMESPACE, 'daemonset', `computedomain-daemon-${domainUID}`);
const outdated = async () => (await domain()).status.conditions.some(({ type }) => type === 'DaemonSetOutdated');
const everyNode = (value) => Object.fromEntries(NODES.map((node) => [node, value]));
const mapValues = (object, pick) => Object.fromEntries(Object.entries(object).map(([k, v]) => [k, pick(v)]));
const statuses = async () =>
  Object.fromEntries(((await domain()).status.nodes ?? []).map(({ name, status }) => [name, status]));
const phases = async () => mapValues(await workers(), ({ status }) => status.phase);

/** It waits, because nobody holds the lease during a hand-over. */
function leader() {
  const holder = async () => {
    const { spec } = await get('-n', DRIVER_NAMESPACE, 'lease', 'compute-domains-controller');
    return (await component('controller')).find(({ metadata }) => spec.holderIdentity?.startsWith(metadata.name));
  };
  return until('a leader', holder, { intervalMs: 500 });
}

async function metricsOf({ metadata, spec }) {
  const target = `${metadata.name}:${spec.containers[0].ports[0].containerPort}`;
  return kubectl('get', '--raw', `/api/v1/namespaces/${DRIVER_NAMESPACE}/pods/${target}/proxy/metrics`);
}

const imexFile = (node, name) => path.join(imexFolder(story.cluster.folder, node, domainUID), name);
const imexStarts = () => story.imexStarts(domainUID);

/** The names to which each node's IMEX holds a TCP connection, its own included. */
async function links() {
  const reports = Object.entries(await daemons()).map(async ([node, { metadata }]) => {
    const report = await inDriver('exec', metadata.name, '--', 'nvidia-imex-ctl', '-c', '/imexd/imexd.cfg', '-N', '-j');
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
  return (await kubectl('get', wanted.join(','), '-A', '-o', 'name')).split('\n');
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

test('a sleeping pod keeps the image on every GPU node', async () => {
  const states = async () =>
    mapValues(byNode(await component('pre-pull')), ({ status }) => status.containerStatuses?.[0]);
  await poll(states).toEqual(everyNode(expect.objectContaining({ ready: true, restartCount: 0 })));
});

test('each workload pod is held until IMEX is ready on its own node', async () => {
  // Fault files for the stand-in IMEX go into a folder named after the domain's UID. Cordoning the nodes leaves time to
  // write them after the domain exists and before any daemon starts.
  await kubectl('cordon', ...NODES);
  await follow('Try it');
  domainUID = (await domain()).metadata.uid;
  for (const node of NODES) {
    mkdirSync(imexFile(node, '.'), { recursive: true });
    writeFileSync(imexFile(node, 'stand-in.faults'), 'state=INITIALIZING\n');
  }
  await kubectl('uncordon', ...NODES);

  await poll(statuses).toEqual(everyNode('NotReady'));
  await poll(imexStarts).toEqual(everyNode(1));
  expect(await phases()).toEqual(everyNode('Pending'));

  rmSync(imexFile('node-1', 'stand-in.faults'));
  await poll(phases).toEqual({ 'node-1': 'Running', 'node-2': 'Pending', 'node-3': 'Pending' });

  for (const node of ['node-2', 'node-3']) rmSync(imexFile(node, 'stand-in.faults'));
  expect(await follow('Try it', 1)).toContain('channel0');
  expect(await phases()).toEqual(everyNode('Running'));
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
  expect(imexStarts()).toEqual({ 'node-1': 1, 'node-2': 2, 'node-3': 1 });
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
  expect((await daemonSet()).spec.template.metadata.annotations).toEqual({ team: 'vision' });
  expect(await domain()).toMatchObject({ metadata: { labels: { team: 'vision' } }, status: { status: 'Ready' } });
  expect(imexStarts()).toEqual(starts);
});

test('helm upgrade replaces the controllers and restarts no IMEX', async () => {
  const identities = () =>
    Promise.all(
      ['app.kubernetes.io/component=daemon', 'app=training'].map((label) => story.identities('-A', '-l', label)),
    );
  const [starts, before] = [imexStarts(), await identities()];

  await follow('Upgrade', 0, NEXT_VERSION);

  // The edit of the step before has made the daemons outdated already, so only the template shows that a new leader has acted.
  const image = `${IMAGE_REPOSITORY}:${NEXT_VERSION}`;
  await poll(async () => (await daemonSet()).spec.template.spec.containers[0].image).toBe(image);
  expect((await leader()).spec.containers[0].image).toBe(image);
  await poll(outdated).toBe(true);
  expect(await identities()).toEqual(before);
  expect(await statuses()).toEqual(everyNode('Ready'));
  expect(imexStarts()).toEqual(starts);
});

test('once the workload has ended, the next one gets the new daemon', async () => {
  await kubectl('scale', 'deployment/training', '--replicas=0');
  await poll(outdated).toBe(false);

  await kubectl('scale', 'deployment/training', `--replicas=${NODES.length}`);
  await poll(phases).toEqual(everyNode('Running'));
  const images = mapValues(await daemons(), ({ spec }) => spec.containers[0].image);
  expect(images).toEqual(everyNode(`${IMAGE_REPOSITORY}:${NEXT_VERSION}`));
  expect(await inDriver('logs', '--tail=-1', '-l', 'app.kubernetes.io/name=compute-domains')).not.toMatch(/ ERROR /);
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

test('after an uninstall that came too early, installing again finishes the deletion', async () => {
  await follow('Install the chart');
  await shell('kubectl apply -f docs/examples/domain.yaml');
  await poll(async () => (await list('daemonsets', '-A', '-l', DOMAIN_LABEL)).length).toBe(1);
  await shell('helm uninstall compute-domains -n "$NAMESPACE" --wait');
  await poll(() => component('controller')).toEqual([]);
  await kubectl('delete', 'computedomain', 'training', '--wait=false');
  expect((await domain()).metadata.deletionTimestamp).toBeDefined();

  await follow('Install the chart');
  await poll(() => list('computedomains,resourceclaimtemplates', '-A')).toEqual([]);
  expect(await list('daemonsets', '-A', '-l', DOMAIN_LABEL)).toEqual([]);
});

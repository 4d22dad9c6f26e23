import { readFileSync } from 'node:fs';
import { CLIQUES, DOMAINS } from '@compute-domains/api/names';
import { DAEMON_SETS, EVENTS } from '@compute-domains/kube/client/resource';
import { expect } from 'vitest';
import { DRIVER_NAMESPACE } from '../harness/control-plane/cluster.ts';
import { installCrds } from '../harness/control-plane/crds.ts';
import { STOCK_GATES } from '../harness/control-plane/stock-objects.ts';
import { isWrite } from '../harness/network/interceptor.ts';
import { connectionsOf, processesOf } from '../harness/nodes/node-processes.ts';
import { useCluster } from '../harness/scenario.ts';
import { until } from '../harness/wait.ts';

const LEASE = 'stock';
const scenario = useCluster({
  crds: 'stock',
  chartValues: { controller: { leaderElection: { existingLease: LEASE } } },
});

const variablesOf = ({ env }) => Object.fromEntries(env.map(({ name, value }) => [name, value]));
const linesWith = ({ lines }, text) => lines.filter((line) => line.includes(text));

async function daemonPodSpec(world) {
  const [daemonSet] = await world.api.list({ resource: DAEMON_SETS, namespace: DRIVER_NAMESPACE });
  return daemonSet.spec.template.spec;
}

scenario('on stock CRDs a domain forms, fails and recovers, with the reasons in events', async (world) => {
  const controller = await world.startController();
  const [node, other] = await world.addNodes(2);
  const nodes = [node, other, ...(await world.addNodes(1, 'none'))];
  const domain = await world.createDomain({ numNodes: 3 });
  await until('its first report', () => linesWith(controller, 'reason=NoNodesJoined').length > 0);
  await domain.add(nodes);
  await domain.untilReady(nodes);
  await until('its report', () => linesWith(controller, 'reason=AllNodesReady').length > 0);
  expect(linesWith(controller, ' WARN ')).toEqual([]);
  expect(Object.keys((await world.api.get(domain.ref)).status).sort()).toEqual(['nodes', 'status']);

  node.setImexFaults({ state: 'WAITING_FOR_RECOVERY' });
  node.killImex();
  await expect.poll(() => [domain.object.status.status, domain.row(node).status]).toEqual(['NotReady', 'NotReady']);
  // The server drops the daemon's reason. It must not keep sending it.
  await world.settle();
  expect(Object.keys(domain.entry(node)).sort()).toEqual(['cliqueID', 'index', 'ipAddress', 'nodeName', 'status']);
  const events = () => world.api.list({ resource: EVENTS, fieldSelector: `involvedObject.uid=${domain.uid}` });
  await expect
    .poll(events)
    .toContainEqual(expect.objectContaining({ type: 'Warning', message: expect.stringContaining(node.name) }));
  node.setImexFaults();
  await domain.untilReady(nodes);
  await domain.remove(nodes);

  await expect.poll(() => domain.object.status).toEqual({ status: 'NotReady', nodes: [] });
  expect(linesWith(controller, 'CRDs')).toEqual([expect.stringMatching(/NVIDIA's CRDs; applying .* would add /)]);
  expect(world.errors()).toEqual([expect.stringContaining('IMEX ended; restarting it')]);
});

scenario('the CRDs can be swapped either way under a running domain', async (world) => {
  const controller = await world.startController();
  const nodes = await world.addNodes(3);
  const domain = await world.formDomain(nodes.slice(0, 2), { numNodes: 1 });
  const before = processesOf([nodes[0]]);
  const since = world.recorder.domains.changes.length;
  const stored = async () => (await world.api.get(domain.ref)).status;

  for (let round = 0; round < 2; round++) {
    await installCrds(world.api, 'ours');
    await expect.poll(stored).toMatchObject({ readyNodes: 2, conditions: [{ reason: 'AllNodesReady' }] });
    await installCrds(world.api, 'stock');
    await expect.poll(async () => Object.keys(await stored()).sort()).toEqual(['nodes', 'status']);
    await expect.poll(() => linesWith(controller, 'CRDs')).toHaveLength(3 + 2 * round);
  }
  const seen = world.recorder.domains.changes.slice(since).map(({ after }) => after.status.status);
  expect(new Set(seen)).toEqual(new Set(['Ready']));

  // The rows were last written by apply as one atomic value, and are now a map-list.
  await domain.remove([nodes[1]]);
  await domain.add([nodes[2]]);
  await domain.untilReady([nodes[0], nodes[2]]);
  expect(processesOf([nodes[0]])).toEqual(before);
  expect(world.errors()).toEqual([]);
});

const stockFlags = {
  'pod-name': 'stock-pod',
  namespace: DRIVER_NAMESPACE,
  'image-name': 'registry.example.com:5000/driver:v1',
  'log-verbosity-cd-daemon': '6',
  'max-nodes-per-imex-domain': '4',
  'cd-daemon-image-pull-secret-names': 'first,second',
  'cd-daemon-priority-class-name': 'system-node-critical',
  'imex-config-overrides': 'LOG_LEVEL=2,IMEX_WAIT_FOR_QUORUM=NONE,',
  'additional-namespaces': DRIVER_NAMESPACE,
  'imex-mode': 'driverManaged',
  'imex-isolation': 'domain',
  'leader-election-enabled': 'true',
  'leader-election-lease-lock-namespace': DRIVER_NAMESPACE,
  'leader-election-lease-duration': '1m30s',
  'leader-election-renew-deadline': '1m',
  'leader-election-retry-period': '1.5s',
  v: '5',
  'logging-format': 'json',
  'feature-gates': STOCK_GATES,
  'kube-api-qps': '50.5',
  'kube-api-burst': '100',
  'metrics-path': '/stock-metrics',
  vmodule: 'controller=6',
  'pprof-path': '/debug/pprof',
  'log-flush-frequency': '5s',
  'log-text-split-stream': 'false',
  'log-json-split-stream': 'true',
  'log-text-info-buffer-size': '0',
  'log-json-info-buffer-size': '2Ki',
};
const asVariables = (flags) =>
  Object.fromEntries(Object.entries(flags).map(([name, value]) => [name.toUpperCase().replaceAll('-', '_'), value]));
const asArguments = (flags) => Object.entries(flags).map(([name, value]) => `--${name}=${value}`);

for (const [form, give] of [
  ['flags', (flags) => ({ args: asArguments(flags) })],
  ['variables', (flags) => ({ env: asVariables(flags) })],
]) {
  scenario(`every setting of NVIDIA's controller is honoured, given as ${form}`, async (world) => {
    await world.plane.mustKubectl(['delete', 'lease', LEASE, '-n', DRIVER_NAMESPACE, '--ignore-not-found']);
    const controller = await world.startController(give({ ...stockFlags, 'leader-election-lease-lock-name': LEASE }));
    world.maxNodes = 4;
    const [node] = await world.addNodes(1);
    await world.formDomain([node]);

    const pod = await daemonPodSpec(world);
    expect(pod).toMatchObject({
      priorityClassName: 'system-node-critical',
      imagePullSecrets: [{ name: 'first' }, { name: 'second' }],
      containers: [{ image: stockFlags['image-name'], command: ['compute-domain-daemon', '-v', '6', 'run'] }],
    });
    expect(variablesOf(pod.containers[0]).FEATURE_GATES.split(',').sort()).toEqual(STOCK_GATES.split(',').sort());
    expect(node.hosts()).toHaveLength(4);
    const config = readFileSync(`${node.imexDir}/imexd.cfg`, 'utf8');
    expect(config.match(/^(LOG_LEVEL|IMEX_WAIT_FOR_QUORUM)=.*/gm)).toEqual([
      'LOG_LEVEL=2',
      'IMEX_WAIT_FOR_QUORUM=NONE',
    ]);
    const held = await world.plane.mustKubectl(['get', 'lease', LEASE, '-n', DRIVER_NAMESPACE, '-o', 'json']);
    expect(JSON.parse(held).spec).toMatchObject({
      holderIdentity: expect.stringMatching(/^stock-pod-[0-9a-f-]{36}$/),
      leaseDurationSeconds: 90,
    });
    await expect
      .poll(async () => (await controller.fetch('/stock-metrics')).text())
      .toContain('\nnvidia_dra_compute_domain_info{status="Ready"} 1\n');
    expect(controller.lines.map((line) => JSON.parse(line).level)).toContain('debug');
    expect(world.errors()).toEqual([]);
  });
}

scenario("the daemon takes NVIDIA's settings as flags before its command, with no variable", async (world) => {
  await world.startController({ env: { MAX_NODES_PER_IMEX_DOMAIN: '3', IMEX_CONFIG_OVERRIDES: 'LOG_LEVEL=1' } });
  const [node] = await world.addNodes(1);
  const names = [
    ...['compute-domain-uuid', 'compute-domain-name', 'compute-domain-namespace', 'node-name'],
    ...['pod-ip', 'pod-uid', 'pod-name', 'pod-namespace', 'max-nodes-per-imex-domain', 'imex-config-overrides'],
    ...['feature-gates', 'logging-format', 'kubeconfig', 'http-endpoint', 'work-dir', 'imex-state-dir'],
  ];
  node.launcher = ({ command, args, env }) => {
    const flags = names.flatMap((name) => [`--${name}`, env[name.toUpperCase().replaceAll('-', '_')]]);
    const unused = ['-vmodule=main=4', '--log-flush-frequency', '5s', '--log-text-split-stream'];
    const { PATH, IMEX_DIR, HOSTS_FILE } = env;
    const all = [...flags, '--resident', '-cliqueid', env.CLIQUE_ID, ...unused, ...args];
    return { command, args: all, env: { PATH, IMEX_DIR, HOSTS_FILE } };
  };

  const domain = await world.formDomain([node]);

  expect(domain.entry(node)).toMatchObject({ cliqueID: node.cliqueID, ipAddress: node.pod.ip });
  expect(node.hosts()).toHaveLength(3);
  expect(readFileSync(`${node.imexDir}/imexd.cfg`, 'utf8')).toContain('\nLOG_LEVEL=1\n');
});

scenario('with ComputeDomainCliques=false the controller says that it uses cliques, and does', async (world) => {
  const controller = await world.startController({ env: { FEATURE_GATES: 'ComputeDomainCliques=false,' } });

  const domain = await world.formDomain(await world.addNodes(1));

  expect(domain.cliques).toHaveLength(1);
  expect(linesWith(controller, 'ComputeDomainCliques')).toEqual([expect.stringContaining('has no effect')]);
});

scenario('hostManaged makes only a Single workload template, and the domain is always Ready', async (world) => {
  const env = { IMEX_MODE: 'hostManaged', FEATURE_GATES: 'HostManagedIMEXDaemon=true,' };
  const controller = await world.startController({ env });
  const domain = await world.createDomain({ numNodes: 4, allocationMode: 'All' });
  await domain.add(await world.addNodes(1));

  await until('the domain to be Ready', () => domain.object?.status?.status === 'Ready');
  await world.settle();

  expect(domain.object.metadata.finalizers).toEqual(['resource.nvidia.com/computeDomain']);
  expect(domain.object.status).toEqual({ status: 'Ready', nodes: [] });
  const templates = await world.api.list({ resource: world.templates });
  expect(templates.map(({ spec }) => spec.spec.devices.config[0].opaque.parameters)).toEqual([
    {
      apiVersion: 'resource.nvidia.com/v1beta1',
      kind: 'ComputeDomainChannelConfig',
      domainID: domain.uid,
      allocationMode: 'Single',
    },
  ]);
  const writes = controller.link.http.requests.filter(isWrite).map(({ path }) => path);
  expect(writes.filter((path) => path.includes('daemonsets') || path.includes(CLIQUES.plural))).toEqual([]);
  await domain.delete();
  expect([await world.api.list({ resource: world.templates }), await world.api.list({ resource: DOMAINS })]).toEqual([
    [],
    [],
  ]);
});

/** Computed apart from the product: FNV-1a in decimal, with each digit replaced. */
function hashOf(uid) {
  const hash = [...Buffer.from(uid)].reduce((sum, byte) => ((sum ^ BigInt(byte)) * 16777619n) % 2n ** 32n, 2166136261n);
  return [...String(hash)].map((digit) => '456789bcdf'[digit]).join('');
}

for (const [format, prefixOf] of [
  ['hashed', (uid) => `compute-domain-daemon-${hashOf(uid)}`],
  ['plain', () => 'compute-domain-daemon'],
]) {
  scenario(`IMEXes find each other by ${format} DNS names`, async (world) => {
    await world.startController({ env: { DNS_NAME_FORMAT: format, MAX_NODES_PER_IMEX_DOMAIN: '3' } });
    const nodes = await world.addNodes(2);
    const domain = await world.formDomain(nodes);

    await expect.poll(() => connectionsOf(nodes)).toEqual([2, 2]);
    const names = ['0000', '0001', '0002'].map((index) => `${prefixOf(domain.uid)}-${index}`);
    for (const node of nodes) {
      const hosts = readFileSync(node.hostsFile, 'utf8');
      expect(readFileSync(`${node.imexDir}/nodes.cfg`, 'utf8')).toBe(`${names.join('\n')}\n`);
      expect(hosts).toContain(`\n${node.pod.ip}\t${names[domain.entry(node).index]}\n`);
      expect(hosts).toContain(`\n127.0.0.2\t${names[2]}\n`);
    }
  });
}

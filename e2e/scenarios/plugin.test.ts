import { readFileSync, writeFileSync } from 'node:fs';
import path from 'node:path';
import { DAEMON_DEVICE_CLASS, DOMAIN_LABEL, GROUP, RACK_LABEL } from '@compute-domains/api/names';
import { CRDS, EVENTS, LEASES, NODES, PODS } from '@compute-domains/kube/client/resource';
import { load, YAML11_SCHEMA } from 'js-yaml';
import { expect, onTestFinished } from 'vitest';
import { DAEMON_ACCOUNT, DRIVER_NAMESPACE } from '../harness/control-plane/cluster.ts';
import { installCrds } from '../harness/control-plane/crds.ts';
import { DEVICE_TYPES } from '../harness/control-plane/dra.ts';
import { writeKubeconfig } from '../harness/control-plane/kubeconfig.ts';
import { openLink, openRelay } from '../harness/network/link.ts';
import { CHART, tool } from '../harness/paths.ts';
import { outputOf } from '../harness/processes/child.ts';
import { SHORT_LEASE } from '../harness/processes/controller-process.ts';
import { useCluster } from '../harness/scenario.ts';
import { until } from '../harness/wait.ts';
import { plugin, pluginOnTerminal, startPlugin, viewerOf } from '../operator/plugin.ts';

const scenario = useCluster();

const ESCAPE = '\x1b';
const json = async (plane, args, env) => JSON.parse((await plugin(plane, [...args, '-o', 'json'], env)).stdout);

function throughRelay(plane, relay) {
  const file = path.join(plane.dir, `kubeconfig-via-${relay.port}`);
  writeFileSync(file, readFileSync(plane.kubeconfig, 'utf8').replace(plane.server, relay.url));
  return { KUBECONFIG: file };
}

scenario('list, status and why show a domain, healthy and broken, to an administrator and a tenant', async (world) => {
  const { plane } = world;
  await world.startController({ env: SHORT_LEASE });
  const nodes = [...(await world.addNodes(2, 1)), ...(await world.addNodes(1, 2))];
  await plane.mustKubectl(['create', 'namespace', 'other']);
  await world.createDomain({ name: 'no', namespace: 'other', numNodes: 2 });
  const domain = await world.formDomain(nodes, { name: 'train' });
  const tenant = await viewerOf(plane, ['default']);

  expect(await plugin(plane, ['status', 'train'])).toEqual({
    code: 0,
    stderr: '',
    stdout: `default/train is Ready (AllNodesReady): 3 of 3 nodes ready in 2 cliques

CLIQUE      READY  0         5         10        15
6a130f54~1  2/2    # # . . . . . . . . . . . . . . . .
6a130f54~2  1/1    # . . . . . . . . . . . . . . . . .
# ready  . free slot
`,
  });
  expect((await plugin(plane, ['list', '-A'])).stdout).toMatch(
    /^NAMESPACE +NAME +STATUS +NODES +CLIQUES +REASON +AGE\ndefault +train +Ready +3\/3 +2 +AllNodesReady +\w+\nother +no +NotReady +0\/2 +0 +NoNodesJoined +\w+\n$/,
  );
  const yaml = (await plugin(plane, ['why', 'no', '-A', '-oyaml'])).stdout;
  expect(load(yaml, { schema: YAML11_SCHEMA })).toEqual(await json(plane, ['why', 'cdomain/no', '-n=other']));
  expect(await json(plane, ['why', 'train'], tenant)).toMatchObject({ status: 'Ready', source: 'status' });

  const failing = nodes.slice(1);
  for (const node of failing) node.setImexFaults({ exitAtStart: 'NV_ERR_IN_USE' });
  for (const node of failing) node.killImex();
  await until('the causes', () => failing.every((node) => domain.entry(node).message?.includes('NV_ERR_IN_USE')));
  await until('the status', () => domain.object.status.readyNodes === 1 && /NV_ERR/.test(domain.condition().message));
  await until('the restarts', () => domain.object.status.restarts?.length >= failing.length);

  const why = await plugin(plane, ['why', 'train', '--context', 'local']);
  expect(why.code).toBe(1);
  expect(why.stdout).toMatch(
    /^X IMEXExited on 2 nodes\n {2}- rack1-node02, rack2-node01: .*NV_ERR_IN_USE\n {2}Next: /m,
  );
  expect(why.stdout).toContain(`kubectl logs -n ${DRIVER_NAMESPACE} pod/${nodes[1].pod.ref.name} --context=local`);

  const coloured = await pluginOnTerminal(plane, ['status', 'train']);
  const plain = await pluginOnTerminal(plane, ['status', 'train'], { NO_COLOR: '1' });
  expect(coloured.stdout).toContain(`${ESCAPE}[31m✗`);
  expect(plain.stdout).not.toContain(ESCAPE);
  expect(plain.stdout).toMatch(/…2 +0\/1 +✗ · /);
  expect(plain.stdout).toMatch(/^rack2-node01 .* 0 +IMEXExited/m);

  const tenantsWhy = await plugin(plane, ['why', 'train'], tenant);
  expect(tenantsWhy.code).toBe(1);
  expect(tenantsWhy.stdout).toContain('NV_ERR_IN_USE');
  expect(tenantsWhy.stdout).toContain('Could not see cliques, daemon pods, node labels, the controller');
  expect(await plugin(plane, ['list'], tenant)).toMatchObject({
    stdout: expect.stringMatching(/train +NotReady +1\/3/),
    stderr: expect.stringContaining('Could not see'),
  });
  const operator = await viewerOf(plane, ['default', DRIVER_NAMESPACE]);
  expect(await json(plane, ['why', 'train', '--driver-namespace', DRIVER_NAMESPACE], operator)).toMatchObject({
    source: 'daemons',
    causes: [{ reason: 'IMEXExited' }, { reason: 'IMEXRestarted' }],
  });
});

scenario('wait ends when enough nodes are ready, and with the causes when time is up', async (world) => {
  const { plane } = world;
  await world.startController();
  const nodes = await world.addNodes(2);
  const domain = await world.formDomain(nodes.slice(0, 1), { name: 'train', numNodes: 0 });
  expect((await plugin(plane, ['wait', 'train', '--timeout=0'])).code).toBe(0);

  const timedOut = await pluginOnTerminal(plane, ['wait', 'train', '--nodes=2', '--timeout=5s'], { NO_COLOR: '1' });
  expect(timedOut.code).toBe(1);
  expect(timedOut.stdout).toContain(
    `\r${ESCAPE}[K[${'█'.repeat(20)}${'·'.repeat(20)}] 1/2 nodes ready, WaitingForNodes`,
  );
  expect(timedOut.stdout).toMatch(/timed out waiting for default\/train.*○ WaitingForNodes\s+- 1 of 2 nodes joined/s);

  const doomed = await world.createDomain({ name: 'doomed', numNodes: 1 });
  const relay = await openRelay(plane);
  const cutOff = startPlugin(plane, ['wait', 'train', '--nodes', '2'], throughRelay(plane, relay));
  const waits = [
    cutOff,
    startPlugin(plane, ['wait', 'train', '--nodes', '2'], await viewerOf(plane, ['default'])),
    startPlugin(plane, ['wait', 'doomed', '--timeout=-1s']),
  ];
  await until('the first lines', () => waits.every(({ lines }) => lines.length > 0));
  await doomed.delete();
  expect((await waits.pop().exited).code).toBeGreaterThan(0);
  relay.cut();
  await until('the complaint', () => cutOff.lines.some((line) => line.includes('cannot reach the cluster')));
  relay.open();
  await domain.add(nodes);
  for (const { exited, lines } of waits) {
    expect((await exited).code).toBe(0);
    expect(lines[0]).toMatch(/^\d+s: 1\/2 nodes ready, WaitingForNodes$/);
    expect(lines).toContain('default/train is Ready (AllNodesReady): 2 of 2 nodes ready in 1 clique');
    expect(lines.join()).not.toContain(ESCAPE);
  }
  relay.close();
});

scenario(
  'a Ready that a dead controller left behind is not believed, nor is text from the cluster obeyed',
  async (world) => {
    const { plane } = world;
    const controller = await world.startController({ env: SHORT_LEASE });
    const [node] = await world.addNodes(1);
    const domain = await world.formDomain([node], { name: 'train' });
    await world.settle();
    await controller.stop();
    await world.createDomain({ name: 'new' });
    expect(await json(plane, ['why', 'train'])).toMatchObject({
      status: 'Ready',
      causes: [{ reason: 'ControllerDown', blocking: false }],
    });

    node.setImexFaults({ state: 'WAITING_FOR_RECOVERY' });
    await until('the entry', () => domain.entry(node).status === 'NotReady');
    const hostile = `${ESCAPE}]0;title\x07${ESCAPE}[2Jev\u009bil\r\n\u202eline`;
    node.pod.daemon.signal('SIGSTOP');
    await world.tamper(domain.cliqueRef(node.cliqueID), ({ daemons }) => {
      daemons[0].message = hostile;
      daemons.push({ nodeName: hostile, ipAddress: hostile, cliqueID: hostile, index: 1, message: hostile });
    });
    expect(domain.object.status.status).toBe('Ready');
    const report = await json(plane, ['why', 'train']);
    expect([report.status, report.reason]).toEqual(['NotReady', 'NodesNotReady']);
    expect(report.causes.map(({ reason }) => reason)).toEqual(['IMEXNotReady', 'ControllerDown', 'StatusStale']);
    expect((await plugin(plane, ['wait', 'train', '--timeout=0'])).code).toBe(1);
    expect(await plugin(plane, ['list'])).toMatchObject({
      stdout: expect.stringMatching(/new +NotReady .* StatusMissing .*\ntrain +NotReady /),
      stderr: expect.stringContaining('no controller is leading'),
    });
    for (const args of [['why'], ['status', '-o', 'wide'], ['status', '-o', 'yaml']]) {
      const { stdout } = await plugin(plane, [...args, 'train']);
      expect(stdout).toMatch(/ev ?\w* line/);
      expect(stdout.replaceAll('\n', '')).not.toMatch(/[\p{Cc}\p{Cf}]/u);
    }
    node.pod.daemon.signal('SIGCONT');
    node.setImexFaults();
    await world.startController();
    await domain.untilReady([node]);
  },
);

scenario('wait sends nothing while nothing changes, and why reads no more when the fleet grows', async (world) => {
  const { api, plane } = world;
  await world.startController();
  const [node] = await world.addNodes(1);
  const domain = await world.createDomain({ name: 'train' });
  node.setImexFaults({ state: 'WAITING_FOR_RECOVERY' });
  const job = await world.startJob({ name: 'work', templateName: 'train-channel', count: 1 });
  await until('the entry', () => domain.entry(node)?.reason === 'IMEXNotReady');
  const link = await openLink(plane);
  onTestFinished(() => link.close());
  const env = throughRelay(plane, link.tcp);

  const objectsRead = async () => {
    const from = link.http.requests.length;
    expect((await plugin(plane, ['why', 'job/work'], env)).stdout).toContain('IMEXNotReady');
    const paths = link.http.requests
      .slice(from)
      .map(({ path }) => path)
      .filter((path) => !path.includes('/default/'));
    const replies = await Promise.all(paths.map((path) => api.client.getPath(path).catch(() => ({}))));
    return replies
      .flatMap(({ items = [] }) => items.map(({ metadata }) => metadata.name))
      .filter((name) => name.startsWith('crowd'));
  };
  const { dra } = world.simulator;
  await api.create(
    { resource: NODES },
    { metadata: { name: 'crowd', labels: { [RACK_LABEL]: 'other.1', [DOMAIN_LABEL]: 'other' } } },
  );
  await api.create({ resource: dra.slices }, dra.slice('crowd', 'crowd', DEVICE_TYPES));
  const inDriver = (resource, body) =>
    api.create({ resource, namespace: DRIVER_NAMESPACE }, { metadata: { name: 'crowd' }, ...body });
  await inDriver(dra.claims, { spec: {} });
  await inDriver(EVENTS, { involvedObject: { kind: 'Pod', namespace: DRIVER_NAMESPACE, name: 'crowd' } });
  await inDriver(PODS, {
    spec: {
      serviceAccountName: DAEMON_ACCOUNT,
      schedulingGates: [{ name: 'x' }],
      containers: [{ name: 'x', image: 'x' }],
    },
  });
  expect(await objectsRead()).toEqual([]);

  const waiting = startPlugin(plane, ['wait', 'job/work'], env);
  await until('the first line', () => waiting.lines.length > 0);
  const reads = () => link.http.requests.filter(({ path }) => !path.includes('watch=')).length;
  const before = reads();
  node.setImexFaults({ exitAtStart: 'no GPU' });
  node.killImex();
  await until('the next reason', () => waiting.lines.some((line) => line.includes('IMEXExited')));
  expect(reads()).toBe(before);
  node.setImexFaults();
  expect((await waiting.exited).code).toBe(0);
  await job.delete();
  await plane.mustKubectl([
    'delete',
    'pod,resourceclaim,event,resourceslice,node',
    'crowd',
    '-n',
    DRIVER_NAMESPACE,
    '--ignore-not-found',
  ]);
});

scenario('doctor finds what is missing, a second controller and stale labels', async (world) => {
  const { api, plane } = world;
  const results = async (env) => {
    const { code, stdout } = await plugin(plane, ['doctor', '-o', 'json'], env);
    const { checks } = JSON.parse(stdout);
    return { code, checks, brief: checks.map(({ name, result }) => `${name} ${result}`).join(', ') };
  };
  await api.create({ resource: NODES }, { metadata: { name: 'left-over', labels: { [DOMAIN_LABEL]: 'dead-uid' } } });
  await plane.mustKubectl(['delete', 'deviceclasses', '--all']);
  const template = [
    'template',
    'compute-domains',
    CHART,
    '-n',
    DRIVER_NAMESPACE,
    '--set',
    'image.repository=x,automaticDomains.enabled=false',
  ];
  const args = [...template, '--show-only', 'templates/controller.yaml'];
  await plane.mustKubectl(['create', '-f', '-'], await outputOf({ command: tool('helm'), args, env: plane.env }));
  const ill = await results();
  expect(ill).toMatchObject({
    code: 1,
    brief:
      'CRDs Pass, DeviceClasses Fail, Devices Fail, RackLabels Warn, NodeHealth Pass, Leader Fail, SingleController Pass, Daemons Fail, DaemonUpgrade Pass, NodeLabels Fail, AutomaticDomains Pass',
  });
  for (const name of ['Leader', 'NodeLabels']) {
    await plane.mustKubectl(ill.checks.find((check) => check.name === name).nextStep.command.slice(1));
  }

  const { dra } = world.simulator;
  const addDeviceClass = (type) => api.create({ resource: dra.classes }, dra.deviceClass(type));
  await Promise.all(DEVICE_TYPES.map(addDeviceClass));
  const [node] = await world.addNodes(1);
  const controller = await world.startController({ env: SHORT_LEASE });
  await until('a leader', () => controller.isLeader());
  await world.untilIdle([node]);
  await expect.poll(results).toMatchObject({
    code: 0,
    brief:
      'CRDs Pass, DeviceClasses Pass, Devices Pass, RackLabels Pass, NodeHealth Pass, Leader Pass, SingleController Pass, Daemons Pass, DaemonUpgrade Pass, NodeLabels Pass, AutomaticDomains Pass',
  });

  await plane.mustKubectl([
    'create',
    'deployment',
    'theirs',
    '--image=x',
    '--',
    'compute-domain-controller',
    '-v',
    '4',
  ]);
  await expect
    .poll(() => plugin(plane, ['doctor']))
    .toMatchObject({
      code: 1,
      stdout: expect.stringMatching(
        /^Fail +SingleController +controllers compete: .*Deployment default\/theirs \(no lease\)/m,
      ),
    });
  // The GPU Operator's controller cannot be scaled down, so it is made to wait for a lease that never ends.
  const parked = {
    metadata: { name: 'parked' },
    spec: { holderIdentity: 'compute-domains-parked', leaseDurationSeconds: 2e9 },
  };
  await api.create({ resource: LEASES, namespace: 'default' }, parked);
  await plane.mustKubectl([
    'set',
    'env',
    'deployment/theirs',
    'LEADER_ELECTION_ENABLED=true',
    'LEADER_ELECTION_LEASE_LOCK_NAME=parked',
  ]);
  await expect
    .poll(() => plugin(plane, ['doctor']))
    .toMatchObject({
      code: 0,
      stdout: expect.stringContaining('default/theirs is parked'),
    });
  await api.delete({ resource: LEASES, namespace: 'default', name: 'parked' });
  await expect.poll(results).toMatchObject({ code: 1 });
  await plane.mustKubectl(['scale', 'deployment', 'theirs', '--replicas=0']);
  await expect.poll(results).toMatchObject({ code: 0 });

  // Where the hosts run IMEX, NVIDIA's chart has no daemon class, and its plugin publishes no daemon device.
  await plane.mustKubectl(['delete', 'deviceclass', DAEMON_DEVICE_CLASS]);
  world.simulator.hostManaged = true;
  await node.plugin.unpublish();
  await node.plugin.publish();
  expect((await results()).brief).toContain('DeviceClasses Fail, Devices Fail');
  const onHosts = ['--set', 'imex.mode=hostManaged,featureGates.HostManagedIMEXDaemon=true'];
  const manifest = await outputOf({ command: tool('helm'), args: [...args, ...onHosts], env: plane.env });
  await plane.mustKubectl(['replace', '-f', '-'], manifest);
  await expect.poll(results).toMatchObject({
    code: 0,
    brief: expect.stringContaining('DeviceClasses Pass, Devices Pass'),
  });
  await addDeviceClass('daemon');

  await plane.mustKubectl(['delete', 'deployments', '--all', '-A']);
  expect((await results(await viewerOf(plane, ['default']))).brief).toBe(
    'CRDs Unknown, DeviceClasses Unknown, Devices Unknown, RackLabels Unknown, NodeHealth Unknown, Leader Unknown, SingleController Unknown, Daemons Unknown, DaemonUpgrade Unknown, NodeLabels Unknown, AutomaticDomains Unknown',
  );
});

scenario('each failure to get an answer is one line, with exit code 2', async (world) => {
  const { api, plane } = world;
  const expectLine = async (args, line, env) =>
    expect(await plugin(plane, args, env)).toEqual({
      code: 2,
      stdout: '',
      stderr: expect.stringMatching(new RegExp(`^error: ${line}\n$`)),
    });
  const domain = await world.createDomain({ name: 'train', namespace: 'kube-public' });
  await expectLine(
    ['why', 'train'],
    'ComputeDomain "train" not found in namespace "default"; there is one in kube-public',
  );
  await expectLine(
    ['list', '-A'],
    'access refused: .*cannot list resource "computedomains".*',
    await viewerOf(plane, []),
  );
  await expectLine(['list', '--context', 'nope'], 'kubeconfig .*: it has no context "nope"');

  const access = { server: plane.server, caFile: plane.caFile, token: 'expired' };
  const expired = writeKubeconfig(path.join(plane.dir, 'expired'), access);
  await expectLine(
    ['doctor', '--kubeconfig', expired],
    'the cluster at .* does not accept your credentials; log in again',
  );
  const relay = await openRelay(plane);
  const behindRelay = throughRelay(plane, relay);
  relay.hold();
  await expectLine(
    ['list', '--request-timeout=200ms'],
    'cannot reach the cluster at .*: no answer within 0.2s',
    behindRelay,
  );
  relay.close();
  await expectLine(['wait', 'train'], 'cannot reach the cluster at .*: connection refused', behindRelay);

  await domain.delete();
  const crd = { resource: CRDS, name: `computedomains.${GROUP}` };
  await api.delete(crd);
  await until('the CRD to go', async () => !(await api.get(crd)));
  await expectLine(['status', 'train'], `the cluster has no CRD ${crd.name}; install the chart, or check --context`);
  expect((await plugin(plane, ['doctor'])).stdout).toMatch(/^Fail +CRDs +no CRD for ComputeDomain$/m);
  await installCrds(api, 'ours');
});

/** Each fault of a node, from its appearance to its repair. */
import { RACK_LABEL } from '@compute-domains/api/names';
import { isQuarantined, QUARANTINE_LABEL, QUARANTINE_TAINT, UNHEALTHY_LABEL } from '@compute-domains/api/node-health';
import { EVENTS, NODES } from '@compute-domains/kube/client/resource';
import { expect } from 'vitest';
import { QUICK_HEALTH_CHECKS, storedNode, untilHealth } from '../harness/node-health.ts';
import { gpuReadings, setGpuFaults } from '../harness/nodes/gpu-faults.ts';
import { isRunning } from '../harness/processes/proc.ts';
import { useCluster } from '../harness/scenario.ts';
import { until } from '../harness/wait.ts';
import { cliqueID } from '../harness/world.ts';

const scenario = useCluster();

const edit = (world, { name }, patch) => world.api.merge({ resource: NODES, name }, patch);
async function eventsOf(world, node) {
  const { metadata } = await world.api.get({ resource: NODES, name: node.name });
  const events = await world.api.list({ resource: EVENTS, fieldSelector: `involvedObject.uid=${metadata.uid}` });
  return events.filter(({ source }) => source.component === 'compute-domains-controller').map(({ reason }) => reason);
}
async function untilReadAgain(node, times = 2) {
  const wanted = gpuReadings(node) + times;
  await until(`${node.name} to be read again`, () => gpuReadings(node) >= wanted);
}
async function replacePod(world, node) {
  const { uid, ref } = node.pod;
  await world.api.delete(ref);
  await until('a new pod', () => node.pod?.uid !== uid && node.pod?.isReady);
}

scenario('what nvidia-smi and the rack show marks a node until it is repaired', async (world) => {
  const controller = await world.startController({ env: QUICK_HEALTH_CHECKS });
  const nodes = await world.addNodes(5);
  const [plain] = await world.addNodes(1, 'none');
  await untilHealth(world, nodes, 'Healthy');
  expect(await untilHealth(world, [plain], 'NoFabric')).toMatchObject({ status: 'True' });

  await untilReadAgain(nodes[0]);
  // A write that loses to one of the kubelet's changes nothing, and is made again.
  const writes = world
    .requests()
    .filter(({ method, path, code }) => method === 'PATCH' && code !== 409 && /\/(pods|nodes)\//.test(path));
  expect(writes.filter(({ source }) => source === nodes[0].name)).toHaveLength(1);
  expect(writes.filter(({ path }) => path.includes(`/nodes/${nodes[0].name}`))).toHaveLength(1);
  expect(nodes.map((node) => [node.imexRuns().length, node.imex(), node.hosts()])).toEqual(
    nodes.map(() => [1, undefined, []]),
  );

  for (const round of [
    [
      [{ state: 'In Progress' }, 'FabricNotRegistered'],
      [{ summary: 'Unhealthy' }, 'FabricUnhealthy'],
      [{ summary: 'Limited Capacity' }, 'FabricDegraded'],
      [{ lost: 1 }, 'GPULost'],
    ],
    [
      [{ action: 'Reset' }, 'GPUNeedsReset'],
      [{ driver: '580.65.06' }, 'DriverMismatch'],
      [{ fail: 'Failed to initialize NVML' }, 'FabricNotChecked'],
    ],
  ]) {
    for (const [n, [faults]] of round.entries()) setGpuFaults(nodes[n], faults);
    for (const [n, [, reason]] of round.entries()) {
      const isFault = reason !== 'FabricNotChecked';
      expect((await untilHealth(world, [nodes[n]], reason)).status).toBe(isFault ? 'False' : 'Unknown');
      await expect
        .poll(async () => (await storedNode(world, nodes[n])).labels[UNHEALTHY_LABEL])
        .toBe(isFault ? reason : undefined);
    }
    await expect
      .poll(() => controller.metrics())
      .toContain(`compute_domains_node_unhealthy{node="${nodes[0].name}",reason="${round[0][1]}"} 1`);
    for (const node of nodes) setGpuFaults(node);
    await untilHealth(world, nodes, 'Healthy');
  }
  await expect
    .poll(async () => (await eventsOf(world, nodes[3])).sort())
    .toEqual(['NVLinkRecovered', 'NVLinkUnhealthy']);
  expect(await storedNode(world, nodes[3])).toMatchObject({ taints: [], notReady: undefined });

  // The GPUs move to another partition, and the kubelet plugin has not noticed. One new pod is tried, and no more.
  const moved = nodes[4];
  const firstPod = moved.pod.uid;
  setGpuFaults(moved, { clique: cliqueID(2) });
  await until('a new pod', () => moved.pod?.uid !== firstPod && moved.pod?.isReady);
  const secondPod = moved.pod.uid;
  await untilReadAgain(moved, 5);
  await untilHealth(world, [moved], 'CliqueMismatch');
  expect(moved.pod.uid).toBe(secondPod);
  moved.cliqueID = cliqueID(2);
  await edit(world, moved, { metadata: { labels: { [RACK_LABEL]: cliqueID(2) } } });
  await untilHealth(world, [moved], 'Healthy');

  // A daemon that got no clique on a rack's node is marked, until its registration completes and a new pod gets one.
  await edit(world, plain, { metadata: { labels: { [RACK_LABEL]: cliqueID(1) } } });
  await untilHealth(world, [plain], 'NoClique');
  plain.cliqueID = cliqueID(1);
  setGpuFaults(plain, { clique: cliqueID(1) });
  await untilHealth(world, [plain], 'Healthy');
  expect(world.errors()).toEqual([]);
});

scenario('a failure of IMEX marks a node past its job and its pod, until a self-test passes', async (world) => {
  await world.startController({ env: QUICK_HEALTH_CHECKS });
  const nodes = await world.addNodes(3);
  const [killed, crashing, taken] = nodes;
  taken.setImexFaults({ exitAtStart: 'NV_ERR_IN_USE' });
  expect((await untilHealth(world, [taken], 'IMEXSelfTestFailed')).message).toContain('exited with 1: NV_ERR_IN_USE');

  // The next self-test hangs and ignores SIGTERM, and a job arrives in the middle of it.
  taken.setImexFaults({ startDelay: 600, ignoreSigterm: 1 });
  const selfTest = await until('a self-test that hangs', () => taken.imex()?.addresses.length === 1 && taken.imex());
  await untilHealth(world, [killed, crashing], 'Healthy');
  taken.setImexFaults({ ignoreSigterm: 1 });
  crashing.setImexFaults({ exitAtStart: 'cannot open the driver' });
  const domain = await world.createDomain();
  await domain.add(nodes);
  await until('two nodes to be Ready', () => [taken, killed].every((node) => domain.row(node)?.status === 'Ready'));
  taken.setImexFaults();
  expect(isRunning(selfTest.pid)).toBe(false);
  expect(taken.imex().recoveredFrom).toBeUndefined();

  killed.killImex();
  expect((await untilHealth(world, [killed], 'IMEXFailedUnderJob')).message).toContain('killed by SIGKILL');
  expect((await untilHealth(world, [crashing], 'IMEXKeepsCrashing')).message).toContain('cannot open the driver');

  // On a cordoned node neither program runs, so nothing can clear the marks.
  for (const node of [killed, crashing]) await edit(world, node, { spec: { unschedulable: true } });
  await domain.remove(nodes);
  await domain.delete();
  await world.untilIdle(nodes);
  crashing.setImexFaults();
  const activity = () => [killed, crashing].map((node) => [gpuReadings(node), node.imexRuns().length]);
  const before = activity();
  await Promise.all([killed, crashing].map((node) => replacePod(world, node)));
  await untilHealth(world, [taken], 'Healthy');
  await untilReadAgain(taken, 3);
  expect(activity()).toEqual(before);
  expect((await storedNode(world, killed)).health.reason).toBe('IMEXFailedUnderJob');
  expect((await storedNode(world, crashing)).health.reason).toBe('IMEXKeepsCrashing');

  for (const node of [killed, crashing]) await edit(world, node, { spec: { unschedulable: false } });
  await untilHealth(world, nodes, 'Healthy');
});

scenario('quarantine keeps jobs away, stops at its share of the fleet, and lifts itself', async (world) => {
  const env = { ...QUICK_HEALTH_CHECKS, QUARANTINE: 'true', QUARANTINE_AFTER: '200ms', QUARANTINE_LIFT_AFTER: '200ms' };
  const controller = await world.startController({ env });
  const nodes = await world.addNodes(3);
  const [first, second, sound] = nodes;
  const foreign = { key: 'team', value: 'a', effect: 'PreferNoSchedule' };
  await edit(world, first, { spec: { taints: [foreign] } });
  const untilTainted = (node, wanted) =>
    until(`${node.name} to have the taint or not`, async () => isQuarantined(await storedNode(world, node)) === wanted);

  setGpuFaults(first, { lost: 1 });
  await untilTainted(first, true);
  expect((await storedNode(world, first)).taints).toMatchObject([foreign, { key: QUARANTINE_TAINT }]);
  await world.createDomain({ name: 'job' });
  const job = await world.startPods({ count: 2, templateName: 'job-channel' });
  await job.untilRunning();
  expect(job.nodes.map(({ name }) => name).sort()).toEqual([second.name, sound.name]);

  setGpuFaults(second, { summary: 'Unhealthy' });
  await until('the quarantine to pause', async () => (await eventsOf(world, second)).includes('QuarantinePaused'));
  await expect.poll(() => storedNode(world, second)).toMatchObject({ taints: [], isSpared: true });
  await expect.poll(() => controller.metrics()).toContain('compute_domains_node_quarantine{state="spared"} 1');

  await edit(world, first, { metadata: { labels: { [QUARANTINE_LABEL]: 'false' } } });
  await untilTainted(first, false);
  expect((await storedNode(world, first)).taints).toEqual([foreign]);
  await untilTainted(second, true);
  setGpuFaults(second);
  await untilTainted(second, false);
  await job.untilRunning();

  await controller.stop();
  await world.startController();
  await until('the marks to go with the checks', async () => {
    const { health, labels } = await storedNode(world, first);
    return !health && !labels[UNHEALTHY_LABEL];
  });
  expect(world.errors()).toEqual([]);
});

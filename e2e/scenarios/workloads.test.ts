/** The simulated kubelet and plugin must be as strict as the real ones, or the scenarios that use them prove too little. */
import { parseChannelClaim } from '@compute-domains/api/claim';
import { DOMAIN_LABEL } from '@compute-domains/api/names';
import { EVENTS, NODES } from '@compute-domains/kube/client/resource';
import { expect } from 'vitest';
import { JOBS, NAMESPACES } from '../harness/control-plane/api.ts';
import { useCluster } from '../harness/scenario.ts';
import { until } from '../harness/wait.ts';

const scenario = useCluster();

const labelOf = async (world, { name }) =>
  (await world.api.get({ resource: NODES, name })).metadata.labels[DOMAIN_LABEL];

async function kubeletSays(world, workload) {
  await workload.untilPrepareFailed();
  const fieldSelector = `involvedObject.uid=${workload.pods[0].metadata.uid},reason=FailedPrepareDynamicResources`;
  return (await world.api.list({ resource: EVENTS, fieldSelector })).map(({ message }) => message).join('\n');
}

scenario('a Job takes one node for each pod, starts once IMEX is up there, and gives the nodes back', async (world) => {
  await world.startController();
  const nodes = await world.addNodes(2);
  const domain = await world.createDomain({ templateName: 'channel' });

  const job = await world.startJob({ templateName: 'channel', count: 2, gpus: 4 });

  await job.untilRunning();
  for (const { node, times } of job.admitted) expect(times.runningAt).toBeGreaterThan(node.imex().upAt - 20);
  await domain.untilReady(nodes);
  const channels = (await world.api.list({ resource: world.claims, namespace: 'default' }))
    .map(parseChannelClaim)
    .filter(({ domainUID }) => domainUID);
  expect(channels.map(({ allocatedAt }) => allocatedAt)).toEqual([expect.any(String), expect.any(String)]);
  const surplus = await world.startPods({ templateName: 'channel', count: 1 });
  await surplus.untilUnschedulable();
  expect(surplus.pods[0].status.conditions[0].message).toContain('cannot allocate all claims');
  await surplus.delete();

  await job.finish();

  expect(await Promise.all(nodes.map((node) => labelOf(world, node)))).toEqual([undefined, undefined]);
  const ref = { resource: JOBS, namespace: 'default', name: job.name };
  await expect.poll(async () => (await world.api.get(ref)).status.succeeded).toBe(2);
  await domain.untilReady([]);
});

scenario(
  'the plugin refuses what the real one refuses, and a change to the pod makes the kubelet ask again',
  async (world) => {
    await world.startController({ env: { WAKE_PODS: 'false' } });
    const [node] = await world.addNodes(1);
    const other = await world.formDomain([node]);
    const domain = await world.createDomain({ templateName: 'channel' });
    world.simulator.timing.limitMs = 300;
    node.plugin.fault = 'not-registered';
    const held = await world.startPods({ templateName: 'channel', count: 1 });
    expect(await kubeletSays(world, held)).toContain('DRA driver compute-domain.nvidia.com is not registered');
    const [pod] = held.admitted;
    const askAgain = () => world.api.merge(pod.ref, { metadata: { annotations: { try: `${pod.failedPrepares}` } } });

    for (const [fault, error] of [
      ['channel-allocated', 'channel 0 already allocated'],
      [undefined, 'DeadlineExceeded'],
    ]) {
      const before = pod.failedPrepares;
      node.plugin.fault = fault;
      await askAgain();
      await until('the next failure', () => pod.failedPrepares > before);
      expect(await kubeletSays(world, held)).toContain(error);
    }
    expect(await labelOf(world, node)).toBe(other.uid);

    world.simulator.timing.limitMs = 45_000;
    await other.remove([node]);
    await askAgain();
    await held.untilRunning();
    expect(await labelOf(world, node)).toBe(domain.uid);
    await held.delete();

    const { spec } = await world.api.get({ resource: world.templates, namespace: 'default', name: 'channel' });
    await world.api.create({ resource: NAMESPACES }, { metadata: { name: 'stranger' } });
    await world.api.create({ resource: world.templates, namespace: 'stranger' }, { metadata: { name: 'copy' }, spec });
    const stranger = await world.startJob({ templateName: 'copy', count: 1, namespace: 'stranger' });
    expect(await kubeletSays(world, stranger)).toContain("ComputeDomain's namespace");
    expect(await labelOf(world, node)).toBeUndefined();
  },
);

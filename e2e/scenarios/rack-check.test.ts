/** The kubectl plugin on a rack with bad nodes and links. NVIDIA's CRDs are used, since they keep the least. */
import { hintOf } from '@compute-domains/api/hint';
import { DOMAINS } from '@compute-domains/api/names';
import { NODES } from '@compute-domains/kube/client/resource';
import { expect } from 'vitest';
import { DRIVER_NAMESPACE } from '../harness/control-plane/cluster.ts';
import { QUICK_HEALTH_CHECKS, untilHealth } from '../harness/node-health.ts';
import { setGpuFaults } from '../harness/nodes/gpu-faults.ts';
import { useCluster } from '../harness/scenario.ts';
import { until } from '../harness/wait.ts';
import { plugin, startPlugin } from '../operator/plugin.ts';

const OPERATOR = { kind: 'User', name: 'operator', apiGroup: 'rbac.authorization.k8s.io' };
const AS_OPERATOR = '--as=operator';
const scenario = useCluster({ crds: 'stock', chartValues: { rbac: { operators: [OPERATOR] } } });

async function untilCleanedUp(world, nodes) {
  await until('the temporary domain to go', async () => {
    const domains = await world.api.list({ resource: DOMAINS, namespace: DRIVER_NAMESPACE });
    return !domains.some(({ metadata }) => metadata.name.startsWith('rack-check-'));
  });
  await until(
    'its hints to go',
    () => !world.recorder.hints.current.some(({ metadata }) => hintOf(metadata)?.isRackCheck),
  );
  await world.untilIdle(nodes);
}
const untilInCheck = (world, { name }) =>
  until(
    `${name} to be in a check`,
    async () => hintOf((await world.api.get({ resource: NODES, name })).metadata)?.isRackCheck,
  );

scenario('a bad node shows in racks, why, doctor and check, and a check clears it after its repair', async (world) => {
  await world.startController({ env: QUICK_HEALTH_CHECKS });
  const nodes = await world.addNodes(4);
  const [bad, a, b, busy] = nodes;
  const ask = (...args) => plugin(world.plane, [...args, AS_OPERATOR]);
  await world.createDomain({ name: 'train' });
  await (
    await world.startJob({ name: 'train', count: 1, templateName: 'train-channel', nodes: [busy] })
  ).untilRunning();
  for (const node of [bad, busy]) setGpuFaults(node, { summary: 'Unhealthy' });
  await untilHealth(world, [bad, busy], 'FabricUnhealthy');
  await untilHealth(world, [a, b], 'Healthy');

  expect(JSON.parse((await ask('racks', '-o', 'json')).stdout).largestJob.nodes).toBe(2);
  for (const subject of [`node/${bad.name}`, 'job/train'])
    expect(await ask('why', subject)).toMatchObject({
      code: 1,
      stdout: expect.stringContaining('FabricUnhealthy: GPU 00000003'),
    });
  expect(await ask('wait', 'job/train', '--timeout=30s')).toMatchObject({ code: 0 });
  expect((await ask('doctor')).stdout).toContain(
    `2 of 4 nodes with a fabric healthy; FabricUnhealthy: ${bad.name}, ${busy.name}`,
  );

  await world.api.merge({ resource: NODES, name: bad.name }, { spec: { unschedulable: true } });
  const failed = await ask('check', bad.name, '-o', 'json');
  expect(failed.code, failed.stderr).toBe(1);
  expect(JSON.parse(failed.stdout).nodes.map(({ result, reason }) => `${result} ${reason}`)).toEqual([
    'Fail FabricUnhealthy',
    'Pass null',
    'Pass null',
    'Skipped Busy',
  ]);
  await untilCleanedUp(world, [bad, a, b]);

  setGpuFaults(bad);
  const passed = await ask('check', bad.name);
  expect(passed.code, passed.stdout).toBe(0);
  expect(passed.stdout).toContain('passed: 3 of 4 nodes tested, 3 links connected');
  expect(passed.stdout).toContain(`Left alone: ${busy.name} (it is held by domain default/train)`);
  expect(passed.stderr).toContain('nodes ready');
  await untilHealth(world, [bad], 'Healthy');
  await untilCleanedUp(world, [bad, a, b]);
  expect(world.errors()).toEqual([]);
});

scenario(
  'a check leaves nothing when it is stopped, and gives way to a job, which waits for its own links',
  async (world) => {
    await world.startController();
    const nodes = await world.addNodes(3);
    const [a, b, c] = nodes;
    await world.untilIdle(nodes);
    a.setImexFaults({ unreachable: b.pod.ip });

    for (const [signal, timeout] of [
      ['SIGINT', '10m'],
      // The controller removes this one when its time is up, which must not be before the test has seen it begin.
      ['SIGKILL', '8s'],
    ]) {
      const stopped = startPlugin(world.plane, ['check', a.name, `--timeout=${timeout}`]);
      await untilInCheck(world, a);
      stopped.signal(signal);
      await untilCleanedUp(world, nodes);
    }

    const domain = await world.createDomain({ name: 'train' });
    const check = plugin(world.plane, ['check', a.name, '--timeout=10m']);
    await untilInCheck(world, a);
    await (
      await world.startJob({ name: 'train', count: 2, templateName: 'train-channel', nodes: [a, b] })
    ).untilRunning();
    expect(await check).toMatchObject({
      code: 0,
      stdout: expect.stringContaining(`${a.name}, ${b.name} (another domain has taken it meanwhile)`),
    });
    await untilCleanedUp(world, [c]);

    const waiting = startPlugin(world.plane, ['wait', 'job/train', '--links']);
    await until('the missing link to be named', () =>
      domain.object.metadata.annotations?.['compute-domains/links']?.includes(`from ${a.name} to ${b.name}`),
    );
    expect(await plugin(world.plane, ['wait', 'train', '--links', '--timeout=0'])).toMatchObject({
      code: 1,
      stderr: expect.stringContaining(`the link from ${a.name} to ${b.name} is`),
    });
    expect(waiting.exit).toBeUndefined();
    a.setImexFaults();
    expect((await waiting.exited).code).toBe(0);
  },
);

import { PODS } from '@compute-domains/kube/client/resource';
import { expect } from 'vitest';
import { DRIVER_NAMESPACE } from '../harness/control-plane/cluster.ts';
import { useCluster } from '../harness/scenario.ts';

const scenario = useCluster();

scenario('one daemon serves one domain after another, each with a fresh IMEX and no new pod', async (world) => {
  await world.startController();
  const nodes = await world.addNodes(2);
  await world.untilIdle(nodes);
  const inDriverNamespace = async () => {
    const lists = [PODS, world.claims].map((resource) => world.api.list({ resource, namespace: DRIVER_NAMESPACE }));
    return (await Promise.all(lists)).flat().map(({ metadata }) => metadata.uid);
  };
  const before = await inDriverNamespace();

  for (const [turn, name] of ['first', 'second'].entries()) {
    const domain = await world.createDomain({ name });
    const job = await world.startPods({ count: 2, templateName: `${name}-channel` });
    await job.untilRunning();
    await domain.untilReady(nodes);
    expect(await inDriverNamespace()).toEqual(before);
    expect(nodes.map((node) => node.imexRuns().length)).toEqual([turn + 1, turn + 1]);
    await job.delete();
  }

  await world.untilIdle(nodes);
  expect(nodes.map((node) => [node.imex(), node.hosts()])).toEqual([
    [undefined, []],
    [undefined, []],
  ]);
  expect(world.errors()).toEqual([]);
});

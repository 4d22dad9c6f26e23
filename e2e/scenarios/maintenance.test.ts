/** The commands of docs/maintenance.md, on simulated nodes. e2e/real-nodes also drains a real one. */
import path from 'node:path';
import { KEEP_WARM_ANNOTATION, RACK_LABEL } from '@compute-domains/api/names';
import { NODES } from '@compute-domains/kube/client/resource';
import { expect } from 'vitest';
import { commandsUnder } from '../chart/manual.ts';
import { DRIVER_NAMESPACE } from '../harness/control-plane/cluster.ts';
import { tool } from '../harness/paths.ts';
import { outputOf } from '../harness/processes/child.ts';
import { useCluster } from '../harness/scenario.ts';
import { until } from '../harness/wait.ts';
import { cliqueID } from '../harness/world.ts';

const scenario = useCluster();

/** One node, which runs a Job in a domain that asks to be kept warm. A pod that is evicted comes back when it can. */
async function underJob(world) {
  await world.startController();
  const [node] = await world.addNodes(1);
  const domain = await world.createDomain({ templateName: 'channel', annotations: { [KEEP_WARM_ANNOTATION]: '5m' } });
  const job = await world.startJob({ count: 1, templateName: 'channel' });
  await job.untilRunning();
  const follow = (heading, block = 0) => {
    const PATH = `${path.dirname(tool('kubectl'))}:${world.plane.env.PATH}`;
    const env = { ...world.plane.env, PATH, NAMESPACE: DRIVER_NAMESPACE, NODE: node.name };
    return outputOf({ command: 'bash', args: ['-euc', commandsUnder(heading, 'maintenance')[block]], env });
  };
  return { node, domain, job, follow };
}

scenario(
  'a drain stops IMEX, and after a reboot into another partition the job has a new daemon there',
  async (world) => {
    const { node, domain, job, follow } = await underJob(world);
    const { uid } = node.pod;

    await follow('Drain a node');
    expect([node.imex(), node.pod.uid]).toEqual([undefined, uid]);

    await world.cutPower(node);
    node.kubeletIsUp = true;
    await until('the daemon to be back', () => node.pod.isReady);
    node.cliqueID = cliqueID(2);
    await follow('Return a node to service');

    await job.untilRunning();
    await domain.untilReady([node]);
    expect(node.pod.uid).not.toBe(uid);
    expect(domain.row(node).cliqueID).toBe(cliqueID(2));
    expect(node.imexRuns()).toHaveLength(2);
  },
);

scenario(
  "the GPU Operator's label takes the daemon away after its job, and a new rack label renews it",
  async (world) => {
    const { node, job, follow } = await underJob(world);
    const { pid } = node.imex();

    await follow('Under the GPU Operator');
    await world.settle();
    expect(node.imex().pid).toBe(pid);
    await job.delete();
    await until('the daemon to go', () => node.pods.length === 0);
    expect(node.imex()).toBeUndefined();

    await follow('Under the GPU Operator', 1);
    await world.untilIdle([node]);

    node.cliqueID = cliqueID(2);
    await world.api.merge(
      { resource: NODES, name: node.name },
      { metadata: { labels: { [RACK_LABEL]: node.cliqueID } } },
    );
    await until('a daemon of the new clique', () => world.simulator.runs.at(-1).cliqueID === cliqueID(2));
    await world.untilIdle([node]);
  },
);

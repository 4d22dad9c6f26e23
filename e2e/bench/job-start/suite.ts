/** From a pod's creation to its container, on real kubelets. */
import path from 'node:path';
import * as v from 'valibot';
import { ROOT } from '../../harness/paths.ts';
import { NVIDIA_PLUGIN_DIR } from '../../harness/peer/peer.ts';
import { capture, outputOf } from '../../harness/processes/child.ts';
import { percentile } from '../../harness/statistics.ts';
import { NODES, NodeCluster } from '../../real-nodes/rig/cluster.ts';
import { Operator, VERSION } from '../../real-nodes/rig/operator.ts';
import type { Sample, Side, SideName, Suite } from '../suite.ts';
import { CONTAINER_STARTS, type Scenario, type TrialOrder } from './scenarios.ts';

interface RealSide extends Side {
  readonly cluster: NodeCluster;
}

/** The measuring is done by a process inside the cluster's network, which has no route from here. */
async function runTrial({ cluster }: RealSide, scenario: Scenario): Promise<Sample> {
  const order: TrialOrder = { scenario, nodes: cluster.nodes, folder: cluster.folder, logs: cluster.logs };
  const output = await cluster.run(['node', path.join(import.meta.dirname, 'trial.ts'), JSON.stringify(order)]);
  return v.parse(v.record(v.string(), v.number()), JSON.parse(output));
}

async function startSide(name: SideName, nodeCount: number): Promise<RealSide> {
  await outputOf({ command: path.join(ROOT, 'hack/node-tools.sh'), args: [], env: process.env });
  const cluster = await NodeCluster.start({ name: `bench-${name}`, tags: [VERSION], nodes: NODES.slice(0, nodeCount) });
  const operator = new Operator(cluster);
  if (name === 'ours') {
    await operator.installDriver();
    await operator.follow('Install the chart');
    await operator.untilIdle();
  } else {
    await operator.installIncumbent();
  }
  await operator.shell('kubectl -n "$NAMESPACE" rollout status deployments --timeout=3m');
  const side = { name, cluster, stop: () => cluster.stop() };
  // Not counted: the first pods on a node also pay for its pod network and for reading the images from disk.
  await runTrial(side, 'new');
  return side;
}

export function jobStart(nodeCount: number, ...scenarios: readonly Scenario[]): Suite<RealSide> {
  return {
    compares: NVIDIA_PLUGIN_DIR !== undefined,
    sharedCluster: `${nodeCount} real nodes`,
    async obstacle(): Promise<string | undefined> {
      const preflight = path.join(ROOT, 'e2e/real-nodes/rig/preflight.sh');
      const { code, stdout } = await capture({ command: preflight, args: [], env: process.env });
      return code === 0 ? undefined : `real nodes cannot run here: ${stdout.trim()}`;
    },
    start: (name) => startSide(name, nodeCount),
    async run({ contenders, inTurn, record }): Promise<void> {
      for (const scenario of scenarios) {
        const samples: { side: RealSide; sample: Sample }[] = [];
        await inTurn(async (side) => {
          const sample = await runTrial(side, scenario);
          samples.push({ side, sample });
          return sample;
        });
        // A start that misses one of the kubelet plugin's checks waits for the next, which a median would hide.
        for (const contender of contenders) {
          const own = samples.filter(({ side }) => side === contender).map(({ sample }) => sample);
          const measure = Object.keys(own[0] ?? {}).find((key) => key.includes(CONTAINER_STARTS));
          if (!measure) continue;
          const slow = percentile(
            own.flatMap((sample) => sample[measure] ?? []),
            0.9,
          );
          record(contender, { [measure.replace(CONTAINER_STARTS, 'the same, in 9 runs of 10')]: slow });
        }
      }
    },
  };
}

/** The incumbent has no automatic domains, so ours is compared with itself. */
export const labelledStart: Suite<RealSide> = {
  ...jobStart(1),
  compares: false,
  async run({ ours, inTurn }): Promise<void> {
    await new Operator(ours.cluster).untilWebhookServes();
    await inTurn(async (side) => ({
      ...(await runTrial(side, 'hand-written-job')),
      ...(await runTrial(side, 'labelled-job')),
    }));
  },
};

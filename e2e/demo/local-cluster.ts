import { startCluster } from '../harness/control-plane/cluster.ts';
import type { SimNode } from '../harness/nodes/sim-node.ts';
import { exitOnSignals } from '../harness/processes/child.ts';
import { AUTOMATIC_VALUES, WebhookService } from '../harness/webhook-service.ts';
import { World } from '../harness/world.ts';

const RACKS = 2;
/** Each of the manual's examples fits in one rack. */
const NODES_PER_RACK = 8;

export interface LocalCluster {
  readonly world: World;
  readonly racks: readonly (readonly SimNode[])[];
}

/** A control plane, the built controller with automatic domains on, and simulated nodes with idle daemons. All of it ends with this process. */
export async function startLocalCluster(settings: Readonly<Record<string, string>> = {}): Promise<LocalCluster> {
  exitOnSignals();
  const world = await World.create(await startCluster({ chartValues: AUTOMATIC_VALUES }));
  const webhook = await WebhookService.start(world.plane);
  const env = {
    LEADER_ELECTION_ENABLED: 'true',
    HEALTH_CHECK_INTERVAL: '5s',
    JOB_RECORDS: 'true',
    ...settings,
    ...webhook.addReplica(),
  };
  await world.startController({ env });
  const racks: SimNode[][] = [];
  for (let rack = 1; rack <= RACKS; rack++) racks.push(await world.addNodes(NODES_PER_RACK, rack));
  await Promise.all([webhook.untilServing(), world.untilIdle(racks.flat())]);
  return { world, racks };
}

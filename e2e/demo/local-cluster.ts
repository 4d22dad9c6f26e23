import { startCluster } from '../harness/control-plane/cluster.ts';
import type { SimNode } from '../harness/nodes/sim-node.ts';
import { exitOnSignals } from '../harness/processes/child.ts';
import { World } from '../harness/world.ts';

const CLIQUES = 2;
const NODES_PER_CLIQUE = 4;

export interface LocalCluster {
  readonly world: World;
  readonly nodes: readonly SimNode[];
}

/** A control plane, the built controller and two cliques of simulated nodes. All of it ends with this process. */
export async function startLocalCluster(): Promise<LocalCluster> {
  exitOnSignals();
  const world = await World.create(await startCluster());
  await world.startController({ env: { LEADER_ELECTION_ENABLED: 'true' } });
  const nodes: SimNode[] = [];
  for (let rack = 1; rack <= CLIQUES; rack++) nodes.push(...(await world.addNodes(NODES_PER_CLIQUE, rack)));
  return { world, nodes };
}

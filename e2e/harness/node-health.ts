import type { HealthCondition } from '@compute-domains/api/node-health';
import { type Node, parseNode } from '@compute-domains/api/room';
import { NODES } from '@compute-domains/kube/client/resource';
import type { SimNode } from './nodes/sim-node.ts';
import { until } from './wait.ts';
import type { World } from './world.ts';

/** The controller's variables for checks that are quick enough to wait for. */
export const QUICK_HEALTH_CHECKS: Readonly<Record<string, string>> = { HEALTH_CHECK_INTERVAL: '1s' };

export async function storedNode({ api }: World, { name }: Pick<SimNode, 'name'>): Promise<Node> {
  return parseNode(await api.get({ resource: NODES, name }));
}

/** Until the condition NVLinkHealthy of each node gives this reason. It returns the last one's. */
export async function untilHealth(
  world: World,
  nodes: readonly SimNode[],
  reason: string,
): Promise<HealthCondition | undefined> {
  let found: HealthCondition | undefined;
  for (const node of nodes) {
    const check = async (): Promise<HealthCondition> => {
      const { health } = await storedNode(world, node);
      if (health?.reason !== reason) throw new Error(`it has ${JSON.stringify(health)}`);
      return health;
    };
    found = await until(`${node.name} to be ${reason}`, check, { intervalMs: 100 });
  }
  return found;
}

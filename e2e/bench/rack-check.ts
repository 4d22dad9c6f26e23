/** How long `kubectl computedomain check` takes over an idle rack. */
import { CONTROLLER_FLAGS } from '@compute-domains/controller/flags';
import { untilHealth } from '../harness/node-health.ts';
import type { SimNode } from '../harness/nodes/sim-node.ts';
import { until } from '../harness/wait.ts';
import { cliqueID, World } from '../harness/world.ts';
import { plugin } from '../operator/plugin.ts';
import { withDaemons } from './contender.ts';
import type { Suite } from './suite.ts';

/** The harness turns the checks off unless it is told otherwise. */
export const DEFAULT_HEALTH_CHECKS: Readonly<Record<string, string>> = {
  HEALTH_CHECK_INTERVAL: CONTROLLER_FLAGS.healthCheckIntervalMs.default,
};

export function rackCheck(size: number): Suite {
  return {
    compares: false,
    start: withDaemons,
    async run({ ours, inTurn }): Promise<void> {
      const world = await World.create(ours.plane, 'paced');
      const controller = await ours.startController(undefined, DEFAULT_HEALTH_CHECKS);
      const nodes: SimNode[] = [];
      while (nodes.length < size)
        nodes.push(await world.simulator.addNode(`node-${nodes.length}`, cliqueID(1), ours.plane.server));
      await untilHealth(world, nodes, 'Healthy');
      await inTurn(async () => {
        const startedAt = performance.now();
        const { code, stdout, stderr } = await plugin(ours.plane, ['check', cliqueID(1), '--timeout=2m']);
        const seconds = (performance.now() - startedAt) / 1000;
        if (code !== 0 || !stdout.includes(`${size} of ${size} nodes tested`)) throw new Error(stdout + stderr);
        await world.untilIdle(nodes);
        await until('the hints to go', () => world.recorder.hints.current.length === 0);
        return { [`\`check\` of a rack of ${size} nodes (s)`]: seconds };
      });
      await controller.kill();
      await world.close();
    },
  };
}

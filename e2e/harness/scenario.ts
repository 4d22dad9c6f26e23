import { afterAll, beforeAll, test } from 'vitest';
import { type ClusterOptions, startCluster } from './control-plane/cluster.ts';
import type { ControlPlane } from './control-plane/control-plane.ts';
import type { Readiness } from './nodes/sim-pod.ts';
import { World } from './world.ts';

export type Scenario = (name: string, play: (world: World) => Promise<void>) => void;

const LOG_LINES_SHOWN = 60;
const CONTROLLER_REFUSED = /ValidatingAdmissionPolicy '?compute-domains-(controller|webhook)/;

/**
 * Starts one cluster for the tests of a file or a `describe`, and returns the function that declares them. Each gets a
 * fresh world. After it the invariants must hold; then, if a controller runs, its domains are deleted and they must
 * hold again.
 */
export function useCluster(options: ClusterOptions & { readonly readiness?: Readiness } = {}): Scenario {
  let plane: ControlPlane;
  beforeAll(async () => {
    plane = await startCluster(options);
  });
  afterAll(() => plane?.stop());

  return (name, play) =>
    test(name, async () => {
      const world = await World.create(plane, options.readiness);
      try {
        await play(world);
        await world.settle();
        if (world.controllers.some(({ exit }) => !exit)) {
          await world.deleteDomains();
          const broken = (await world.violations()).filter(({ permanent }) => permanent);
          if (broken.length > 0) throw new Error(`teardown broke invariants: ${JSON.stringify(broken)}`);
        }
        const refused = world.logs.find(({ line }) => CONTROLLER_REFUSED.test(line));
        if (refused) throw new Error(`the chart's own policy refused ${refused.source}: ${refused.line}`);
      } catch (error) {
        console.error(
          world.logs
            .slice(-LOG_LINES_SHOWN)
            .map(({ source, line }) => `${source}: ${line}`)
            .join('\n'),
        );
        throw error;
      } finally {
        await world.close();
      }
    });
}

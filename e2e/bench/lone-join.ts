import { isWrite } from '../harness/network/interceptor.ts';
import type { SimNode } from '../harness/nodes/sim-node.ts';
import { World } from '../harness/world.ts';
import { withDaemons } from './contender.ts';
import type { Suite } from './suite.ts';

/** From its first read of the clique to its first write, as both reach the proxy in front of the API server. */
function joinDelayMs({ link }: SimNode): number {
  const requests = link.http.requests.filter(({ path }) => path.includes('/computedomaincliques'));
  return (requests.find(isWrite)?.at ?? Number.NaN) - (requests[0]?.at ?? Number.NaN);
}

export const loneJoin: Suite = {
  compares: false,
  start: withDaemons,
  async run({ inTurn }): Promise<void> {
    await inTurn(async ({ plane }) => {
      const world = await World.create(plane, 'paced');
      await world.startController();
      const nodes = await world.addNodes(2);
      await world.untilIdle(nodes);
      const domain = await world.formDomain(nodes.slice(0, 1));
      await domain.add(nodes);
      await domain.untilReady(nodes);
      await world.close();
      const [empty = Number.NaN, quiet = Number.NaN] = nodes.map(joinDelayMs);
      return {
        'First read to first write, empty clique (ms)': empty,
        'First read to first write, quiet clique (ms)': quiet,
      };
    });
  },
};

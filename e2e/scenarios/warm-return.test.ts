import { KEEP_WARM_ANNOTATION } from '@compute-domains/api/names';
import { sleep, systemClock } from '@compute-domains/service/clock';
import { expect, vi } from 'vitest';
import { useCluster } from '../harness/scenario.ts';
import { until } from '../harness/wait.ts';

const scenario = useCluster({ readiness: 'paced' });

const NODES = Number(process.env.WARM_RETURN_NODES ?? 18);
const RACK = 18;
const RACKS = Math.ceil(NODES / RACK);
/** All nodes share this machine's processors, so every step takes longer with each rack. */
const START_MS = 30_000 + RACKS * 30_000;
const DEPARTURE_MS = RACKS * 2000;

vi.setConfig({ testTimeout: 3 * START_MS });

scenario(
  'pods that return just as the keep-warm time of their nodes ends are released on no IMEX that then stops',
  async (world) => {
    await world.startController();
    // Several racks overload an API server that shares their machine, until its replies and watches are seconds late. That
    // widens every race, so it suits this scenario, but no withdrawal can be timed meanwhile.
    const endOverload = RACKS > 1 ? world.plane.faults.begin({ kind: 'frozen' }) : undefined;
    const nodes = [];
    for (let rack = 1; nodes.length < NODES; rack++)
      nodes.push(...(await world.addNodes(Math.min(RACK, NODES - nodes.length), rack)));
    await world.untilIdle(nodes);
    const domain = await world.createDomain({ name: 'train', annotations: { [KEEP_WARM_ANNOTATION]: '1h' } });
    const first = await world.startPods({ count: NODES, templateName: 'train-channel' });
    await first.untilRunning(START_MS);
    await first.delete();
    await until('the nodes to be warm', () => domain.object.status.warmNodes === NODES);

    // The pods are spread over the whole of the daemons' departure, so that some come at each of its steps.
    await world.api.merge(domain.ref, { metadata: { annotations: { [KEEP_WARM_ANNOTATION]: '1ms' } } });
    const returning = nodes.map(async (node, position) => {
      await sleep(systemClock, (position / NODES) * DEPARTURE_MS);
      return world.startPods({ count: 1, nodes: [node], templateName: 'train-channel' });
    });
    const jobs = await Promise.all(returning);
    for (const job of jobs) await job.untilRunning(START_MS);
    await domain.untilReady(nodes);
    endOverload?.();
    await world.settle();

    const stayed = nodes.filter((node) => node.imexRuns().length === 1).length;
    console.info(`IMEX stayed for ${stayed} of ${NODES} pods, and started again for the others`);
    // The stand-in's clock ticks in hundredths of a second.
    const lostImex = jobs
      .flatMap(({ admitted }) => admitted)
      .filter(({ node, times }) => !(node.imex()?.upAt < times.runningAt + 20));
    expect(lostImex.map(({ ref }) => ref.name)).toEqual([]);
  },
);

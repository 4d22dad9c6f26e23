/** What a resident daemon costs its node between jobs, when it is new and after many domains. */
import { randomUUID } from 'node:crypto';
import { setTimeout as pause } from 'node:timers/promises';
import { CLIQUES, cliqueName, DOMAIN_LABEL } from '@compute-domains/api/names';
import { NODES } from '@compute-domains/kube/client/resource';
import { DRIVER_NAMESPACE } from '../harness/control-plane/cluster.ts';
import { untilHealth } from '../harness/node-health.ts';
import { setGpuFaults } from '../harness/nodes/gpu-faults.ts';
import type { SimNode } from '../harness/nodes/sim-node.ts';
import { cpuSecondsOf, footprintOf } from '../harness/processes/proc.ts';
import { until } from '../harness/wait.ts';
import { cliqueID, World } from '../harness/world.ts';
import { withDaemons } from './contender.ts';
import { DEFAULT_HEALTH_CHECKS } from './rack-check.ts';
import type { Sample, Suite } from './suite.ts';

/** The daemon gives memory back once it has been quiet for a while. */
const SETTLE_MS = 22_000;
/** At its own request limit a daemon would need a quarter of an hour for a thousand domains. */
const UNLIMITED = { KUBE_API_QPS: '1000', KUBE_API_BURST: '1000' };

/** No controller runs, so each domain is only a label. The daemon joins it, starts IMEX and turns Ready as for any other. */
async function serve(world: World, node: SimNode, count: number): Promise<void> {
  const label = (uid: string | null): Promise<unknown> =>
    world.api.merge({ resource: NODES, name: node.name }, { metadata: { labels: { [DOMAIN_LABEL]: uid } } });
  for (let served = 0; served < count; served++) {
    const uid = randomUUID();
    const clique = { resource: CLIQUES, namespace: DRIVER_NAMESPACE, name: cliqueName(uid, node.cliqueID) };
    await label(uid);
    await until('Ready', () => world.recorder.cliques.cache.get(clique)?.daemons[0]?.status === 'Ready', {
      intervalMs: 5,
    });
  }
  await label(null);
  await world.untilIdle([node]);
}

function footprint(pid: number, when: string): Sample {
  const { privateMiB, descriptors } = footprintOf(pid);
  return {
    [`Idle daemon private memory, ${when} (MiB)`]: privateMiB,
    [`Idle daemon descriptors, ${when}`]: descriptors,
  };
}

/** One daemon stays idle throughout, while another serves the domains. The simulated kubelet probes both every 2 s. */
export function idleDaemon(domains: number, windowMs: number): Suite {
  return {
    compares: false,
    start: withDaemons,
    async run({ ours, inTurn }): Promise<void> {
      await inTurn(async () => {
        const world = await World.create(ours.plane, 'paced');
        const controller = await ours.startController(undefined, DEFAULT_HEALTH_CHECKS);
        const add = (name: string): Promise<SimNode> => world.simulator.addNode(name, cliqueID(1), ours.plane.server);
        const [fresh, busy] = [await add('fresh'), Object.assign(await add('busy'), { env: UNLIMITED })];
        for (const node of [fresh, busy]) setGpuFaults(node, { fullSize: 1 });
        await world.untilIdle([fresh, busy]);
        await untilHealth(world, [fresh, busy], 'Healthy');
        await controller.kill();
        const [freshPid = 0, busyPid = 0] = [fresh, busy].map(({ pod }) => pod?.daemon?.pid);

        let [sample, served]: [Sample, number] = [{}, 0];
        for (const total of [domains / 10, domains / 2, domains]) {
          await serve(world, busy, total - served);
          served = total;
          await pause(Math.min(SETTLE_MS, windowMs));
          sample = { ...sample, ...footprint(busyPid, `after ${total.toLocaleString('en')} domains`) };
        }
        const cpuBefore = [freshPid, busyPid].map((pid) => cpuSecondsOf(pid, true));
        await pause(windowMs);
        const [freshCpu = 0, busyCpu = 0] = [freshPid, busyPid].map(
          (pid, position) => ((cpuSecondsOf(pid, true) - (cpuBefore[position] ?? 0)) / windowMs) * 100_000,
        );
        sample = {
          ...footprint(freshPid, 'new'),
          ...sample,
          'Idle daemon CPU, new (% of a core)': freshCpu,
          'Idle daemon CPU, after its domains (% of a core)': busyCpu,
        };
        if (world.simulator.runs.length !== 2) throw new Error('a daemon has restarted');
        await world.close();
        return sample;
      });
    },
  };
}

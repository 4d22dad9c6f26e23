import { setTimeout as pause } from 'node:timers/promises';
import { DOMAINS } from '@compute-domains/api/names';
import { until } from '../harness/wait.ts';
import { type Contender, withoutDaemons } from './contender.ts';
import { writesTo } from './server-counters.ts';
import { StatusWatch } from './status-watch.ts';
import type { Sample, Suite } from './suite.ts';
import { SyntheticDomain } from './synthetic-domain.ts';

const JOIN_MS = 18_000;

/** Both controllers see the same joins at the same pace: each clique gains a node a second, Ready a second later. */
async function storm(contender: Contender, domain: SyntheticDomain): Promise<Sample> {
  const { plane } = contender;
  const nodes = `${domain.nodes.length.toLocaleString('en')} nodes`;
  await domain.deleteCliques();
  const watch = new StatusWatch(plane.api);
  const controller = await contender.startController();
  try {
    await until('no ready node', () => watch.latest(domain)?.status && watch.readyCount(domain) === 0);
    let bytes = 0;
    watch.onVersion = (version): void => {
      bytes += JSON.stringify(version).length;
    };
    const writesBefore = await writesTo(plane, DOMAINS.plural);
    const startedAt = performance.now();
    const racks = domain.racks();
    await Promise.all(
      racks.map(async (rack, position) => {
        for (let joined = 1; joined <= rack.length + 1; joined++) {
          await pause(
            Math.max(
              0,
              startedAt + ((joined - 1 + position / racks.length) * JOIN_MS) / rack.length - performance.now(),
            ),
          );
          const members = rack
            .slice(0, joined)
            .map((node, index) =>
              index < joined - 1 ? node : { ...node, entry: { ...node.entry, status: 'NotReady' as const } },
            );
          await domain.writeClique(members, joined === 1 ? 'create' : 'merge');
        }
      }),
    );
    await watch.untilReadyCount(domain, domain.nodes.length);
    return {
      [`Status writes while ${nodes} join`]: (await writesTo(plane, DOMAINS.plural)) - writesBefore,
      [`Status bytes to each watcher while ${nodes} join (KiB)`]: bytes / 1024,
    };
  } finally {
    watch.stop();
    await controller.kill();
  }
}

export function joinStorm(count: number): Suite {
  return {
    compares: true,
    start: withoutDaemons,
    async run({ contenders, inTurn }): Promise<void> {
      const domains = new Map<Contender, SyntheticDomain>();
      for (const contender of contenders) {
        const domain = await SyntheticDomain.create(contender.plane.api, 'joining', count);
        await domain.addPods(count);
        domains.set(contender, domain);
      }
      await inTurn(async (contender) => {
        const domain = domains.get(contender);
        return domain ? storm(contender, domain) : {};
      });
    },
  };
}

/** What a daemon costs its node while it serves a domain. */
import { setTimeout as pause } from 'node:timers/promises';
import { CLIQUES } from '@compute-domains/api/names';
import type { SimNode } from '../harness/nodes/sim-node.ts';
import { BASE_PATH, DAEMON, STAND_IN } from '../harness/paths.ts';
import { type Command, outputOf } from '../harness/processes/child.ts';
import { cpuSecondsOf, footprintOf } from '../harness/processes/proc.ts';
import { median } from '../harness/statistics.ts';
import { until } from '../harness/wait.ts';
import { cliqueID, World } from '../harness/world.ts';
import { type Contender, withDaemons } from './contender.ts';
import { writesTo } from './server-counters.ts';
import type { Session, Suite } from './suite.ts';

/** For the peers to connect, and the daemon to give back the memory of its start. */
const SETTLE_MS = 22_000;
const TIMINGS = 10;

interface Load {
  readonly cliqueSize: number;
  readonly quietMs: number;
  readonly events: number;
}

/** Each of `runs` daemons in one full clique is one sample. */
async function measure(
  contender: Contender,
  { runs, record }: Session,
  { cliqueSize, quietMs, events }: Load,
): Promise<void> {
  const { plane } = contender;
  const world = await World.create(plane, 'paced');
  const controller = await contender.startController();
  const nodes: SimNode[] = [];
  for (let number = 0; number < cliqueSize; number++) {
    nodes.push(
      Object.assign(await world.simulator.addNode(`node-${number}`, cliqueID(1), plane.server), {
        launcher: contender.launcher,
      }),
    );
  }
  const domain = await world.createDomain({ numNodes: nodes.length });
  await domain.add(nodes);
  await domain.untilReady(nodes, 180_000);
  const sampled = nodes.slice(0, runs);
  const pids = sampled.map(({ pod }) => pod?.daemon?.pid ?? 0);
  const recordMemory = (when: string): void => {
    for (const { privateMiB, rssMiB } of pids.map(footprintOf)) {
      record(contender, {
        [`Daemon private memory, ${when} (MiB)`]: privateMiB,
        [`Daemon RSS, ${when} (MiB)`]: rssMiB,
      });
    }
  };

  if (contender.name === 'ours') {
    await pause(Math.min(SETTLE_MS, quietMs));
    const [cpuBefore, writesBefore] = [
      pids.map((pid) => cpuSecondsOf(pid, true)),
      await writesTo(plane, CLIQUES.plural),
    ];
    await pause(quietMs);
    const writes = (await writesTo(plane, CLIQUES.plural)) - writesBefore;
    for (const [position, pid] of pids.entries()) {
      const seconds = cpuSecondsOf(pid, true) - (cpuBefore[position] ?? 0);
      record(contender, {
        'Serving daemon CPU, probes included (% of a core)': (seconds / quietMs) * 100_000,
        'Clique writes of a quiet domain': writes,
      });
    }
    for (const node of sampled) {
      const env = { PATH: `${STAND_IN}:${BASE_PATH}`, CLIQUE_ID: node.cliqueID, IMEX_DIR: node.imexDir };
      record(contender, {
        '`check` (ms)': await timeCommand({ command: DAEMON, args: ['check'], env }),
        '`node -e 0` (ms)': await timeCommand({ command: 'node', args: ['-e', '0'], env }),
      });
    }
  }
  recordMemory('settled');

  // The others are frozen, so that two cores can carry the events; their entries keep the clique at its real size.
  await controller.kill();
  world.recorder.stop();
  for (const { pod } of nodes.slice(runs)) pod?.daemon?.signal('SIGSTOP');
  for (let event = 1; event <= events; event++) {
    const body = [{ op: 'add', path: '/metadata/annotations', value: { event: String(event) } }] as const;
    await plane.api.client.write({ verb: 'patch', target: domain.cliqueRef(cliqueID(1)), body });
    if (event === events / 5 || event === events) recordMemory(`after ${event.toLocaleString('en')} events`);
  }
  await until('the daemons to be the ones that started', () =>
    sampled.every(({ pod }, position) => pod?.daemon?.pid === pids[position]),
  );
  await world.close();
}

async function timeCommand(command: Command): Promise<number> {
  const timings: number[] = [];
  while (timings.length < TIMINGS) {
    const startedAt = performance.now();
    await outputOf(command);
    timings.push(performance.now() - startedAt);
  }
  return median(timings);
}

export function daemonCost(load: Load): Suite {
  return {
    compares: true,
    start: withDaemons,
    async run(session): Promise<void> {
      for (const contender of session.contenders) await measure(contender, session, load);
    },
  };
}

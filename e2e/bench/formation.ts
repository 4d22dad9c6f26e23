import { setTimeout as pause } from 'node:timers/promises';
import { CLIQUES } from '@compute-domains/api/names';
import type { DomainHandle } from '../harness/domain-handle.ts';
import { openRelay } from '../harness/network/link.ts';
import type { Relay } from '../harness/network/relay.ts';
import type { SimNode } from '../harness/nodes/sim-node.ts';
import { cpuSecondsOf, machineCpuSeconds, sinceBoot } from '../harness/processes/proc.ts';
import { until } from '../harness/wait.ts';
import { cliqueID, World } from '../harness/world.ts';
import { type Contender, withDaemons } from './contender.ts';
import { writesTo } from './server-counters.ts';
import type { Sample, Suite } from './suite.ts';

interface Shape {
  readonly cliques: number;
  readonly size: number;
  readonly delayMs?: number;
}

/** For the start-up work of the daemons and the simulated kubelets to drain, before the clock starts. */
const CALM_MS = 2000;

/** Gets the daemons up, short of joining, and returns what releases them all. */
type Lineup = (world: World, relay: Relay, domain: DomainHandle, nodes: readonly SimNode[]) => Promise<() => unknown>;

/** Ours are idle until their nodes are labelled, so the writes of the labels count against them. */
const residents: Lineup = async (world, _relay, domain, nodes) => {
  for (const node of nodes) node.startsContainers = true;
  await world.untilIdle(nodes);
  return () => domain.add(nodes);
};

/** The incumbent's exist only once the nodes are labelled. They start, and the relay holds their connections. */
const heldAtRelay: Lineup = async (world, relay, domain, nodes) => {
  relay.hold();
  await domain.add(nodes);
  await until('the pods', () => nodes.every(({ pod }) => pod));
  for (const node of nodes) node.startsContainers = true;
  await until(
    'the daemons to connect',
    () => world.simulator.runs.length >= nodes.length && relay.held >= nodes.length,
  );
  return () => relay.open();
};

/** The invariants about IMEX need a proxy before each daemon, which would slow it. So its journal is read directly. */
async function checkFormed(world: World, domain: DomainHandle, nodes: readonly SimNode[]): Promise<void> {
  const broken = (await world.violations()).filter(({ invariant }) => invariant < 3);
  if (broken.length > 0) throw new Error(`invariants broken: ${JSON.stringify(broken)}`);
  for (const node of nodes) {
    const nodeID = node.imex()?.nodeID;
    if (node.imexRuns().length !== 1 || nodeID === undefined || nodeID !== domain.row(node)?.index)
      throw new Error(`${node.name} is Ready without one IMEX that has run under its index throughout`);
  }
}

function stagesReached({ cliques }: DomainHandle, count: number): string[] {
  const entries = cliques.flatMap(({ daemons }) => daemons);
  const stages = {
    'The first daemon has an index': entries.length > 0,
    'The last daemon has an index': entries.length === count,
    'The last entry is Ready': entries.filter(({ status }) => status === 'Ready').length === count,
  };
  return Object.entries(stages).flatMap(([stage, isReached]) => (isReached ? stage : []));
}

/** Real daemons that have started already are released together, and form a domain. */
async function form(contender: Contender, { cliques, size, delayMs = 0 }: Shape): Promise<Sample> {
  const { plane } = contender;
  const world = await World.create(plane, 'unprobed');
  world.maxNodes = size;
  const relay = await openRelay(plane);
  const controller = await contender.startController(size);
  try {
    relay.delayMs = delayMs;
    const nodes: SimNode[] = [];
    for (let number = 0; number < cliques * size; number++) {
      const node = await world.simulator.addNode(`node-${number}`, cliqueID(number % cliques), relay.url);
      nodes.push(Object.assign(node, { launcher: contender.launcher, startsContainers: false }));
    }
    const domain = await world.createDomain({ numNodes: nodes.length });
    const release = await (contender.name === 'ours' ? residents : heldAtRelay)(world, relay, domain, nodes);
    const writesBefore = await writesTo(plane, CLIQUES.plural);
    await pause(CALM_MS);

    const cpuUsed = (): Sample => ({
      'API server': cpuSecondsOf(plane.apiServerPid),
      Controller: cpuSecondsOf(controller.pid),
      "Daemons'": nodes.reduce((sum, { pod }) => sum + cpuSecondsOf(pod?.daemon?.pid ?? 0), 0),
      "The whole machine's": machineCpuSeconds(),
    });
    const cpuBefore = cpuUsed();
    const releasedAt = sinceBoot();
    await release();
    const stageEnds: Record<string, number> = {};
    const isFormed = (): boolean => {
      for (const stage of stagesReached(domain, nodes.length)) stageEnds[stage] ??= (sinceBoot() - releasedAt) / 1000;
      return domain.object?.status?.status === 'Ready' && domain.rows.length === nodes.length;
    };
    await until('the domain', isFormed, { timeoutMs: 300_000, intervalMs: 5 });
    const [seconds, cpu] = [(sinceBoot() - releasedAt) / 1000, cpuUsed()];
    const writes = (await writesTo(plane, CLIQUES.plural)) - writesBefore;

    if (contender.name === 'ours') await checkFormed(world, domain, nodes);
    const label = `${cliques} × ${size}${delayMs ? `, ${delayMs} ms added` : ''}`;
    return {
      [`Release to Ready, ${label} (s)`]: seconds,
      ...Object.fromEntries(Object.entries(stageEnds).map(([stage, end]) => [`${stage}, ${label} (s)`, end])),
      [`Clique writes per node, ${label}`]: writes / nodes.length,
      ...Object.fromEntries(
        Object.entries(cpu).map(([who, total]) => [`${who} CPU, ${label} (s)`, total - (cpuBefore[who] ?? 0)]),
      ),
    };
  } finally {
    await controller.kill();
    await world.close();
    relay.close();
  }
}

export function formation(...shapes: readonly Shape[]): Suite {
  return {
    compares: true,
    start: withDaemons,
    async run({ inTurn }): Promise<void> {
      for (const shape of shapes) await inTurn((contender) => form(contender, shape));
    },
  };
}

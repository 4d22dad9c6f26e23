import { setTimeout as pause } from 'node:timers/promises';
import { messageOf } from '@compute-domains/service/errors';
import type { DomainHandle } from '../harness/domain-handle.ts';
import { isWrite, type SeenRequest } from '../harness/network/interceptor.ts';
import type { SimNode } from '../harness/nodes/sim-node.ts';
import { SHORT_LEASE } from '../harness/processes/controller-process.ts';
import { WallClock } from '../harness/processes/wall-clock.ts';
import { SeededRandom } from '../harness/seeded-random.ts';
import { until } from '../harness/wait.ts';
import type { World } from '../harness/world.ts';
import { FAULTS, type Fault, type Heal } from './faults.ts';
import { ALLOWANCES, Footprints, HEAP_PROBE, type Trend } from './footprints.ts';
import { type Starts, Tenants } from './tenants.ts';

export interface SoakOptions {
  readonly faults: number;
  readonly seed: number;
  /** The faults to draw from, all of them by default. */
  readonly kinds?: readonly Fault[];
  readonly onRound?: (line: string) => void;
}

export interface SoakReport {
  readonly injected: ReadonlyMap<string, number>;
  readonly violations: readonly string[];
  /** For each round, from the end of its faults until every node is Ready with an IMEX behind it. */
  readonly recoveriesMs: readonly number[];
  readonly starts: Starts;
  readonly trends: readonly Trend[];
}

const CLIQUES = 3;
const NODES_PER_CLIQUE = 4;
const TENANT_NODES = 2;
const MOST_FAULTS_AT_ONCE = 8;
const LONGEST_FAULT_MS = 1500;
/** Settling takes a quiet spell and up to 5 s for IMEX's next look-up, which is too slow to do after every round. */
const ROUNDS_PER_SETTLE = 5;
/** The heaps are first weighed after this share of the faults, when the code that handles most of them is loaded. */
const WARM_UP_SHARE = 0.25;
const RECOVERY_TIMEOUT_MS = 120_000;
const MOST_QUIET_SPELLS = 4;

/**
 * Injects rounds of overlapping faults into a domain of three cliques that runs one job throughout, while other jobs come and
 * go on a fourth. It stops at the first violation.
 */
export async function soak(world: World, { faults, seed, kinds = FAULTS, onRound }: SoakOptions): Promise<SoakReport> {
  const random = new SeededRandom(seed);
  // Each node has a wall clock, and so has the first controller. The other controllers follow each other on one machine.
  const clocks = new Map<string, WallClock>();
  const clockOf = (machine: string): WallClock => {
    const clock = clocks.get(machine) ?? new WallClock(world.plane.dir);
    clocks.set(machine, clock);
    return clock;
  };
  const startMortalController = (): Promise<unknown> =>
    world.startController({ env: clockOf('mortal').env(SHORT_LEASE) });
  const racks: SimNode[][] = [];
  for (let rack = 1; rack <= CLIQUES; rack++) racks.push(await world.addNodes(NODES_PER_CLIQUE, rack));
  const nodes = racks.flat();
  const mortals = racks.flatMap((rack) => rack.slice(1));
  const immortals = nodes.filter((node) => !mortals.includes(node));
  for (const node of nodes) node.env = clockOf(node.name).env(immortals.includes(node) ? HEAP_PROBE : {});
  const elder = await world.startController({ env: clockOf('elder').env({ ...SHORT_LEASE, ...HEAP_PROBE }) });
  await startMortalController();
  const domain = await world.createDomain({ templateName: 'channel' });
  const job = await world.startJob({ templateName: 'channel', count: nodes.length, nodes });
  const tenants = await Tenants.start(world, await world.addNodes(TENANT_NODES, CLIQUES + 1));
  await job.untilRunning();
  await domain.untilReady(nodes);
  const daemons = immortals.flatMap(({ name, pod }) =>
    pod?.daemon ? new Footprints(name, pod.daemon, ALLOWANCES.daemon) : [],
  );
  const survivors = [new Footprints(elder.name, elder, ALLOWANCES.controller), ...daemons];
  const weighHeaps = (): Promise<unknown> => Promise.all(survivors.map((survivor) => survivor.weighHeap()));
  // Counting objects takes about 2.5 MiB, which malloc keeps, so a daemon's first samples must include that as its last ones
  // do. The controller is left out, because a forced collection would keep it below its usual size for many rounds.
  await Promise.all(daemons.map((daemon) => daemon.probeHeap()));
  let isWarm = false;

  const injected = new Map<string, number>();
  const recoveriesMs: number[] = [];
  const violations: string[] = [];
  for (let round = 1, left = faults; left > 0 && violations.length === 0; round++) {
    const drawn = drawRound(random, kinds, left);
    left -= drawn.length;
    const heals: (Heal | undefined)[] = [];
    for (const fault of drawn) {
      const [node, mortalController] = [random.pick(nodes), world.controllers.at(-1) ?? elder];
      const controller = random.below(2) === 0 ? elder : mortalController;
      const { link } = random.below(3) === 0 ? controller : node;
      heals.unshift(
        await fault.inject({
          world,
          domain,
          tenants,
          node,
          mortalNode: random.pick(mortals),
          controller,
          mortalController,
          link,
          clocks: { daemon: clockOf(node.name), controller: clockOf(controller === elder ? 'elder' : 'mortal') },
        }),
      );
      injected.set(fault.name, (injected.get(fault.name) ?? 0) + 1);
    }
    await pause(random.below(LONGEST_FAULT_MS));
    try {
      const healedAt = performance.now();
      // All at once, since a daemon cannot finish leaving while its link is still cut.
      await Promise.all(heals.map((heal) => heal?.()));
      if (world.controllers.at(-1)?.exit) await startMortalController();
      await until('recovery', () => hasRecovered(world, domain, nodes), { timeoutMs: RECOVERY_TIMEOUT_MS });
      recoveriesMs.push(performance.now() - healedAt);
      if (round % ROUNDS_PER_SETTLE === 0 || left === 0) await world.settle();
    } catch (error) {
      violations.push(`round ${round}: ${messageOf(error)}`);
    }
    for (const { invariant, message, permanent } of await world.violations()) {
      if (permanent) violations.push(`round ${round}: invariant ${invariant}: ${message}`);
    }
    if (violations.length === 0) {
      for (const survivor of survivors) survivor.sample();
      if (!isWarm && left <= faults * (1 - WARM_UP_SHARE)) {
        await weighHeaps();
        isWarm = true;
      }
    }
    const seconds = ((recoveriesMs[round - 1] ?? Number.NaN) / 1000).toFixed(1);
    onRound?.(
      `round ${round}, ${faults - left}/${faults}: ${drawn.map(({ name }) => name).join(', ')}; recovered in ${seconds} s`,
    );
  }
  if (violations.length === 0) {
    await tenants.untilQuiet();
    const writes = await writesAtRest(world);
    violations.push(...writes.map(({ method, path }) => `at the end: invariant 6: still writing: ${method} ${path}`));
    await weighHeaps();
  }
  const trends = survivors.map((survivor) => survivor.trend());
  return { injected, violations, recoveriesMs, starts: tenants.starts, trends };
}

/** A domain that has used up its budget of events records its last state up to a minute late. That alone is no write loop. */
async function writesAtRest(world: World): Promise<SeenRequest[]> {
  for (let spell = 1; ; spell++) {
    const writes = (await world.requestsDuringSilence()).filter(isWrite);
    const areLateEvents = writes.length > 0 && writes.every(({ path }) => path.includes('/events'));
    if (!areLateEvents || spell === MOST_QUIET_SPELLS) return writes;
  }
}

function drawRound(random: SeededRandom, kinds: readonly Fault[], most: number): Fault[] {
  const deck = kinds.flatMap((fault) => Array<Fault>(fault.weight).fill(fault));
  const drawn = Array.from({ length: Math.min(most, 1 + random.below(MOST_FAULTS_AT_ONCE)) }, () => random.pick(deck));
  const loner = drawn.find(({ alone }) => alone);
  return loner ? [loner] : drawn;
}

function hasRecovered(world: World, domain: DomainHandle, nodes: readonly SimNode[]): boolean {
  const isUp = (node: SimNode): boolean => {
    const nodeID = node.imex()?.nodeID;
    const records = [domain.entry(node), domain.row(node)];
    return (
      nodeID !== undefined &&
      records.every(
        (record) => record?.status === 'Ready' && record.index === nodeID && record.ipAddress === node.pod?.ip,
      )
    );
  };
  const lagging = nodes.filter((node) => !isUp(node)).map(({ name }) => name);
  if (lagging.length > 0)
    throw new Error(`${lagging.join(', ')} not back; the domain says: ${domain.condition()?.message}`);
  const templates = world.recorder.templates.current.filter(({ metadata }) => !metadata.deletionTimestamp);
  return domain.object?.status?.status === 'Ready' && templates.length === world.recorder.domains.current.length;
}

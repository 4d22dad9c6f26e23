import assert from 'node:assert';
import type { Random } from '@compute-domains/service/random';
import * as fc from 'fast-check';
import { checkConvergence, isHeld } from './convergence.ts';
import { FAULTS, type FaultName } from './faults.ts';
import { KEEP_WARM_SECONDS, type Milestone } from './fixtures.ts';
import type { GangScript } from './gang.ts';
import type { Sabotage } from './sabotage.ts';
import type { Shape } from './shape.ts';
import { type Trace, World } from './world.ts';

/** A fault, and then a pause before the next. */
export interface Move {
  readonly fault: FaultName;
  readonly target: number;
  readonly lastsMs: number;
  readonly pauseMs: number;
}

export interface Schedule {
  readonly shape: Shape;
  /** Seeds every latency, and all of the programs' own randomness. */
  readonly seed: number;
  readonly moves: readonly Move[];
}

export interface Outcome {
  readonly reached: ReadonlySet<Milestone>;
  readonly steps: number;
  readonly writes: number;
  readonly virtualMs: number;
}

const LONGEST_FAULT_MS = 12_000;
/** The daemon allows the kubelet plugin's cache a second. */
const LONGEST_STATUS_LAG_MS = 900;
const WEIGHTED_FAULTS = Object.entries(FAULTS).flatMap(([name, { weight }]) =>
  Array.from({ length: weight }, () => name as FaultName),
);

/** They lie on both sides of the time that an automatic domain stays after its last pod. */
const pauses = fc.oneof(fc.nat(500), fc.integer({ min: 1900, max: 2300 }), fc.nat(5000));

const gangScripts: fc.Arbitrary<GangScript> = fc.record({
  hasJob: fc.boolean(),
  runs: fc.array(
    fc.record({
      afterMs: pauses,
      gatedMs: fc.oneof(fc.nat(0), fc.nat(2000)),
      lastsMs: fc.nat(4000),
      ending: fc.constantFrom('Succeeded', 'Failed', 'deleted', 'deletedWithJob'),
      takesName: fc.constantFrom(false, false, false, false, true),
    }),
    { minLength: 1, maxLength: 3 },
  ),
  finishesAfterMs: pauses,
  staysQueued: fc.boolean(),
  deletesDomainAtPercent: fc.array(fc.nat(150), { maxLength: 2 }),
});

// Without noBias, fast-check favours the ends of each range: the same few faults, with hardly a step between them.
export const schedules: fc.Arbitrary<Schedule> = fc.noBias(
  fc.record({
    shape: fc.record({
      flavor: fc.constantFrom('extended', 'stock'),
      nodes: fc.array(fc.constantFrom('a', 'a', 'a', 'b'), { minLength: 2, maxLength: 5 }),
      numNodes: fc.constantFrom(0, 3),
      held: fc.boolean(),
      leaderElection: fc.constantFrom(true, true, false),
      adoptedAfterMs: fc.oneof(
        { weight: 4, arbitrary: fc.constant(undefined) },
        { weight: 1, arbitrary: fc.nat(3000) },
      ),
      job: fc.option(
        fc.record({
          keepWarmSeconds: fc.constantFrom(...KEEP_WARM_SECONDS),
          protect: fc.boolean(),
          statusLagMs: fc.oneof(fc.nat(20), fc.nat(LONGEST_STATUS_LAG_MS)),
          othersNodes: fc.array(fc.nat(4), { maxLength: 2 }),
        }),
        { nil: undefined, freq: 2 },
      ),
      gangs: fc.oneof(
        { weight: 3, arbitrary: fc.constant(undefined) },
        { weight: 1, arbitrary: fc.array(gangScripts, { minLength: 1, maxLength: 2 }) },
      ),
    }),
    seed: fc.nat(),
    moves: fc.array(
      fc.record({
        fault: fc.constantFrom(...WEIGHTED_FAULTS),
        target: fc.nat(59),
        lastsMs: fc.oneof(fc.nat(400), fc.nat(3000), fc.nat(LONGEST_FAULT_MS)),
        pauseMs: fc.oneof(fc.nat(25), fc.nat(250), fc.nat(2000)),
      }),
      { maxLength: 24, size: 'max' },
    ),
  }),
);

/** Longer than any back-off or grace period, so a world that is quiet for this long has settled. */
const QUIET_MS = 31_000;
/** Only writers who fight can use this up. */
const LONGEST_SETTLING_MS = 300_000;

/** Plays a schedule, then lets the world settle. It throws the first invariant that breaks. */
export async function play(schedule: Schedule, sabotage?: Sabotage, trace?: Trace): Promise<Outcome> {
  // Every abort and every conflict makes an error. Their stacks are costly, and only a replay is read.
  const { stackTraceLimit } = Error;
  if (!trace) Error.stackTraceLimit = 0;
  try {
    return await playMoves(schedule, sabotage, trace);
  } finally {
    Error.stackTraceLimit = stackTraceLimit;
  }
}

async function playMoves({ shape, seed, moves }: Schedule, sabotage?: Sabotage, trace?: Trace): Promise<Outcome> {
  const world = new World(shape, seededRandom(seed), sabotage, trace);
  const { time } = world;
  if (shape.adoptedAfterMs) await world.advance(shape.adoptedAfterMs);
  world.controllers.push(world.newController(), world.newController());
  // The first moves of a schedule should meet daemons that are joining, and these come only after the pods are placed.
  await world.advance(shape.job ? 400 : 100);
  for (const { fault, target, lastsMs, pauseMs } of moves) {
    world.trace?.('FAULT', fault, { target, lastsMs });
    FAULTS[fault].inject(world, target, lastsMs);
    world.faultsEndAt = Math.max(world.faultsEndAt, time.now + lastsMs);
    await world.advance(pauseMs);
  }
  await settle(world);

  // A controller that has forgotten everything must find nothing to do either.
  assert((await writesOfNewController(world)) === 0, 'a settled world still writes');

  // A pod that cannot be placed must not hold the teardown once the placed ones have gone.
  if (isHeld(world)) {
    world.reach('teardown held');
    for (const workload of world.workloads) workload.drain();
    await settle(world);
    assert(!isHeld(world), 'the pods of a held domain have not gone');
  }
  if (world.gangs.some(({ pod }) => pod)) {
    for (const gang of world.gangs) gang.end('deleted');
    await settle(world);
  }
  return { reached: world.reached, steps: time.steps, writes: world.writes, virtualMs: time.now };
}

async function writesOfNewController(world: World): Promise<number> {
  const before = world.writes;
  for (const controller of world.controllers.splice(0)) controller.terminate();
  world.controllers.push(world.newController());
  await world.advance(6000);
  return world.writes - before;
}

async function settle(world: World): Promise<void> {
  const { time } = world;
  const deadline = Math.max(time.now, world.faultsEndAt) + LONGEST_SETTLING_MS;
  const quietAt = (): number => Math.max(world.faultsEndAt, world.activeAt) + QUIET_MS;
  while (time.now < quietAt() - 1) {
    assert(time.now < deadline, 'the world never comes to rest');
    await world.advance(quietAt() - time.now);
  }
  checkConvergence(world);
}

/** A linear congruential generator. */
function seededRandom(seed: number): Random {
  let state = seed;
  return () => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return state / 2 ** 32;
  };
}

import assert from 'node:assert';
import { READINESS_GRACE_MS } from '@compute-domains/controller/cliques/plan';
import * as fc from 'fast-check';
import { checkConvergence } from './convergence.ts';
import { FAULTS, type FaultName } from './faults.ts';
import type { Milestone, Sabotage } from './stage.ts';
import { type Shape, World } from './world.ts';

/** A fault, and then so many steps of whoever can take one. */
export interface Move {
  readonly fault: FaultName;
  readonly target: number;
  readonly steps: number;
}

export interface Schedule {
  readonly shape: Shape;
  /** Seeds the order in which the agents take turns. */
  readonly order: number;
  readonly moves: readonly Move[];
}

export interface Outcome {
  readonly reached: ReadonlySet<Milestone>;
  readonly steps: number;
  readonly writes: number;
}

const WEIGHTED_FAULTS = Object.entries(FAULTS).flatMap(([name, { weight }]) =>
  Array.from({ length: weight }, () => name as FaultName),
);

// Without noBias, fast-check favours the ends of each range: the same few faults, with hardly a step between them.
export const schedules: fc.Arbitrary<Schedule> = fc.noBias(
  fc.record({
    shape: fc.record({
      flavor: fc.constantFrom('extended', 'stock'),
      nodes: fc.array(fc.constantFrom('a', 'a', 'a', 'b'), { minLength: 2, maxLength: 5 }),
      numNodes: fc.constantFrom(0, 3),
      held: fc.boolean(),
    }),
    order: fc.nat(),
    moves: fc.array(
      fc.record({
        fault: fc.constantFrom(...WEIGHTED_FAULTS),
        target: fc.nat(59),
        steps: fc.oneof(fc.nat(6), fc.nat(60)),
      }),
      { maxLength: 40, size: 'max' },
    ),
  }),
);

/** Many times what the largest world needs, so that only writers who fight can use it up. */
const MOST_STEPS_TO_SETTLE = 10_000;

/** Plays a schedule, then lets the world settle. It throws the first invariant that breaks. */
export function play({ shape, order, moves }: Schedule, sabotage?: Sabotage): Outcome {
  const world = new World(shape, sabotage);
  const random = seededRandom(order);
  let steps = 0;
  const run = (most: number): boolean => {
    for (let taken = 0; taken < most; taken++, steps++) if (!stepAnyone(world, random)) return true;
    return false;
  };
  const settle = (): void => assert(run(MOST_STEPS_TO_SETTLE), 'the world never comes to rest');

  for (const move of moves) {
    FAULTS[move.fault].inject(world, move.target);
    run(move.steps);
  }
  if (world.controllers.every(({ hasWritten }) => hasWritten)) world.reach('both controllers wrote');

  world.stalled.clear();
  settle();
  while (world.strays.length > 0) {
    world.landStray(0);
    settle();
  }
  world.passTime(READINESS_GRACE_MS);
  settle();
  checkConvergence(world);

  const { writes, reached } = world;
  world.passTime(READINESS_GRACE_MS);
  for (const { process } of [...world.controllers, ...world.daemons]) process.wake();
  settle();
  assert(world.writes === writes, 'a settled world still writes');
  return { reached, steps, writes };
}

function stepAnyone({ agents }: World, random: (below: number) => number): boolean {
  while (agents.length > 0) {
    const position = random(agents.length);
    if (agents[position]?.step()) return true;
    agents.copyWithin(position, agents.length - 1).pop();
  }
  return false;
}

/** A linear congruential generator, read from its high bits. */
function seededRandom(seed: number): (below: number) => number {
  let state = seed;
  return (below) => {
    state = (Math.imul(state, 1664525) + 1013904223) >>> 0;
    return Math.floor((state / 2 ** 32) * below);
  };
}

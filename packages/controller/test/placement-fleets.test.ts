/**
 * Random fleets and jobs, with a scheduler that binds each released pod late, and to any node of its rack that suits it. Pods are
 * created one by one, and only some of each plan is carried out, as when a leader ends in the middle of it. Some jobs are shut
 * out of a rack for a reason that only the scheduler knows.
 */
import * as fc from 'fast-check';
import { expect, test } from 'vitest';
import { holds } from '../../service/test/property.ts';
import { Fleet } from '../src/placement/fleet.ts';
import { planPlacement } from '../src/placement/plan.ts';
import { gang, host, need, pod } from './placement-fixtures.ts';

const rarely = fc.nat(5).map((n) => n === 0);
const fleets = fc.array(
  fc.array(fc.record({ isFast: fc.boolean(), isCordoned: rarely, isBusy: rarely }), { minLength: 1, maxLength: 9 }),
  { minLength: 1, maxLength: 5 },
);
const jobMixes = fc.array(
  fc.record({
    blocks: fc.integer({ min: 1, max: 3 }),
    each: fc.integer({ min: 1, max: 3 }),
    kind: fc.constantFrom('required', 'required', 'segment', 'preferred'),
    needsFast: rarely,
    cpus: fc.constantFrom(1, 4),
    priority: fc.nat(1),
    shutOutOf: fc.subarray(['r0', 'r1', 'r2']),
  }),
  { minLength: 2, maxLength: 10 },
);

let moved = 0;

function play([fleet, mix, rolls]) {
  let rolled = 0;
  const below = (limit) => rolls[rolled++ % rolls.length] % limit;
  const nodes = fleet.flatMap((rack, r) =>
    rack.map((node, n) => ({ ...node, name: `${r}-${n}`, rack: `r${r}`, job: undefined })),
  );
  let jobs = mix.map((job, n) => ({
    ...job,
    key: `job${n}`,
    size: job.blocks * job.each,
    pods: [],
    formerRacks: {},
    refusals: new Map(),
  }));
  const isShutOut = (job, rack) => job.kind === 'required' && job.shutOutOf.includes(rack);
  const suits = (node, job) =>
    !isShutOut(job, node.rack) &&
    !node.job &&
    !node.isCordoned &&
    (node.isFast || !job.needsFast) &&
    (!node.isBusy || job.cpus < 4);
  const blockSizeOf = ({ kind, each, size }) => ({ required: size, segment: each, preferred: 1 })[kind];

  const releases = () => {
    const hosts = nodes.map(({ name, rack, isFast, isCordoned, isBusy, job }) =>
      host(name, rack, {
        labels: { fast: `${isFast}` },
        spec: { unschedulable: isCordoned },
        cpus: isBusy ? 6 : 0,
        isHeld: !!job,
      }),
    );
    const gangs = jobs
      .filter(({ pods }) => pods.length > 0)
      .map(({ key, size, pods, priority, kind, each, formerRacks, refusals }) =>
        gang(key, size, {
          pods,
          formerRacks,
          refusals,
          sendsScouts: kind !== 'preferred',
          priority,
          isRequired: kind !== 'preferred',
          segment: kind === 'segment' ? each : undefined,
        }),
      );
    return planPlacement(new Fleet(hosts), gangs, []).flatMap(({ gang, racks, releases, scouts }) => {
      const moves = scouts.filter(({ pod, rack }) => pod.rack !== rack);
      for (const { pod, rack } of moves) pod.rack = rack;
      moved += moves.length;
      if (releases.length + moves.length > 0) jobs.find(({ key }) => key === gang.key).formerRacks = racks;
      return releases;
    });
  };
  // Each returns whether it had anything to do.
  const create = () => {
    const short = jobs.filter(({ pods, size }) => pods.length < size);
    const job = short[below(short.length)];
    return job?.pods.push(
      pod(job.key, job.pods.length, { need: need(job.needsFast ? { fast: 'true' } : {}, job.cpus) }),
    );
  };
  const release = () => {
    // A pod that may go anywhere is released only when no node suits it. It stays here, since it is then like any other pod.
    const before = moved;
    const planned = releases().filter(({ pin }) => pin);
    for (const [n, { pod, pin }] of planned.entries())
      if (n === 0 || below(3) > 0)
        Object.assign(pod, { state: pin.kind === 'scout' ? 'scouting' : 'released', rack: pin.rack });
    return planned.length > 0 || moved > before;
  };
  const isUnbound = ({ state }) => state === 'released' || state === 'scouting';
  const refuse = () =>
    jobs.some((job) =>
      job.pods.some(
        (pod) =>
          isUnbound(pod) && isShutOut(job, pod.rack) && !job.refusals.has(pod.rack) && job.refusals.set(pod.rack, 'no'),
      ),
    );
  const bind = () => {
    const choices = jobs.flatMap((job) =>
      job.pods.flatMap((pod) =>
        nodes.flatMap((node) =>
          isUnbound(pod) && node.rack === pod.rack && suits(node, job) ? { job, pod, node } : [],
        ),
      ),
    );
    const choice = choices[below(choices.length)];
    if (choice) [choice.pod.state, choice.node.job] = ['bound', choice.job];
    return choice;
  };

  for (;;) {
    const actors = [create, create, release, bind, refuse];
    while (actors[below(actors.length)]() || bind() || create() || refuse() || release());
    for (const job of jobs) {
      const bound = job.pods.filter(({ state }) => state === 'bound');
      const blockSize = blockSizeOf(job);
      expect(
        job.pods.filter(({ state }) => state === 'released'),
        'pods that are held to a full rack',
      ).toEqual([]);
      if (job.kind !== 'preferred') expect([0, job.size], 'half placed').toContain(bound.length);
      for (const { rank, rack } of bound) expect(rack).toBe(job.pods[rank - (rank % blockSize)].rack);
      const room = fleet.map((_, r) => nodes.filter((node) => node.rack === `r${r}` && suits(node, job)).length);
      const fitting = room.reduce((sum, free) => sum + Math.floor(free / blockSize) * blockSize, 0);
      if (bound.length < job.size)
        expect(fitting, 'waits beside room').toBeLessThan(job.kind === 'preferred' ? 1 : job.size);
    }
    // With no job running, each that is left has just been found too large for the empty fleet. So none waits for another.
    const running = jobs.filter(({ pods }) => pods.some(({ state }) => state === 'bound'));
    const ended = running[below(running.length)];
    if (!ended) return mix.length - jobs.length;
    jobs = jobs.filter((job) => job !== ended);
    for (const node of nodes) if (node.job === ended) node.job = undefined;
  }
}

test('over 200 fleets, no job is half placed, none waits beside room for it, and no two deadlock', async () => {
  let ran = 0;
  const rolls = fc.noBias(fc.array(fc.nat(1e6), { minLength: 101, maxLength: 101 }));
  await holds(
    fc.tuple(fleets, jobMixes, rolls),
    (input) => {
      ran += play(input);
    },
    200,
  );
  expect([ran > 400, moved > 50]).toEqual([true, true]);
}, 60_000);

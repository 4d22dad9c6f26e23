import { setTimeout as pause } from 'node:timers/promises';
import { cpuSecondsOf, footprintOf } from '../harness/processes/proc.ts';
import { type Contender, withoutDaemons } from './contender.ts';
import { StatusWatch } from './status-watch.ts';
import type { Sample, Suite } from './suite.ts';
import { SyntheticDomain } from './synthetic-domain.ts';

/** The incumbent's status stops fitting into etcd not far above this. */
const LARGEST_COMPARED = 5040;
/** The incumbent polls every 2 s, so changes come at random moments of that period. */
const PHASE_MS = 2000;

/** A new controller takes over a settled domain, and one entry turns NotReady and back. */
async function measure(contender: Contender, domain: SyntheticDomain, watch: StatusWatch): Promise<Sample> {
  const count = domain.nodes.length;
  const [first, probe] = [domain.node(0), domain.node(1 + Math.floor(Math.random() * (count - 1)))];
  // Left for the controller to find, so that its showing proves that the controller has read everything.
  const wasReady = watch.readyCount(domain) === count;
  await domain.setStatus(first, wasReady ? 'NotReady' : 'Ready');
  const controller = await contender.startController();
  try {
    await watch.untilReadyCount(domain, wasReady ? count - 1 : count);
    const startUpCpu = cpuSecondsOf(controller.pid);
    let totalMs = 0;
    for (const status of ['NotReady', 'Ready'] as const) {
      await pause(500 + Math.random() * PHASE_MS);
      totalMs += await watch.timeChange(domain, probe, status);
    }
    const label = `${count.toLocaleString('en')} nodes`;
    return {
      [`A clique change shows in the status, ${label} (ms)`]: totalMs / 2,
      [`ComputeDomain size, ${label} (KiB)`]: JSON.stringify(watch.latest(domain)).length / 1024,
      [`Controller peak RSS, ${label} (MiB)`]: footprintOf(controller.pid).peakRssMiB,
      [`Controller CPU until its first status, ${label} (s)`]: startUpCpu,
    };
  } finally {
    await controller.kill();
  }
}

export function statusAtScale(...sizes: readonly number[]): Suite {
  return {
    compares: true,
    start: withoutDaemons,
    async run({ contenders, ours, inTurn }): Promise<void> {
      const rigs = new Map<Contender, { domain: SyntheticDomain; watch: StatusWatch }>();
      for (const contender of contenders) {
        // It never has enough nodes, so no change here flips the overall status, which would be written at once.
        const domain = await SyntheticDomain.create(contender.plane.api, 'large', 1_000_000);
        rigs.set(contender, { domain, watch: new StatusWatch(contender.plane.api) });
      }
      const rigOf = (contender: Contender): { domain: SyntheticDomain; watch: StatusWatch } => {
        const rig = rigs.get(contender);
        if (!rig) throw new Error(`${contender.name} has no domain`);
        return rig;
      };
      for (const size of sizes) {
        const among = size > LARGEST_COMPARED ? [ours] : contenders;
        for (const contender of among) await rigOf(contender).domain.growTo(size);
        await inTurn((contender) => measure(contender, rigOf(contender).domain, rigOf(contender).watch), among);
      }
      for (const { watch } of rigs.values()) watch.stop();
    },
  };
}

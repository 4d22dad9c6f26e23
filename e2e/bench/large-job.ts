/** A Job with a pod for each of many simulated nodes, through the real scheduler and controller manager. */
import { cpuSecondsOf, sinceBoot } from '../harness/processes/proc.ts';
import { median } from '../harness/statistics.ts';
import { until } from '../harness/wait.ts';
import { cliqueID, World } from '../harness/world.ts';
import { type Contender, startContender } from './contender.ts';
import { writesTo } from './server-counters.ts';
import type { Sample, Suite } from './suite.ts';
import { type SeenPod, Timeline } from './timeline.ts';

const RACK_SIZE = 18;
const PATIENT = { timeoutMs: 1_200_000, intervalMs: 200 } as const;

/** Each stage ends where the next begins, so for one pod they add up to its whole wait. */
const STAGES = [
  'the Job controller to create it',
  'the claim controller to create its claim',
  'the scheduler to bind it',
  'its daemon pod to be created',
  "the claim controller to create the daemon's claim",
  'the scheduler to bind the daemon pod',
  'the daemon to start and be Ready',
  'the plugin to release it',
] as const;

/** When each of the stages ended for one pod. */
function stageEnds(timeline: Timeline, worker: SeenPod, domainUID: string): number[] {
  const daemonPod = timeline.daemonOf(worker, domainUID);
  if (!daemonPod) throw new Error(`${worker.metadata.name} runs without a daemon`);
  const [pod, daemon] = [timeline.timesOf(worker), timeline.timesOf(daemonPod)];
  const ready = timeline.readyAt(worker, domainUID);
  const ends = [pod.created, pod.claimed, pod.bound, daemon.created, daemon.claimed, daemon.bound, ready, pod.running];
  // With an early start, the daemon pod can be created before the workload pod is bound. Nothing waited for it then.
  return ends.map((_, stage) => Math.max(...ends.slice(0, stage + 1)));
}

async function runJob(contender: Contender, count: number, label: string, isLast: boolean): Promise<Sample> {
  const { plane } = contender;
  const world = await World.create(plane, 'journal');
  const controller = await contender.startController();
  const timeline = await Timeline.start(plane.api.client);
  try {
    for (let number = 0; number < count; number++) {
      const node = await world.simulator.addNode(
        `node-${number}`,
        cliqueID(Math.floor(number / RACK_SIZE)),
        plane.server,
      );
      node.launcher = contender.launcher;
    }
    const domain = await world.createDomain({ numNodes: 0, templateName: 'channel' });
    await until('the claim template', () =>
      plane.api.get({ resource: world.templates, namespace: 'default', name: 'channel' }),
    );

    const [cpuBefore, writesBefore] = [cpuSecondsOf(controller.pid), await writesTo(plane, world.claims.plural)];
    const createdAt = sinceBoot();
    const job = await world.startJob({ templateName: 'channel', count });
    const running = (): SeenPod[] =>
      timeline.workers.filter((pod) => pod.containerID !== undefined && timeline.daemonOf(pod, domain.uid));
    await until('the Job to run', () => running().length === count, PATIENT);

    const pods = running().map((worker) => [createdAt, ...stageEnds(timeline, worker, domain.uid)]);
    const waits = STAGES.map((stage, index) => [
      `${label}: median wait for ${stage} (s)`,
      median(pods.map((ends) => (ends[index + 1] ?? 0) - (ends[index] ?? 0))) / 1000,
    ]);
    const sample = {
      [`${label}: the last pod runs (s)`]: (Math.max(...pods.flat()) - createdAt) / 1000,
      ...Object.fromEntries(waits),
      [`${label}: writes of ResourceClaims`]: (await writesTo(plane, world.claims.plural)) - writesBefore,
      [`${label}: controller CPU (s)`]: cpuSecondsOf(controller.pid) - cpuBefore,
    };
    if (isLast) return sample;
    // The controller manager cleans up within the same limits, and its backlog must not slow the next run.
    await job.delete();
    await until('the claims to go', async () => (await plane.api.list({ resource: world.claims })).length === 0, {
      ...PATIENT,
      intervalMs: 2000,
    });
    return sample;
  } finally {
    timeline.stop();
    await controller.kill();
    await world.close();
  }
}

/** `limits` are those on the requests of the scheduler and the controller manager. */
export function largeJob(count: number, limits: 'default' | 'lifted'): Suite {
  return {
    compares: true,
    start: (name) => startContender(name, { defaultRequestLimits: limits === 'default' }),
    async run({ inTurn, runs }): Promise<void> {
      await inTurn((contender, run) => runJob(contender, count, `Job of ${count}, ${limits} limits`, run === runs - 1));
    },
  };
}

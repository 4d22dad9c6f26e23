/** A Job with a pod for each of many simulated nodes, through the real scheduler and controller manager. */
import type { ControlPlane } from '../harness/control-plane/control-plane.ts';
import type { SimNode } from '../harness/nodes/sim-node.ts';
import { cpuSecondsOf, sinceBoot } from '../harness/processes/proc.ts';
import { median } from '../harness/statistics.ts';
import { until } from '../harness/wait.ts';
import { cliqueID, World } from '../harness/world.ts';
import { type Contender, withDaemons } from './contender.ts';
import { writesTo } from './server-counters.ts';
import type { Sample, Suite } from './suite.ts';
import { type SeenPod, Timeline } from './timeline.ts';

const RACK_SIZE = 18;
const [QUIET_CORES, QUIET_MS] = [0.2, 12_000];
const PATIENT = { timeoutMs: 1_200_000, intervalMs: 200 } as const;

const HOST_MANAGED = { IMEX_MODE: 'hostManaged', FEATURE_GATES: 'HostManagedIMEXDaemon=true' };

/** Each stage ends where the next begins, so for one pod they add up to its whole wait. */
const STAGES = [
  'the Job controller to create it',
  'the claim controller to create its claim',
  'the scheduler to bind it',
  'a daemon pod to have the domain',
  'the daemon to be Ready',
  'the kubelet plugin to release it',
] as const;

/** When each of the stages ended for one pod. One that ended before the last did, or that is not needed, cost it nothing. */
function stageEnds(timeline: Timeline, worker: SeenPod, domainUID: string): number[] {
  const [pod, daemon] = [timeline.timesOf(worker), timeline.daemonOf(worker, domainUID)];
  const ofDaemon = daemon ? [timeline.assignedAt(daemon, domainUID), timeline.readyAt(worker, domainUID)] : [0, 0];
  const ends = [pod.created, pod.claimed, pod.bound, ...ofDaemon, pod.running];
  return ends.map((_, stage) => Math.max(...ends.slice(0, stage + 1)));
}

/** The request limits are those of the scheduler and the controller manager. They are lifted while no clock runs. */
async function restartControllerManager(plane: ControlPlane, limits: 'default' | 'lifted'): Promise<void> {
  await plane.stopControllerManager();
  plane.defaultRequestLimits = limits === 'default';
  plane.startControllerManager();
}

/** A Job of one pod shows that the controller manager and the scheduler have filled their caches. */
async function warmUp(world: World): Promise<void> {
  const domain = await world.createDomain({ templateName: 'warm-up' });
  const job = await world.startJob({ templateName: 'warm-up', count: 1 });
  await job.untilRunning();
  await job.delete();
  await domain.delete();
}

/** A new daemon collects its garbage a while after its start. On a cluster that is long over when a job comes. */
async function untilStartedUp(daemonCpu: () => number): Promise<void> {
  let last = -Infinity;
  const isQuiet = (): boolean => {
    const before = last;
    last = daemonCpu();
    return last === 0 || last - before < QUIET_CORES * (QUIET_MS / 1000);
  };
  await until('the daemons to be quiet', isQuiet, { ...PATIENT, intervalMs: QUIET_MS });
}

async function runJob(contender: Contender, count: number, mode: 'driver-managed' | 'host-managed'): Promise<Sample> {
  const { plane } = contender;
  const hasDaemons = mode === 'driver-managed';
  await restartControllerManager(plane, 'lifted');
  const world = await World.create(plane, 'unprobed');
  world.simulator.hostManaged = !hasDaemons;
  const controller = await contender.startController(RACK_SIZE, hasDaemons ? {} : HOST_MANAGED);
  const nodes: SimNode[] = [];
  for (let number = 0; number < count; number++) {
    const node = await world.simulator.addNode(
      `node-${number}`,
      cliqueID(Math.floor(number / RACK_SIZE)),
      plane.server,
    );
    nodes.push(Object.assign(node, { launcher: contender.launcher }));
  }
  const untilIdle = async (): Promise<boolean> => {
    if (hasDaemons && contender.name === 'ours') await world.untilIdle(nodes);
    return nodes.every(({ pod }) => !pod || pod.isResident);
  };
  await until('the nodes to be idle', untilIdle, PATIENT);
  const daemonCpu = (): number => nodes.reduce((sum, { pod }) => sum + cpuSecondsOf(pod?.daemon?.pid ?? 0), 0);
  await untilStartedUp(daemonCpu);
  await restartControllerManager(plane, 'default');
  await warmUp(world);
  await until('the nodes to be idle again', untilIdle, PATIENT);

  const timeline = await Timeline.start(plane.api.client);
  try {
    const domain = await world.createDomain({ numNodes: 0, templateName: 'channel' });
    await until('the claim template', () =>
      plane.api.get({ resource: world.templates, namespace: 'default', name: 'channel' }),
    );
    const counters = async (): Promise<Sample> => ({
      'writes of ResourceClaims': await writesTo(plane, world.claims.plural),
      'controller CPU (s)': cpuSecondsOf(controller.pid),
      'API server CPU (s)': cpuSecondsOf(plane.apiServerPid),
      "daemons' CPU (s)": daemonCpu(),
    });
    const before = await counters();
    const createdAt = sinceBoot();
    await world.startJob({ templateName: 'channel', count });
    const running = (): SeenPod[] =>
      timeline.workers.filter(
        (pod) => pod.containerID !== undefined && (!hasDaemons || timeline.daemonOf(pod, domain.uid)),
      );
    await until('the Job to run', () => running().length === count, PATIENT);

    const pods = running().map((worker) => [createdAt, ...stageEnds(timeline, worker, domain.uid)]);
    const medianWait = (stage: number): number =>
      median(pods.map((ends) => (ends[stage + 1] ?? 0) - (ends[stage] ?? 0)));
    const figures: (readonly [string, number])[] = [
      ['the last pod runs (s)', (Math.max(...pods.flat()) - createdAt) / 1000],
      ...STAGES.map((stage, index) => [`median wait for ${stage} (s)`, medianWait(index) / 1000] as const),
      ...Object.entries(await counters()).map(([name, value]) => [name, value - (before[name] ?? 0)] as const),
    ];
    return Object.fromEntries(figures.map(([name, value]) => [`Job of ${count}, ${mode}: ${name}`, value]));
  } finally {
    timeline.stop();
    await Promise.all([controller.kill(), plane.stopControllerManager()]);
    await world.close();
  }
}

/** Host-managed mode has no daemon, so it shows what Kubernetes itself takes. */
export function largeJob(count: number): Suite {
  const total = (sample: Sample): number => Object.values(sample)[0] ?? Number.NaN;
  return {
    compares: true,
    start: withDaemons,
    async run({ inTurn, ours }): Promise<void> {
      await inTurn(async (contender) => {
        const sample = await runJob(contender, count, 'driver-managed');
        if (contender !== ours) return sample;
        const floor = await runJob(contender, count, 'host-managed');
        return { ...sample, ...floor, [`Job of ${count}: ratio to host-managed mode`]: total(sample) / total(floor) };
      });
    },
  };
}

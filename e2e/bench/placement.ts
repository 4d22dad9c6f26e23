/** What the scheduling gate adds to a job's start, and the time and the memory that a choice takes in a large fleet. */
import { RACK_LABEL } from '@compute-domains/api/names';
import { nodeRoom, parseNode } from '@compute-domains/api/room';
import type { Gang } from '@compute-domains/controller/placement/blocks';
import { Fleet } from '@compute-domains/controller/placement/fleet';
import { planPlacement } from '@compute-domains/controller/placement/plan';
import { podProjection } from '@compute-domains/controller/placement/pod';
import { fixedSize } from '@compute-domains/controller/placement/size';
import { NODES, PODS } from '@compute-domains/kube/client/resource';
import { inParallel, JOBS } from '../harness/control-plane/api.ts';
import { Dra } from '../harness/control-plane/dra.ts';
import { nodeManifest } from '../harness/nodes/node-manifest.ts';
import { footprintOf, sinceBoot } from '../harness/processes/proc.ts';
import { rackTemplate, submitJob } from '../harness/racks.ts';
import { until } from '../harness/wait.ts';
import { AUTOMATIC_VALUES, WebhookService } from '../harness/webhook-service.ts';
import { World } from '../harness/world.ts';
import { type Contender, startContender } from './contender.ts';
import type { Sample, Suite } from './suite.ts';

const RACK_SIZE = 18;
const JOB_SIZE = 2;

/** From the parsed Nodes to the decision, as for the first gang after a pause. Later choices reuse each node's room. */
function timeChoice(nodeCount: number): Sample {
  const identity = (name: string): Gang['pods'][number]['metadata'] => ({ name, uid: name, resourceVersion: '1' });
  const nodes = Array.from({ length: nodeCount }, (_, number) => {
    const labels = { [RACK_LABEL]: `rack-${Math.floor(number / RACK_SIZE)}` };
    return parseNode({ ...nodeManifest('', ''), metadata: { ...identity(`node-${number}`), labels } });
  });
  const { shape: need } = podProjection()({ metadata: identity('pod'), spec: rackTemplate().spec });
  if (!need) throw new Error('the pod asks for no GPUs');
  const pods = Array.from({ length: RACK_SIZE }, (_, rank) => {
    return { metadata: identity(`pod-${rank}`), need, state: 'gated' as const, rack: undefined, rank };
  });
  const wish = { isRequired: true, sendsScouts: true, segment: undefined, size: fixedSize(RACK_SIZE), formerRacks: {} };
  const gang = { key: 'job', domainUID: 'job', pods, priority: 0, createdAt: '', ...wish };

  const [startedAt, cpuBefore] = [performance.now(), process.threadCpuUsage()];
  const rooms = nodes.map((node) => nodeRoom({ node, devices: undefined, held: [], requestedGpus: 0 }));
  const fleet = new Fleet(rooms.map((room) => ({ room, requested: {}, pods: [], leftBy: undefined })));
  const [decision] = planPlacement(fleet, [gang], []);
  const [ms, { user, system }] = [performance.now() - startedAt, process.threadCpuUsage(cpuBefore)];
  if (!decision?.releases.length) throw new Error('the job was not placed');
  const label = `Choice of a rack among ${nodeCount} nodes`;
  return { [`${label} (ms)`]: ms, [`${label}, CPU (ms)`]: (user + system) / 1000 };
}

async function secondsToStart(world: World, name: string, template: ReturnType<typeof rackTemplate>): Promise<number> {
  const startedAt = sinceBoot();
  await submitJob(world, name, JOB_SIZE, template);
  const job = world.adoptWorkload({ labelSelector: `job-name=${name}`, count: JOB_SIZE });
  await job.untilRunning();
  const runningAt = Math.max(...job.admitted.map(({ times }) => times.runningAt ?? Number.NaN));
  const { nodes } = job;
  await job.finish();
  await world.deleteDomains();
  await world.untilIdle(nodes);
  return (runningAt - startedAt) / 1000;
}

/** Nodes that have a channel and two pods of other kinds each, and run no daemon. */
async function addFleet({ plane: { api } }: Contender, nodeCount: number): Promise<void> {
  const dra = await Dra.discover(api);
  if (!dra) throw new Error('the API server has no ResourceSlices');
  await inParallel(Array(nodeCount).keys(), async (number) => {
    const name = `fleet-${number}`;
    const node = nodeManifest(name, `rack-${Math.floor(number / RACK_SIZE)}`) as { metadata: { labels: object } };
    const labels = { ...node.metadata.labels, 'nvidia.com/gpu.deploy.client': 'false' };
    await api.create({ resource: NODES }, { ...node, metadata: { name, labels } });
    await api.create({ resource: dra.slices }, dra.slice(name, name, ['channel', 'daemon']));
    const containers = [{ name: 'agent', image: 'agent', resources: { requests: { cpu: '100m' } } }];
    for (const agent of ['logs', 'metrics']) {
      const pod = { metadata: { name: `${agent}-${number}` }, spec: { nodeName: name, containers } };
      await api.create({ resource: PODS, namespace: 'default' }, pod);
    }
  });
}

/** A new controller, before and after its first gang has made it watch all pods and devices. */
async function memoryInFleet(ours: Contender, service: WebhookService, name: string, label: string): Promise<Sample> {
  const { api } = ours.plane;
  const controller = await ours.startController(RACK_SIZE, service.addReplica());
  try {
    await service.untilServing();
    const place = async (job: string, template: ReturnType<typeof rackTemplate>): Promise<number> => {
      const spec = { parallelism: JOB_SIZE, template };
      await api.create({ resource: JOBS, namespace: 'default' }, { metadata: { name: job }, spec });
      const bound = { resource: PODS, labelSelector: `job-name=${job}`, fieldSelector: 'spec.nodeName!=' };
      await until('the job', async () => (await api.list(bound)).length === JOB_SIZE, {
        intervalMs: 500,
        timeoutMs: 300_000,
      });
      return footprintOf(controller.pid).privateMiB;
    };
    return {
      [`Controller private memory, ${label}, before a job asks for a rack (MiB)`]: await place(
        `${name}-plain`,
        rackTemplate({}),
      ),
      [`Controller private memory, ${label}, once one has (MiB)`]: await place(name, rackTemplate()),
      [`Controller peak RSS, ${label} (MiB)`]: footprintOf(controller.pid).peakRssMiB,
    };
  } finally {
    await controller.kill();
  }
}

export function placement(nodeCount: number): Suite {
  return {
    compares: false,
    start: (name) => startContender(name, { controllerManager: true, chartValues: AUTOMATIC_VALUES }),
    async run({ ours, inTurn }): Promise<void> {
      const [world, service] = [await World.create(ours.plane, 'paced'), await WebhookService.start(ours.plane)];
      await world.startController({ env: service.addReplica() });
      await Promise.all([service.untilServing(), world.untilIdle(await world.addNodes(JOB_SIZE))]);
      await secondsToStart(world, 'warm-up', rackTemplate({}));
      await inTurn(async (_, run) => {
        const plain = await secondsToStart(world, `plain-${run}`, rackTemplate({}));
        const gated = await secondsToStart(world, `gated-${run}`, rackTemplate());
        return {
          'Start of a labelled Job of 2, without same-rack (s)': plain,
          'Start of a labelled Job of 2, with same-rack (s)': gated,
          'Added by the gate (s)': gated - plain,
          ...timeChoice(nodeCount),
        };
      });
      await world.close();
      await addFleet(ours, nodeCount);
      await inTurn((_, run) =>
        memoryInFleet(ours, service, `large-${run}`, `${nodeCount} nodes and ${2 * nodeCount} pods`),
      );
      service.close();
    },
  };
}

/** What the scheduling gate adds to a job's start, and how long a choice takes in a large fleet. */
import { RACK_LABEL } from '@compute-domains/api/names';
import { nodeRoom, parseNode } from '@compute-domains/api/room';
import type { Gang } from '@compute-domains/controller/placement/blocks';
import { Fleet } from '@compute-domains/controller/placement/fleet';
import { planPlacement } from '@compute-domains/controller/placement/plan';
import { podProjection } from '@compute-domains/controller/placement/pod';
import { fixedSize } from '@compute-domains/controller/placement/size';
import { nodeManifest } from '../harness/nodes/node-manifest.ts';
import { sinceBoot } from '../harness/processes/proc.ts';
import { rackTemplate, submitJob } from '../harness/racks.ts';
import { AUTOMATIC_VALUES, WebhookService } from '../harness/webhook-service.ts';
import { World } from '../harness/world.ts';
import { startContender } from './contender.ts';
import type { Suite } from './suite.ts';

const RACK_SIZE = 18;
const JOB_SIZE = 2;

/** From the parsed Nodes to the decision, as for the first gang after a pause. Later choices reuse each node's room. */
function choiceMs(nodeCount: number): number {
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

  const startedAt = performance.now();
  const rooms = nodes.map((node) => nodeRoom({ node, devices: undefined, held: [], requestedGpus: 0 }));
  const fleet = new Fleet(rooms.map((room) => ({ room, requested: {}, pods: [], leftBy: undefined })));
  const [decision] = planPlacement(fleet, [gang], []);
  const ms = performance.now() - startedAt;
  if (!decision?.releases.length) throw new Error('the job was not placed');
  return ms;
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

export function placement(nodeCount: number): Suite {
  return {
    compares: false,
    start: (name) => startContender(name, { controllerManager: true, chartValues: AUTOMATIC_VALUES }),
    async run({ ours, inTurn }): Promise<void> {
      const [world, service] = [await World.create(ours.plane, 'journal'), await WebhookService.start(ours.plane)];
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
          [`Choice of a rack among ${nodeCount} nodes (ms)`]: choiceMs(nodeCount),
        };
      });
      service.close();
      await world.close();
    },
  };
}

import { CLIQUES, DOMAIN_LABEL, DOMAINS, GROUP_LABEL, HINT_LABEL } from '@compute-domains/api/names';
import type { Selection } from '@compute-domains/kube/client/client';
import { NODES, PODS } from '@compute-domains/kube/client/resource';
import { inParallel, JOBS } from '../harness/control-plane/api.ts';
import { sinceBoot } from '../harness/processes/proc.ts';
import { median } from '../harness/statistics.ts';
import { until } from '../harness/wait.ts';
import { AUTOMATIC_VALUES, WebhookService } from '../harness/webhook-service.ts';
import type { Workload } from '../harness/workload.ts';
import { World } from '../harness/world.ts';
import { startContender } from './contender.ts';
import type { Sample, Suite } from './suite.ts';

const namespace = 'default';
const ADMISSIONS = 15;
const LABELS = { [GROUP_LABEL]: 'nvl' };
const SPEC = { restartPolicy: 'Never', containers: [{ name: 'worker', image: 'worker' }] };

async function startLabelledJob(world: World, name: string): Promise<Workload> {
  const template = { metadata: { labels: LABELS }, spec: SPEC };
  await world.api.create({ resource: JOBS, namespace }, { metadata: { name }, spec: { template } });
  return world.adoptWorkload({
    labelSelector: `job-name=${name}`,
    count: 1,
    owner: { resource: JOBS, namespace, name },
  });
}

/** As the API server times its own call of the webhook. */
async function admissionMs(world: World): Promise<number> {
  const totalSeconds = async (): Promise<number> => {
    const metrics = await world.plane.mustKubectl(['get', '--raw', '/metrics']);
    return Number(
      /^apiserver_admission_webhook_admission_duration_seconds_sum\{.*rejected="false".* (\S+)$/m.exec(metrics)?.[1],
    );
  };
  const samples: number[] = [];
  const pod = JSON.stringify({ apiVersion: 'v1', kind: 'Pod', metadata: { name: 'pod', labels: LABELS }, spec: SPEC });
  for (let before = await totalSeconds(); samples.length < ADMISSIONS; ) {
    await world.plane.mustKubectl(['create', '--dry-run=server', '--validate=false', '-f', '-'], pod);
    const after = await totalSeconds();
    samples.push((after - before) * 1000);
    before = after;
  }
  return median(samples);
}

async function untilNothingIsLeft(world: World): Promise<void> {
  const selections: Selection[] = [
    ...[DOMAINS, world.templates, world.claims, PODS].map((resource) => ({ resource, namespace })),
    { resource: CLIQUES },
    ...[DOMAIN_LABEL, HINT_LABEL].map((labelSelector) => ({ resource: NODES, labelSelector })),
  ];
  const check = async (): Promise<boolean> => {
    for (const selection of selections) {
      const { length } = await world.api.list({ ...selection, metadataOnly: true });
      if (length > 0) throw new Error(`${length} ${selection.resource.plural} are left`);
    }
    return true;
  };
  await until('the jobs to leave nothing', check, { timeoutMs: 600_000, intervalMs: 500 });
}

async function secondsToStart(world: World, start: () => Promise<Workload>): Promise<number> {
  const startedAt = sinceBoot();
  const workload = await start();
  await workload.untilRunning();
  const seconds = ((workload.admitted[0]?.times.runningAt ?? Number.NaN) - startedAt) / 1000;
  await workload.delete();
  await world.deleteDomains();
  await untilNothingIsLeft(world);
  return seconds;
}

async function churn(world: World, jobCount: number): Promise<Sample> {
  const startedAt = sinceBoot();
  const names = Array.from({ length: jobCount }, (_, number) => `job-${number}`);
  await inParallel(names, (name) => startLabelledJob(world, name));
  const claimed = async (): Promise<boolean> =>
    (await world.api.list({ resource: world.claims, namespace, metadataOnly: true })).length >= jobCount;
  await until('a claim for each job', claimed, { timeoutMs: 600_000, intervalMs: 1000 });
  await inParallel(names, (name) =>
    world.api.delete({ resource: JOBS, namespace, name }, { propagationPolicy: 'Background' }),
  );
  await untilNothingIsLeft(world);
  return { [`${jobCount} labelled Jobs, from creation until nothing is left (s)`]: (sinceBoot() - startedAt) / 1000 };
}

export function automaticDomains(jobCount: number): Suite {
  return {
    compares: false,
    start: (name) => startContender(name, { controllerManager: true, chartValues: AUTOMATIC_VALUES }),
    async run({ ours, inTurn, record }): Promise<void> {
      const { plane } = ours;
      const [world, service] = [await World.create(plane, 'paced'), await WebhookService.start(plane)];
      await world.startController({ env: service.addReplica() });
      await Promise.all([service.untilServing(), world.untilIdle(await world.addNodes(1))]);
      await inTurn(async () => ({
        'Admission of a labelled pod, median (ms)': await admissionMs(world),
        'Job start, labelled (s)': await secondsToStart(world, () => startLabelledJob(world, 'labelled')),
        'Job start, with a hand-written domain (s)': await secondsToStart(world, async () => {
          await world.createDomain({ name: 'written' });
          return world.startJob({ templateName: 'written-channel', count: 1 });
        }),
      }));
      record(ours, await churn(world, jobCount));
      service.close();
      await world.close();
    },
  };
}

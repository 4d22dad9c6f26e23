/**
 * What the records of 1,000 short jobs an hour cost the API server. Some dozens of jobs run at once, first without records and
 * then with them, and the difference is scaled. They share a hand-written domain and last long enough for both writes, which
 * is the dearest case without a fault.
 */
import { setTimeout as pause } from 'node:timers/promises';
import { JOB_RECORDS, parseJobRecord } from '@compute-domains/api/job-record';
import { PODS, refTo } from '@compute-domains/kube/client/resource';
import { inParallel, JOBS, SERVICE_ACCOUNTS } from '../harness/control-plane/api.ts';
import type { ControlPlane } from '../harness/control-plane/control-plane.ts';
import { parseMeta } from '../harness/history/recorder.ts';
import { cpuSecondsOf } from '../harness/processes/proc.ts';
import { jobManifest } from '../harness/workload-manifests.ts';
import { addClaim, CLAIMS, channelOf } from './claim-memory.ts';
import { type Contender, withoutDaemons } from './contender.ts';
import { requestsTo, writesTo } from './server-counters.ts';
import type { Sample, Suite } from './suite.ts';
import { SyntheticDomain } from './synthetic-domain.ts';

const JOBS_AN_HOUR = 1000;
const NODES_A_JOB = 4;
const RUN_MS = 7000;
const SETTLE_MS = 3000;
const namespace = 'default';

interface Cost {
  readonly cpuSeconds: number;
  readonly requests: number;
  readonly writes: number;
}

async function costOf(plane: ControlPlane, work: () => Promise<unknown>): Promise<Cost> {
  const counts = async (): Promise<[number, number]> => [
    await requestsTo(plane, '(jobrecords|pods|jobs)', 'GET|LIST'),
    await writesTo(plane, JOB_RECORDS.plural),
  ];
  const [before, cpuBefore] = [await counts(), cpuSecondsOf(plane.apiServerPid)];
  await work();
  const [cpuAfter, after] = [cpuSecondsOf(plane.apiServerPid), await counts()];
  const writes = after[1] - before[1];
  return { cpuSeconds: cpuAfter - cpuBefore, requests: after[0] - before[0] + writes, writes };
}

/** Makes a Job's pods and claims as Kubernetes would, and takes the claims away at its end. */
async function runJob({ api }: ControlPlane, domain: SyntheticDomain, number: number): Promise<void> {
  const manifest = {
    ...jobManifest('', { templateName: 'channel', count: NODES_A_JOB }),
    metadata: { generateName: 'job-' },
  };
  const job = parseMeta(await api.create({ resource: JOBS, namespace }, manifest)).metadata;
  const metadata = {
    generateName: `${job.name}-`,
    labels: { 'batch.kubernetes.io/controller-uid': job.uid },
    ownerReferences: [{ apiVersion: JOBS.apiVersion, kind: JOBS.kind, name: job.name, uid: job.uid, controller: true }],
  };
  const spec = { containers: [{ name: 'worker', image: 'worker' }] };
  const claims = await Promise.all(
    Array.from({ length: NODES_A_JOB }, async (_, index) => {
      const { name, uid } = parseMeta(await api.create({ resource: PODS, namespace }, { metadata, spec })).metadata;
      const node = domain.node(number * NODES_A_JOB + index).entry.nodeName;
      return addClaim(api, number, channelOf(domain.uid), { node, pod: { name, uid } });
    }),
  );
  await pause(RUN_MS);
  await inParallel(claims, (claim) => api.merge({ ...refTo(CLAIMS, claim), subresource: 'status' }, { status: null }));
  await inParallel(claims, async (claim) => {
    await api.merge(refTo(CLAIMS, claim), { metadata: { finalizers: null } });
    await api.delete(refTo(CLAIMS, claim));
  });
}

async function measure(contender: Contender, domain: SyntheticDomain, count: number): Promise<Sample> {
  const { plane } = contender;
  const wave = async (JOB_RECORDS: string): Promise<Cost> => {
    const controller = await contender.startController(undefined, { JOB_RECORDS });
    return costOf(plane, async () => {
      await Promise.all(Array.from({ length: count }, (_, number) => runJob(plane, domain, number)));
      await pause(SETTLE_MS);
    }).finally(() => controller.kill());
  };
  const [without, withRecords] = [await wave('false'), await wave('true')];
  const records = await plane.api.list({ resource: JOB_RECORDS });
  const whole = records.map(parseJobRecord).filter(({ job }) => job.endedAt && job.nodeCount === NODES_A_JOB);
  if (whole.length !== count) throw new Error(`${whole.length} of ${count} jobs have a whole record`);
  const bytes = JSON.stringify(records).length / count;

  // The hourly sweep lists a day's records. Many lists of these few cost more than one list of as many would.
  const lists = 40;
  const listing = await costOf(plane, () =>
    inParallel(Array(lists).keys(), () => plane.api.list({ resource: JOB_RECORDS, metadataOnly: true }), 1),
  );
  const deleting = await costOf(plane, () =>
    inParallel(records, (record) => plane.api.delete(refTo(JOB_RECORDS, parseMeta(record))), 1),
  );
  const hourly = (figure: keyof Cost): number =>
    ((withRecords[figure] - without[figure] + deleting[figure]) * JOBS_AN_HOUR) / count;
  const label = `Records of ${JOBS_AN_HOUR.toLocaleString('en')} jobs an hour, scaled from ${count}`;
  return {
    [`${label}: writes a job, with the deletion`]: hourly('writes') / JOBS_AN_HOUR,
    [`${label}: requests a second`]: hourly('requests') / 3600,
    [`${label}: API server CPU (% of a core)`]: hourly('cpuSeconds') / 36,
    [`${label}: API server CPU for the hourly list (s)`]: (listing.cpuSeconds * 24 * JOBS_AN_HOUR) / (lists * count),
    [`${label}: stored after a day (MiB)`]: (bytes * 24 * JOBS_AN_HOUR) / 2 ** 20,
  };
}

export function jobRecords(count: number): Suite {
  return {
    compares: false,
    start: withoutDaemons,
    async run({ ours, inTurn }): Promise<void> {
      const { api } = ours.plane;
      await api.create({ resource: SERVICE_ACCOUNTS, namespace }, { metadata: { name: 'default' } });
      const domain = await SyntheticDomain.create(api, 'shared', 0);
      await domain.growTo(count * NODES_A_JOB);
      await inTurn((contender) => measure(contender, domain, count));
    },
  };
}

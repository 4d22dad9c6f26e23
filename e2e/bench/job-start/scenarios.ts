import { setTimeout as pause } from 'node:timers/promises';
import { KEEP_WARM_ANNOTATION } from '@compute-domains/api/names';
import type { ImexFaults } from '../../harness/nodes/imex-journal.ts';
import { sinceBoot } from '../../harness/processes/proc.ts';
import { labelledTemplate, podManifest } from '../../real-nodes/rig/manifests.ts';
import type { Sample } from '../suite.ts';
import type { Site, Start, Tenant } from './tenant.ts';

export type Scenario = keyof typeof SCENARIOS;

export interface TrialOrder extends Site {
  readonly scenario: Scenario;
}

export const CONTAINER_STARTS = "the pod's container starts";

const STAGES: Readonly<Record<keyof Start, string>> = {
  bound: 'the pod is bound',
  assigned: 'a daemon pod has the domain',
  ready: 'the entry is Ready',
  started: CONTAINER_STARTS,
};
const ALL_STAGES = Object.keys(STAGES) as (keyof Start)[];

/** The incumbent ignores it. */
const KEEP_WARM = { [KEEP_WARM_ANNOTATION]: '10m' };
/** For the work of the step before to drain. The kubelet looks at its containers once a second, so the phase varies. */
const calm = (): Promise<void> => pause(1000 + Math.random() * 1000);
/** Long enough for a daemon that is not kept warm to have gone. */
const RESTART_GAP_MS = 5000;
/** Longer than the kubelet plugin keeps trying. */
const HOLD_MS = 50_000;

/** Seconds from a moment until each stage, on the node that reached it last. */
function stages(label: string, from: number, starts: readonly Start[], wanted = ALL_STAGES): Sample {
  const last = (stage: keyof Start): number => Math.max(...starts.map((start) => start[stage]));
  return Object.fromEntries(wanted.map((stage) => [`${label}: ${STAGES[stage]} (s)`, (last(stage) - from) / 1000]));
}

async function newDomain(tenant: Tenant, name: string, faults: ImexFaults = {}): Promise<Sample> {
  const domain = await tenant.createDomain();
  tenant.setImexFaults(faults, domain);
  await calm();
  const createdAt = await tenant.createPods(domain);
  const label = tenant.nodeCount === 1 ? name : `${name} on ${tenant.nodeCount} nodes`;
  return stages(label, createdAt, await tenant.untilStarted(domain));
}

async function replacement(tenant: Tenant): Promise<Sample> {
  const domain = await tenant.createDomain(KEEP_WARM);
  await tenant.createPods(domain);
  await tenant.untilStarted(domain);
  await tenant.deletePods();
  await pause(RESTART_GAP_MS);
  await calm();
  const createdAt = await tenant.createPods(domain);
  return stages('Replacement', createdAt, await tenant.untilStarted(domain), ['bound', 'started']);
}

/** The newcomer's pod is created at the moment when the pod of the other domain has gone. */
async function handOver(tenant: Tenant, label: string, annotations?: typeof KEEP_WARM): Promise<Sample> {
  const [leaving, newcomer] = [await tenant.createDomain(annotations), await tenant.createDomain()];
  await tenant.createPods(leaving);
  await tenant.untilStarted(leaving);
  await calm();
  await tenant.deletePods();
  const createdAt = await tenant.createPods(newcomer);
  return stages(label, createdAt, await tenant.untilStarted(newcomer));
}

async function stranded(tenant: Tenant): Promise<Sample> {
  const domain = await tenant.createDomain();
  tenant.setImexFaults({ state: 'INITIALIZING' }, domain);
  await tenant.createPods(domain);
  await pause(HOLD_MS);
  await calm();
  tenant.setImexFaults({}, domain);
  const readyAt = sinceBoot();
  return stages('After a hold of 50 s', readyAt, await tenant.untilStarted(domain), ['ready', 'started']);
}

/** The domain and the Job are submitted one after the other, as by one `kubectl apply`. */
async function handWrittenJob(tenant: Tenant): Promise<Sample> {
  await calm();
  const createdAt = sinceBoot();
  const domain = await tenant.submitDomain();
  await tenant.createJob(podManifest('', domain.name));
  return stages('Job with a hand-written domain', createdAt, await tenant.untilStarted(domain));
}

async function labelledJob(tenant: Tenant): Promise<Sample> {
  await calm();
  const createdAt = sinceBoot();
  await tenant.createJob(labelledTemplate('worker'));
  const uid = await tenant.untilDaemonPod();
  return stages('Labelled Job', createdAt, await tenant.untilStarted({ uid }));
}

export const SCENARIOS = {
  new: (tenant: Tenant): Promise<Sample> => newDomain(tenant, 'New domain'),
  'slow-imex': (tenant: Tenant): Promise<Sample> => newDomain(tenant, 'IMEX takes 1 s', { startDelay: 1 }),
  replacement,
  'hand-over': (tenant: Tenant): Promise<Sample> => handOver(tenant, 'Hand-over'),
  'warm-hand-over': (tenant: Tenant): Promise<Sample> => handOver(tenant, 'Hand-over from a warm domain', KEEP_WARM),
  stranded,
  'hand-written-job': handWrittenJob,
  'labelled-job': labelledJob,
} as const;

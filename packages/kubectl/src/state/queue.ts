/** The object by which a batch scheduler admits a job: Kueue's Workload, or Volcano's PodGroup. */

import * as v from 'valibot';
import { conditions, listOf, type Owned, ownedOf, ownedSchema, words } from './metadata.ts';

export interface QueueEntry extends Owned {
  readonly kind: 'Workload' | 'PodGroup';
  /** As kubectl takes it. Other projects have kinds of the same names. */
  readonly resource: string;
  readonly queue: string;
  /** Why the job is held back, in the scheduler's own words; empty when it is not. */
  readonly reasons: readonly string[];
  /** It will not be admitted unless someone acts. */
  readonly isRefused: boolean;
  /** Its queue has let it through, so it is nodes that it lacks. */
  readonly isAdmitted: boolean;
}

const workloadSchema = v.object({
  metadata: ownedSchema,
  spec: v.object({ queueName: words, active: v.nullish(v.boolean(), true) }),
  status: v.nullish(
    v.object({ conditions, admissionChecks: listOf(v.object({ name: words, state: words, message: words })) }),
    {},
  ),
});

export function parseKueueWorkload(raw: unknown): QueueEntry {
  const { metadata, spec, status } = v.parse(workloadSchema, raw);
  const find = (type: string, value: string): { reason: string; message: string } | undefined =>
    status.conditions.find((c) => c.type === type && c.status === value);
  const [quota, evicted] = [find('QuotaReserved', 'False'), find('Evicted', 'True')];
  const checks = status.admissionChecks.filter(({ state }) => state !== 'Ready');
  const said = [
    spec.active ? '' : 'it is deactivated',
    quota?.message,
    evicted && evicted.message !== quota?.message && `it was evicted: ${evicted.message}`,
    ...(quota ? [] : checks.map(({ name, state, message }) => `check ${name} is ${state}: ${message}`)),
  ].flatMap((text) => text || []);
  const isAdmitted = find('Admitted', 'True') !== undefined && !evicted;
  return {
    ...ownedOf(metadata),
    kind: 'Workload',
    resource: 'workloads.kueue.x-k8s.io',
    queue: spec.queueName,
    reasons: isAdmitted || find('Finished', 'True') ? [] : said.length > 0 ? said : ['Kueue has given no reason yet'],
    isRefused: !spec.active || quota?.reason === 'Inadmissible' || checks.some(({ state }) => state === 'Rejected'),
    isAdmitted,
  };
}

const podGroupSchema = v.object({
  metadata: ownedSchema,
  spec: v.object({ queue: words }),
  status: v.nullish(v.object({ phase: v.nullish(v.string(), 'Pending'), conditions }), {}),
});

/** Volcano leaves the condition Unschedulable standing when the group has long been running, so the phase decides. */
export function parsePodGroup(raw: unknown): QueueEntry {
  const { metadata, spec, status } = v.parse(podGroupSchema, raw);
  const unschedulable = status.conditions.find((c) => c.type === 'Unschedulable' && c.status === 'True');
  const isWaiting = status.phase === 'Pending' || (status.phase === 'Inqueue' && unschedulable !== undefined);
  return {
    ...ownedOf(metadata),
    kind: 'PodGroup',
    resource: 'podgroups.scheduling.volcano.sh',
    queue: spec.queue,
    reasons: isWaiting ? [unschedulable?.message ?? 'Volcano has given no reason yet'] : [],
    isRefused: false,
    isAdmitted: status.phase !== 'Pending',
  };
}

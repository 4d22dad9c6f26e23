/** What the controller keeps of a job's time on the fabric, so that it can be told after the job has gone. */
import { createHash } from 'node:crypto';
import * as v from 'valibot';
import { metaSchema } from './meta.ts';
import { GROUP, PREFIX } from './names.ts';

export const JOB_RECORDS = {
  apiVersion: `${PREFIX}.${GROUP}/v1beta1`,
  kind: 'JobRecord',
  plural: 'jobrecords',
} as const;

/** On a record, `open` while its job has pods, and then `clean` or `faulty`. */
export const RECORD_STATE_LABEL = `${PREFIX}/state`;
/** On a record, a copy of `endedAt` for those who list only metadata. */
export const RECORD_ENDED_ANNOTATION = `${PREFIX}/ended`;

/** The longest that each list of a record gets. The CRD has the same numbers. */
export const RECORD_LIMITS = { nodes: 72, racks: 32, pods: 18, waits: 8, timeline: 32, gaps: 8 } as const;

export const FAULT_TYPES = ['IMEXRestarted', 'NodeLost', 'NodeUnhealthy', 'LinkLost', 'DomainDeleted'] as const;
export type TimelineType = (typeof FAULT_TYPES)[number] | 'NodeRecovered' | 'LinksRestored';

/** Why a fault could have passed unseen, each as the end of a sentence. */
export const GAP_TEXTS = {
  NoController: 'no controller was watching',
  WatchBroken: 'the controller had lost its watch of the API server',
  HostManaged: 'the hosts ran IMEX themselves',
  AdoptedDaemons: 'its daemons were from an earlier installation, and may not report faults',
  LinksUnchecked: "the daemons could not check their links, or NVIDIA's CRDs dropped their reports",
} as const;
export type GapReason = keyof typeof GAP_TEXTS;

/** A job also waits for any reason that keeps a node from being Ready. */
export const WAIT_TEXTS = {
  Admission: 'its pods to be created, as by a queue',
  Scheduling: 'its pods to be given nodes',
  Fabric: 'IMEX to start',
  DomainDeleted: 'a domain that had been deleted',
} as const;

const text = v.optional(v.string());
const listOf = <T extends v.GenericSchema>(item: T): v.OptionalSchema<v.ArraySchema<T, undefined>, () => never[]> =>
  v.optional(v.array(item), () => []);

const referenceSchema = v.object({ kind: v.string(), name: v.string(), uid: v.string() });
export type JobReference = v.InferOutput<typeof referenceSchema>;

// Types and reasons are not checked here, so that a later controller can add one.
const entrySchema = v.object({ time: v.string(), type: v.string(), node: text, pod: text, message: v.string() });
export type TimelineEntry = v.InferOutput<typeof entrySchema>;

const gapSchema = v.object({ reason: v.string(), from: v.string(), to: text });
export type Gap = v.InferOutput<typeof gapSchema>;

const waitSchema = v.object({ reason: v.string(), seconds: v.number(), message: text });
export type Wait = v.InferOutput<typeof waitSchema>;

/** The chart's CRD describes each field. */
const accountSchema = v.object({
  gang: v.string(),
  owners: listOf(referenceSchema),
  domain: v.object({ name: v.string(), uid: v.string() }),
  queuedAt: v.string(),
  startedAt: text,
  endedAt: text,
  waits: listOf(waitSchema),
  nodeCount: v.number(),
  nodes: listOf(v.object({ name: v.string(), rack: text })),
  rackCount: v.number(),
  racks: listOf(v.object({ name: v.string(), nodeCount: v.number() })),
  pods: listOf(v.string()),
  timeline: listOf(entrySchema),
  omittedEntries: v.optional(v.number(), 0),
  gaps: listOf(gapSchema),
});
/** All that a record says of its job. */
export type JobAccount = v.InferOutput<typeof accountSchema>;

const recordSchema = v.object({
  metadata: metaSchema,
  job: accountSchema,
  writer: v.object({ time: v.string(), term: v.optional(v.number()) }),
});
export type JobRecord = v.InferOutput<typeof recordSchema>;

export function parseJobRecord(raw: unknown): JobRecord {
  return v.parse(recordSchema, raw);
}

export function isFault({ type }: Pick<TimelineEntry, 'type'>): boolean {
  return FAULT_TYPES.some((fault) => fault === type);
}

export function firstFaultOf({ timeline }: JobAccount): TimelineEntry | undefined {
  return timeline.find(isFault);
}

/** The key of the label by which a record is found from `KIND/NAME`. It is a digest, since a name can be too long for a label. */
export function subjectLabel(kind: string, name: string): string {
  return `${PREFIX}/of-${createHash('sha256').update(`${kind.toLowerCase()}/${name}`).digest('hex').slice(0, 12)}`;
}

/** The kind `domain` is the kubectl plugin's word for a ComputeDomain. */
export function recordLabels(job: JobAccount): Record<string, string> {
  const pods = [...job.pods, ...job.timeline.flatMap(({ pod }) => pod ?? [])];
  const subjects = [
    ...job.owners.map(({ kind, name }) => subjectLabel(kind, name)),
    subjectLabel('domain', job.domain.name),
    subjectLabel('uid', job.domain.uid),
    ...pods.map((pod) => subjectLabel('pod', pod)),
  ];
  const ending = firstFaultOf(job) ? 'faulty' : 'clean';
  return {
    [RECORD_STATE_LABEL]: job.endedAt ? ending : 'open',
    ...Object.fromEntries(subjects.map((key) => [key, ''])),
  };
}

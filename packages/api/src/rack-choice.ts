/** How a pod asks for a rack, who answers, and where the controller's answer is stored. */
import * as v from 'valibot';
import type { Meta } from './meta.ts';
import { PLACEMENT_ANNOTATION, SAME_RACK_ANNOTATION, SEGMENT_ANNOTATION } from './names.ts';
import type { Labels } from './placement.ts';

export function asksForRack(annotations: Labels): boolean {
  return SAME_RACK_ANNOTATION in annotations || SEGMENT_ANNOTATION in annotations;
}

export interface ScheduledPod {
  readonly annotations: Labels;
  readonly gates: readonly string[];
  readonly schedulerName: string;
}

const SCHEDULERS: ReadonlyMap<string, string> = new Map([
  ['kai-scheduler', 'the KAI scheduler'],
  ['runai-scheduler', "Run:ai's scheduler"],
  ['volcano', 'Volcano'],
]);
const KUEUE_TOPOLOGY = /^kueue\.x-k8s\.io\/podset-(required|preferred|unconstrained|slice-required)-topology/;
const LWS_EXCLUSIVE = /^leaderworkerset\.sigs\.k8s\.io\/(subgroup-)?exclusive-topology$/;

/** Who else narrows this pod's nodes by topology. Two that do so can leave it none, so it gets neither our affinity nor our gate. */
export function topologyPlacerOf({ annotations, gates }: Omit<ScheduledPod, 'schedulerName'>): string | undefined {
  const keys = Object.keys(annotations);
  if (gates.includes('kueue.x-k8s.io/topology') || keys.some((key) => KUEUE_TOPOLOGY.test(key))) {
    return "Kueue's topology-aware scheduling";
  }
  if (keys.includes('alpha.jobset.sigs.k8s.io/exclusive-topology')) return "JobSet's exclusive placement";
  if (keys.some((key) => LWS_EXCLUSIVE.test(key))) return "LeaderWorkerSet's exclusive placement";
  return undefined;
}

/** Who keeps the controller from choosing this pod's rack. A gang scheduler does that too, though it can follow an affinity. */
export function otherPlacerOf(pod: ScheduledPod): string | undefined {
  return topologyPlacerOf(pod) ?? SCHEDULERS.get(pod.schedulerName);
}

/** Says that a pod's wish for a rack is not acted on, and why. */
export function describeIgnoredWish(annotations: Labels, cause: string): string {
  return `${SEGMENT_ANNOTATION in annotations ? SEGMENT_ANNOTATION : SAME_RACK_ANNOTATION} has no effect: ${cause}`;
}

/** Ray's multi-host replicas share their cluster's domain, and each is placed by itself. Other gangs have the one part ''. */
export function partOf(labels: Labels): string {
  if (!('ray.io/worker-group-replica-name' in labels)) return '';
  return `${labels['ray.io/group']}/${labels['ray.io/worker-group-replica-index']}`;
}

const obstacleSchema = v.object({
  reason: v.picklist(['WaitingForRack', 'CannotBePlaced', 'RackTooFull']),
  message: v.string(),
});
export type Obstacle = v.InferOutput<typeof obstacleSchema>;

const choiceSchema = v.object({
  /** How many of the gang's pods go to each. */
  racks: v.record(v.string(), v.number()),
  /** How many pods the gang had, or was to have, when the racks were chosen. */
  size: v.number(),
  obstacle: v.optional(obstacleSchema),
});
export type RackChoice = v.InferOutput<typeof choiceSchema>;

const choicesSchema = v.pipe(v.string(), v.parseJson(), v.record(v.string(), choiceSchema));

/** By part. What a user has made unreadable counts as no choice, and is written anew. */
export function rackChoicesOf({ annotations }: Pick<Meta, 'annotations'>): ReadonlyMap<string, RackChoice> {
  const parsed = v.safeParse(choicesSchema, annotations?.[PLACEMENT_ANNOTATION]);
  return new Map(parsed.success ? Object.entries(parsed.output) : []);
}

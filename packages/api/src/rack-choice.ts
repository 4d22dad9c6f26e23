/** How a pod asks for a rack, who answers, and where the controller's answer is stored. */
import * as v from 'valibot';
import type { Meta } from './meta.ts';
import { AUTOMATIC_LABEL, PLACEMENT_ANNOTATION, SAME_RACK_ANNOTATION, SEGMENT_ANNOTATION } from './names.ts';
import type { Labels } from './placement.ts';

export function asksForRack(annotations: Labels): boolean {
  return SAME_RACK_ANNOTATION in annotations || SEGMENT_ANNOTATION in annotations;
}

export interface ScheduledPod {
  readonly annotations: Labels;
  readonly schedulerName: string;
}

const SCHEDULERS: ReadonlyMap<string, string> = new Map([
  ['kai-scheduler', 'the KAI scheduler'],
  ['runai-scheduler', "Run:ai's scheduler"],
  ['volcano', 'Volcano'],
]);
const KUEUE_TOPOLOGY = /^kueue\.x-k8s\.io\/podset-(required|preferred|unconstrained|slice-required)-topology/;
const LWS_EXCLUSIVE = /^leaderworkerset\.sigs\.k8s\.io\/(subgroup-)?exclusive-topology$/;

/** Who else chooses this pod's nodes by topology, or for its whole gang. Two that do so can leave it none, so we step aside. */
export function otherPlacerOf({ annotations, schedulerName }: ScheduledPod): string | undefined {
  const keys = Object.keys(annotations);
  // Kueue's gate kueue.x-k8s.io/topology says nothing: each pod that it queues has it. It annotates those that it does place.
  if (keys.some((key) => KUEUE_TOPOLOGY.test(key))) {
    return "Kueue's topology-aware scheduling";
  }
  if (keys.includes('alpha.jobset.sigs.k8s.io/exclusive-topology')) return "JobSet's exclusive placement";
  if (keys.some((key) => LWS_EXCLUSIVE.test(key))) return "LeaderWorkerSet's exclusive placement";
  return SCHEDULERS.get(schedulerName);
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
  /** While some of its pods have no node: how many nodes it has or is promised in each rack. No other gang gets those. */
  kept: v.optional(v.record(v.string(), v.number())),
  obstacle: v.optional(obstacleSchema),
});
export type RackChoice = v.InferOutput<typeof choiceSchema>;

const choicesSchema = v.pipe(v.string(), v.parseJson(), v.record(v.string(), choiceSchema));

/** By part. What a user has made unreadable counts as no choice, and is written anew. */
export function rackChoicesOf({ annotations }: Pick<Meta, 'annotations'>): ReadonlyMap<string, RackChoice> {
  const parsed = v.safeParse(choicesSchema, annotations?.[PLACEMENT_ANNOTATION]);
  return new Map(parsed.success ? Object.entries(parsed.output) : []);
}

/** A pod that has not ended and is not being deleted. */
export interface LivePod {
  readonly namespace: string | undefined;
  readonly labels: Labels;
  /** Undefined while it has no node. */
  readonly rack: string | undefined;
}

/** How many of each rack's free nodes the controller keeps for gangs, by what it has stored on their domains. */
export function promisedByRack(domains: readonly Meta[], pods: readonly LivePod[]): Map<string, number> {
  const racksByGang = new Map<string, (string | undefined)[]>();
  for (const { namespace, labels, rack } of pods) {
    const key = `${namespace}/${labels[AUTOMATIC_LABEL]}/${partOf(labels)}`;
    if (!racksByGang.get(key)?.push(rack)) racksByGang.set(key, [rack]);
  }
  const promised = new Map<string, number>();
  for (const domain of domains) {
    for (const [part, { kept = {} }] of rackChoicesOf(domain)) {
      // A gang that has no pods left is promised nothing, though its domain lingers.
      const racks = racksByGang.get(`${domain.namespace}/${domain.name}/${part}`);
      for (const [rack, nodes] of racks ? Object.entries(kept) : []) {
        const unbound = nodes - (racks?.filter((each) => each === rack).length ?? 0);
        promised.set(rack, (promised.get(rack) ?? 0) + Math.max(0, unbound));
      }
    }
  }
  return promised;
}

/** Splits a gang into the blocks of pods that must each be in one rack. */
import { SEGMENT_ANNOTATION, SIZE_ANNOTATION } from '@compute-domains/api/names';
import type { RackChoice } from '@compute-domains/api/rack-choice';
import type { KubeObject } from '@compute-domains/kube/client/resource';
import type { Need } from './fleet.ts';
import type { GangSize } from './size.ts';

/** A pod that has not ended and is not being deleted. */
export interface GangPod extends KubeObject {
  readonly need: Need;
  /**
   * It is `queued` behind someone else's gate, `gated` by ours alone, `released` to the scheduler, or `bound` to a node. A scout is
   * `scouting` in place of `released`, since its rack can still change.
   */
  readonly state: 'queued' | 'gated' | 'scouting' | 'released' | 'bound';
  /** Where it is, or is held to. */
  readonly rack: string | undefined;
  readonly rank: number | undefined;
  /** Its affinity can be met only once another pod of the gang has a node. */
  readonly awaitsMate?: boolean;
  /** Of a scout: the rack in its spec, and the scheduler's words if it has found no node. */
  readonly firstRack?: string | undefined;
  readonly refusal?: string | undefined;
  /** Its own preferred node affinity, which a release must keep. */
  readonly preferences?: readonly unknown[];
}

export interface Gang {
  readonly key: string;
  readonly domainUID: string;
  readonly isRequired: boolean;
  /** Whether one pod of each block goes ahead, so that a wrong choice can be made again. */
  readonly sendsScouts: boolean;
  readonly segment: number | undefined;
  readonly size: GangSize | undefined;
  readonly pods: readonly GangPod[];
  /** It has started, and its missing pods have stayed away for so long that no nodes are kept for them. */
  readonly isStalled?: boolean;
  readonly priority: number;
  readonly createdAt: string;
  /** The stored choice, which may be that of an earlier run. */
  readonly formerRacks: RackChoice['racks'];
  /** The racks in which the scheduler has found no node for a scout, with its words. The latest comes last. */
  readonly refusals?: ReadonlyMap<string, string>;
}

export interface Block {
  /** Set once one of its pods is bound or is held to a rack for good. */
  readonly rack: string | undefined;
  /** With its scout, if that has no node yet. */
  readonly gated: readonly GangPod[];
  /** How many more pods are queued, or have yet to be created. */
  readonly toCome: number;
}

/** No cluster has more nodes, and a workload's spec can state any number. */
const MOST_PODS = 50_000;

export function podsInAll({ size, pods }: Gang): number {
  return Math.max(size?.now ?? 0, pods.length);
}

function blockOf(pods: readonly GangPod[], size: number): Block {
  const firstIn = (wanted: GangPod['state']): string | undefined =>
    pods.find(({ state, rack }) => state === wanted && rack)?.rack;
  const rack = firstIn('bound') ?? firstIn('released');
  const queued = pods.filter(({ state }) => state === 'queued').length;
  const gated = pods.filter(({ state }) => state === 'gated' || state === 'scouting');
  return { rack, gated, toCome: queued + Math.max(0, size - pods.length) };
}

/** The blocks that still need nodes, in the order of their ranks, or why the gang cannot be split as it asks. */
export function blocksOf(gang: Gang, nodeCount: number): Block[] | string {
  const { pods, segment, size, isRequired, isStalled } = gang;
  const total = podsInAll(gang);
  if (total > MOST_PODS) return `it has ${total} pods, and at most ${MOST_PODS} can be placed together`;
  const absent = (count: number, each: number): Block[] =>
    Array<Block>(isStalled ? 0 : Math.max(0, count)).fill(blockOf([], each));
  const present = (members: readonly GangPod[], size: number): Block => blockOf(members, isStalled ? 0 : size);
  const needsNodes = ({ gated, toCome }: Block): boolean => gated.length + toCome > 0;
  if (!isRequired) {
    const toCome = absent(Math.min(total - pods.length, nodeCount), 1);
    return [...pods.map((pod) => blockOf([pod], 1)), ...toCome].filter(needsNodes);
  }
  if (segment === undefined) return [present(pods, total)].filter(needsNodes);

  const asked = `${SEGMENT_ANNOTATION} is ${segment}`;
  if (!size) return `${asked}, but the number of pods is not known: state it in the annotation ${SIZE_ANNOTATION}`;
  if (size.atStart % segment !== 0) return `${asked}, which does not divide the job's ${size.atStart} pods`;
  if (nodeCount > 0 && total > nodeCount && pods.every(({ state }) => state !== 'bound'))
    return `needs ${total} nodes; the racks have ${nodeCount} in all`;
  const segments = new Map<number, GangPod[]>();
  for (const pod of pods.toSorted((a, b) => (a.rank ?? 0) - (b.rank ?? 0))) {
    if (pod.rank === undefined) return `${asked}, but its pods have no ranks: a Job needs completionMode: Indexed`;
    const index = Math.floor(pod.rank / segment);
    segments.set(index, [...(segments.get(index) ?? []), pod]);
  }
  // Once pods have completed, a gap in the ranks no longer means that a pod is to come.
  const isWhole = size.now === size.atStart;
  const begun = [...segments.values()].map((members) => present(members, isWhole ? segment : 0));
  return [...begun, ...absent(isWhole ? size.now / segment - begun.length : 0, segment)].filter(needsNodes);
}

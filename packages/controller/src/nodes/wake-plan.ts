/**
 * NVIDIA's kubelet plugin waits 45 s for a node to turn Ready, and the kubelet then waits 70 s or more before it asks again. Any change
 * to the pod cuts that short. The controller does not watch workload pods, so it goes by their claims and by the time.
 */
import { WAKE_ANNOTATION } from '@compute-domains/api/names';
import { isSilent } from '@compute-domains/api/pod';
import { isInUse } from '@compute-domains/api/protection';
import { type ObjectRef, PODS } from '@compute-domains/kube/client/resource';
import { type PatchOperation, pointer, type Write } from '@compute-domains/kube/client/write';
import type { DomainView } from '../cache/view.ts';

/** Well short of the kubelet plugin's 45 s, because the controller may have seen the claim late. */
export const MAY_HAVE_GIVEN_UP_MS = 30_000;
/** The kubelet plugin looks every 3 s, so a pod whose node has been Ready this long has been let through. */
const RELEASED_AFTER_MS = 10_000;

export interface PodRecord {
  readonly pod: ObjectRef;
  readonly placedAt: number;
  readonly nodeReadySince: number | undefined;
  /** `unknown` is a pod whose node was Ready before this leader first saw it. Only the pod itself can tell if it has started. */
  readonly state: 'unknown' | 'waiting' | 'stranded' | 'released';
}

/** By the pod's UID. */
export type PodRecords = ReadonlyMap<string, PodRecord>;

/**
 * A pod is stranded when its node turns Ready late. `before` is undefined in a leader's first pass over the domain. Its wall clock
 * may be wrong, so it assumes the worst of the pods whose nodes are not Ready. In later passes a claim can be seen late, and
 * then the time of its allocation counts. With a wrong clock that costs one needless wake.
 */
export function followPods(
  view: DomainView,
  before: PodRecords | undefined,
  now: number,
  date: Date,
): Map<string, PodRecord> {
  const records = new Map<string, PodRecord>();
  const claims = view.claims.filter(isInUse);
  if (claims.length === 0) return records;
  const ready = readyNodes(view);
  for (const { metadata, nodeName, allocatedAt, pods } of claims) {
    const isReady = ready.has(nodeName);
    const firstRecord = (name: string): PodRecord => {
      const pod = { resource: PODS, namespace: metadata.namespace, name };
      if (!before)
        return {
          pod,
          placedAt: -Infinity,
          nodeReadySince: isReady ? now : undefined,
          state: isReady ? 'unknown' : 'waiting',
        };
      const ageMs = allocatedAt ? Math.max(0, date.getTime() - Date.parse(allocatedAt)) : 0;
      return followPod({ pod, placedAt: now - ageMs, nodeReadySince: undefined, state: 'waiting' }, isReady, now);
    };
    for (const { name, uid } of pods) {
      const known = before?.get(uid);
      records.set(uid, known ? followPod(known, isReady, now) : firstRecord(name));
    }
  }
  return records;
}

function followPod(record: PodRecord, isReady: boolean, now: number): PodRecord {
  const { placedAt, nodeReadySince, state } = record;
  if (state === 'released' || isReady === (nodeReadySince !== undefined)) return record;
  if (nodeReadySince === undefined) {
    return { ...record, nodeReadySince: now, state: now - placedAt >= MAY_HAVE_GIVEN_UP_MS ? 'stranded' : 'waiting' };
  }
  const isReleased = state === 'waiting' && now - nodeReadySince >= RELEASED_AFTER_MS;
  return { ...record, nodeReadySince: undefined, state: isReleased ? 'released' : 'waiting' };
}

/** The kubelet plugin takes a Ready from either place. A node without a fabric is only in the status. */
function readyNodes({ domain, cliques, pods }: DomainView): Set<string> {
  const ready = new Set<string>();
  for (const { name, status } of domain?.status?.nodes ?? []) if (status === 'Ready') ready.add(name);
  for (const { daemons } of cliques)
    for (const { nodeName, status } of daemons) if (status === 'Ready') ready.add(nodeName);
  // A node that has gone silent keeps its Ready entry. No kubelet is there to wake, and every new leader would try again.
  for (const pod of pods) if (isSilent(pod)) ready.delete(pod.nodeName);
  return ready;
}

/**
 * Patches to try in turn. Their tests spare a pod that has started, without the right to read it. JSON Patch cannot add to a map
 * that is absent, so the first is for a pod without annotations.
 */
export function wakePatches(target: ObjectRef, uid: string, value: string): Write[] {
  const path = pointer('metadata', 'annotations');
  const changes: PatchOperation[][] = [
    [
      { op: 'test', path, value: null },
      { op: 'add', path, value: { [WAKE_ANNOTATION]: value } },
    ],
    [{ op: 'add', path: pointer('metadata', 'annotations', WAKE_ANNOTATION), value }],
  ];
  const guards: PatchOperation[] = [
    { op: 'test', path: pointer('metadata', 'uid'), value: uid },
    { op: 'test', path: pointer('status', 'phase'), value: 'Pending' },
  ];
  return changes.map((change) => ({ verb: 'patch', target, body: [...guards, ...change] }));
}

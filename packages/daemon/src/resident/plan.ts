import type { ResidentDaemonSet } from '@compute-domains/api/resident';
import type { OwnNode } from './own-node.ts';
import type { StoredPod } from './pod-metadata.ts';

/** The domain that a job on the node needs. The kubelet plugin's label always wins, and the hint only comes earlier. */
export function neededDomain({ labelledFor, hint }: OwnNode): string | undefined {
  return labelledFor ?? (hint?.inUse ? hint.domainUID : undefined);
}

export type ServicePlan =
  | { readonly kind: 'needed' }
  | { readonly kind: 'warm'; readonly until: number }
  /** Another domain needs the node. */
  | { readonly kind: 'handOver' }
  | { readonly kind: 'leave' };

/** Whether to go on serving a domain. `unneededSince` is when its last job on the node was seen to have gone. */
export function planService(
  node: OwnNode & { readonly hasMoved?: boolean },
  domainUID: string,
  unneededSince: number,
  now: number,
): ServicePlan {
  const needed = neededDomain(node);
  if (needed !== undefined) return { kind: needed === domainUID ? 'needed' : 'handOver' };
  // A running IMEX holds the GPU driver open, so on a node that is drained for maintenance it must not stay warm.
  // On a node that has moved, it would serve the next job in a clique that the kubelet plugin no longer reads.
  const mayStayWarm = !node.isCordoned && !node.isPaused && !node.hasMoved;
  const keepWarmMs = node.hint?.domainUID === domainUID && mayStayWarm ? node.hint.keepWarmMs : 0;
  const until = unneededSince + keepWarmMs;
  return now < until ? { kind: 'warm', until } : { kind: 'leave' };
}

export interface RenewalFacts {
  readonly node: OwnNode;
  /** As the kubelet plugin injected it when the pod started. */
  readonly cliqueID: string;
  /** The Node's rack label when this daemon started. */
  readonly firstRack: string | undefined;
  /** The clique that nvidia-smi showed at this daemon's first reading, and at its latest. */
  readonly gpuCliques?: { readonly first: string | undefined; readonly latest: string | undefined } | undefined;
  /** This daemon has seen the node cordoned with no job on it. */
  readonly wasDrained: boolean;
  /** Since this container started. */
  readonly runsForMs: number;
  readonly pod: Pick<StoredPod, 'owners' | 'templateHash' | 'containerExit'>;
  readonly daemonSet: Pick<ResidentDaemonSet, 'templateHash' | 'isTemplateProven' | 'isRolledBack'> | undefined;
}

/** A pod this young has the kubelet plugin's current clique ID, so a new one would get the same. */
const FRESH_MS = 60_000;

/**
 * Why an idle daemon must delete its pod. The kubelet plugin injects the clique ID and the driver's programs once for each
 * pod, so only a new pod gets new ones.
 */
export function whyRenew(facts: RenewalFacts): string | undefined {
  const { node, pod, daemonSet, cliqueID, firstRack, gpuCliques, wasDrained, runsForMs } = facts;
  if (!pod.owners.some(({ kind }) => kind === 'DaemonSet')) return 'its DaemonSet has been deleted';
  // The next job's label can come before Kubernetes has removed this pod, and that job belongs to the daemons that take over.
  if (daemonSet?.isRolledBack) return 'its DaemonSet has been rolled back';
  const hasJob = neededDomain(node) !== undefined;
  // The label, or nvidia-smi, and the kubelet plugin can disagree for good, and an idle daemon would then delete one pod after another. So a
  // clique that has differed from the start counts only when a job comes, and only for a pod that is not new.
  const isNew = runsForMs < FRESH_MS && !pod.containerExit;
  for (const { first, latest } of [{ first: firstRack, latest: node.rack }, ...(gpuCliques ? [gpuCliques] : [])]) {
    const hasMoved = latest !== first || (hasJob && !isNew);
    if (latest !== undefined && latest !== cliqueID && hasMoved) return `the node has moved to clique ${latest}`;
  }
  if (wasDrained && (hasJob || !node.isCordoned))
    return 'the node was cordoned without a job, so its GPU driver or its clique may be new';
  // The controller replaces only idle pods, and a node on which one job follows another is never idle.
  const isOutdated = daemonSet?.isTemplateProven && daemonSet.templateHash !== pod.templateHash;
  return hasJob && isOutdated ? 'its DaemonSet has a new template' : undefined;
}

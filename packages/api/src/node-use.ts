/** Who has a node. It follows from stored objects alone, so every leader and the kubectl plugin give the same answer. */
import type { Hint } from './hint.ts';

export interface NodeFacts {
  /** The domain in the label that NVIDIA's kubelet plugin sets. */
  readonly labelledFor: string | undefined;
  /** The domain whose claim the scheduler has allocated on the node. */
  readonly claimedFor: string | undefined;
  /** The domain in the label of the node's daemon pod. */
  readonly daemonServes: string | undefined;
  readonly hint: Pick<Hint, 'domainUID' | 'keepWarmMs'> | undefined;
}

export type NodeUse =
  | { readonly state: 'idle'; readonly domainUID?: undefined }
  | {
      /**
       * - `assigned`: a pod has been placed on the node, and the kubelet plugin has not labelled the node for it.
       * - `serving`: the kubelet plugin has labelled the node.
       * - `warm`: the pod has gone, and IMEX stays for the domain's next one.
       * - `leaving`: the pod has gone, and IMEX is about to stop.
       */
      readonly state: 'assigned' | 'serving' | 'warm' | 'leaving';
      readonly domainUID: string;
    };

export function nodeUseOf({ labelledFor, claimedFor, daemonServes, hint }: NodeFacts): NodeUse {
  if (labelledFor !== undefined) return { state: 'serving', domainUID: labelledFor };
  if (claimedFor !== undefined) return { state: 'assigned', domainUID: claimedFor };
  if (daemonServes === undefined) return { state: 'idle' };
  const isKeptWarm = hint?.domainUID === daemonServes && hint.keepWarmMs > 0;
  return { state: isKeptWarm ? 'warm' : 'leaving', domainUID: daemonServes };
}

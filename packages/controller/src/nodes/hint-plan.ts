/** Which hint a node should have. The plan keeps nothing in memory, so a new leader arrives at the same one. */
import { isDeepStrictEqual } from 'node:util';
import type { Hint } from '@compute-domains/api/hint';
import { nodeUseOf } from '@compute-domains/api/node-use';
import { isSilent } from '@compute-domains/api/pod';
import type { NodeView } from '../cache/view.ts';

/** A domain that the resident daemons serve. */
export type HintableDomain = Omit<Hint, 'inUse'>;

export interface HintInput {
  readonly view: NodeView;
  readonly earlyStart: boolean;
  /** Undefined for a domain that is gone, is being torn down, or has its own DaemonSet. */
  readonly hintable: (domainUID: string) => HintableDomain | undefined;
  /** Whether a domain's stored status calls the node Ready, or one that is being written does. */
  readonly isListedReady: (domainUID: string) => boolean;
  /** False while the claims cannot be watched. */
  readonly knowsClaims: boolean;
}

export type HintPlan =
  | { readonly kind: 'keep' }
  /** The hint is to change once this domain's status has dropped the node. */
  | { readonly kind: 'awaitStatus'; readonly domainUID: string }
  | { readonly kind: 'awaitClaims' }
  | { readonly kind: 'write'; readonly hint: Hint | undefined };

export function planHint(input: HintInput): HintPlan {
  const { view, hintable, isListedReady, knowsClaims } = input;
  const { node, claim } = view;
  const [stored, wanted] = [node?.hint, wantedHint(input)];
  if (node?.hintUID === wanted?.domainUID && isDeepStrictEqual(stored, wanted)) return { kind: 'keep' };

  // The daemon stops IMEX once its hint is no longer in use, and the kubelet plugin releases a pod on a Ready in the status.
  const staysInUse = wanted?.inUse && wanted.domainUID === stored?.domainUID;
  // A rack check has no pods, so a job that takes its node need not wait for that.
  if (
    stored?.inUse &&
    !stored.isRackCheck &&
    !staysInUse &&
    hintable(stored.domainUID) &&
    isListedReady(stored.domainUID)
  ) {
    return { kind: 'awaitStatus', domainUID: stored.domainUID };
  }
  // A hint of release 0.1.0 may be all that holds the pod of an adopted daemon, on which a job is about to be released.
  if (node?.hintUID !== undefined && !stored && !wanted && node.domainUID === undefined) {
    if (claim?.domainUID === node.hintUID) return { kind: 'keep' };
    if (!knowsClaims) return { kind: 'awaitClaims' };
  }
  return { kind: 'write', hint: wanted };
}

function wantedHint({ view: { node, claim, pods, rackCheckUID }, earlyStart, hintable }: HintInput): Hint | undefined {
  const pod = pods.find(({ resident, terminating }) => resident && !terminating);
  const use = nodeUseOf({
    labelledFor: node?.domainUID,
    claimedFor: claim?.domainUID,
    daemonServes: pod?.domainUID,
    hint: node?.hint && hintable(node.hint.domainUID),
  });
  const isSpare = use.state === 'idle' || use.state === 'leaving';
  const check = isSpare && rackCheckUID !== undefined ? hintable(rackCheckUID) : undefined;
  if (check) return { ...check, inUse: true, isRackCheck: true, reportLinks: true };
  const domain = use.domainUID === undefined ? undefined : hintable(use.domainUID);
  if (!domain) return undefined;
  // On a node outside the placement, only a hint keeps the daemon's pod. Were that deleted while the daemon is leaving, IMEX
  // would stop before the kubelet plugin has lost the node's Ready. The hint may be that of a domain whose pod came and went.
  const mayBeAlive = pod !== undefined && !isSilent(pod) && pod.container !== 'down';
  // The daemon times the keep-warm, so without one the node would count as warm for ever.
  if (use.state === 'leaving' || use.state === 'warm')
    return mayBeAlive && node?.hint ? { ...domain, inUse: false } : undefined;
  if (use.state === 'assigned' && !earlyStart && node?.hintUID !== domain.domainUID) return undefined;
  return { ...domain, inUse: true };
}

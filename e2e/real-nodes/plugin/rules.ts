/**
 * When NVIDIA's kubelet plugin acts and what it decides, without any I/O. The stand-in on real kubelets and the plugin
 * of the simulated nodes both follow these rules, so that neither is kinder than the real one.
 */

/**
 * How long one call of the kubelet may take. The kubelet's own deadline is the same and comes first, so the pod's event
 * says only that a deadline passed, and the reason for the wait stays in the plugin's log.
 */
export const CALL_LIMIT_MS = 45_000;

const FIRST_PAUSE_MS = 250;
const LONGEST_PAUSE_MS = 3000;

/**
 * The pause before an attempt to prepare or unprepare a claim. Attempts count from 0 in each call of the kubelet. The
 * first one waits too, so they fall 0.25, 0.75, 1.75, 3.75 and 6.75 s into the call.
 */
export function pauseBeforeAttemptMs(attempt: number): number {
  return Math.min(FIRST_PAUSE_MS * 2 ** attempt, LONGEST_PAUSE_MS);
}

export type Decision =
  /** The claim is prepared. */
  | { readonly action: 'release' }
  /** Put the domain's label on the node, and decide again within the same attempt. */
  | { readonly action: 'label' }
  /** Try again after the next pause. The kubelet is not told the reason. */
  | { readonly action: 'retry'; readonly reason: string }
  /** Answer the kubelet with this error now. */
  | { readonly action: 'refuse'; readonly reason: string };

export interface ClaimFacts {
  readonly claimNamespace: string;
  readonly domainUID: string;
  /** Undefined when no domain has the UID. */
  readonly domainNamespace: string | undefined;
  /** Another claim for which the same device is still prepared, as after the forced deletion of its pod. */
  readonly deviceHolder: string | undefined;
}

export interface ChannelFacts extends ClaimFacts {
  /** The value of the node's domain label. */
  readonly nodeLabel: string | undefined;
  /** See `isNodeReady`. */
  readonly nodeReady: boolean;
}

export function decideChannel(facts: ChannelFacts): Decision {
  const { claimNamespace, domainUID, domainNamespace, deviceHolder, nodeLabel, nodeReady } = facts;
  if (deviceHolder) return { action: 'retry', reason: `channel 0 already allocated by claim ${deviceHolder}` };
  if (domainNamespace === undefined) return { action: 'refuse', reason: `ComputeDomain not found: ${domainUID}` };
  if (domainNamespace !== claimNamespace) {
    return { action: 'refuse', reason: "the claim is not in its ComputeDomain's namespace" };
  }
  if (nodeLabel === undefined) return { action: 'label' };
  if (nodeLabel !== domainUID) return { action: 'retry', reason: `the node is labelled for the domain ${nodeLabel}` };
  return nodeReady ? { action: 'release' } : { action: 'retry', reason: 'the node is not Ready in its domain' };
}

/** A daemon's claim is prepared in any namespace, and whatever label the node has. */
export function decideDaemon({ domainUID, domainNamespace, deviceHolder }: ClaimFacts): Decision {
  if (deviceHolder) return { action: 'retry', reason: `the daemon device is prepared for claim ${deviceHolder}` };
  if (domainNamespace === undefined) return { action: 'retry', reason: `ComputeDomain not found: ${domainUID}` };
  return { action: 'release' };
}

/** Either a Ready in the node's clique or one in the domain's `status.nodes` is enough. */
export function isNodeReady(
  node: string,
  daemons: readonly { readonly nodeName: string; readonly status?: string }[] = [],
  statusNodes: readonly { readonly name: string; readonly status?: string }[] = [],
): boolean {
  const entry = daemons.find(({ nodeName }) => nodeName === node);
  const row = statusNodes.find(({ name }) => name === node);
  return entry?.status === 'Ready' || row?.status === 'Ready';
}

/**
 * Whether unpreparing a channel claim of this domain removes the node's label. That holds even for a claim that was
 * never released, and even if another claim of the same domain is waiting on the node.
 */
export function removesLabel(nodeLabel: string | undefined, domainUID: string): boolean {
  return nodeLabel === domainUID;
}

const PARAMETERS = {
  channel: { kind: 'ComputeDomainChannelConfig', optional: ['allocationMode'] },
  daemon: { kind: 'ComputeDomainDaemonConfig', optional: [] },
} as const;

export type DeviceType = keyof typeof PARAMETERS;

/** The domain that a claim's opaque parameters name. Throws on a parameter that NVIDIA's plugin does not know. */
export function domainUIDOf(device: DeviceType, parameters: Readonly<Record<string, string>> = {}): string {
  const { apiVersion, kind, domainID, ...rest } = parameters;
  const optional: readonly string[] = PARAMETERS[device].optional;
  const known = Object.keys(rest).every((name) => optional.includes(name));
  if (apiVersion !== 'resource.nvidia.com/v1beta1' || kind !== PARAMETERS[device].kind || !domainID || !known) {
    throw new Error(`wrong parameters for a ${device} claim: ${JSON.stringify(parameters)}`);
  }
  return domainID;
}

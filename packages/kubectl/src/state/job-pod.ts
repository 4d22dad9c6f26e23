/**
 * How far a pod has come. On its node the kubelet mounts its volumes, has its claims prepared, makes its sandbox, pulls its
 * images and starts its containers. Only the last two show in the pod's status; of the others there are only events.
 */

import { isChannel, type ResolvedClaim } from './channels.ts';
import type { DomainState } from './domain.ts';
import type { EventsByUID, ObjectEvent } from './event.ts';
import { hasEnded, type Pod } from './pod.ts';

/** `placed` has a node, and `prepared` has its claims there too. */
export type Stage = 'gated' | 'unplaced' | 'placed' | 'prepared' | 'failed' | 'succeeded' | 'terminating';

export interface JobPod extends Pod {
  readonly stage: Stage;
  readonly uses: readonly ResolvedClaim[];
  readonly channel: ResolvedClaim | undefined;
  /** The domain of its channel, if that was read. */
  readonly domain: DomainState | undefined;
  readonly setupError: SetupError | undefined;
}

export interface SetupError extends ObjectEvent {
  /** A driver `refused` a claim or `timedOut` over it. Any `other` error is about a volume or the network. */
  readonly kind: 'refused' | 'timedOut' | 'other';
}

const PREPARE_FAILED = 'FailedPrepareDynamicResources';
const SETUP_FAILURES = [
  'FailedMount',
  'FailedAttachVolume',
  'FailedMapVolume',
  'FailedCreatePodSandBox',
  'NetworkNotReady',
];
const STEPS = [PREPARE_FAILED, ...SETUP_FAILURES, 'Pulling', 'Pulled', 'Created', 'Started'];
/** The kubelet gives these reasons for every container of a pod that has no sandbox yet. */
const NOT_BEGUN = ['ContainerCreating', 'PodInitializing'];
/**
 * The kubelet and the kubelet plugin both give up after 45 s. If the kubelet plugin is first, its reply leaves the claim
 * out. A node that is not Ready is no refusal either, should that error get through.
 */
const TIMED_OUT = /DeadlineExceeded|deadline exceeded|(left out|skipped) \d+|error asserting ComputeDomain Ready/;
/** What those two put before the cause. It names the claim, so that no two pods would read alike. */
const PREAMBLE =
  /^((Failed to )?prepare dynamic resources: |NodePrepareResources failed for (ResourceClaim|claim) \S+: |error preparing devices for claim \S+: |prepare devices failed: |error applying config: )*/;

/** The kubelet's last error before a pod's containers, unless it has got further since. */
export function lastSetupError(events: readonly ObjectEvent[] = []): SetupError | undefined {
  const last = events.findLast(({ reason }) => STEPS.includes(reason));
  if (!last?.warning) return undefined;
  const kind = last.reason !== PREPARE_FAILED ? 'other' : TIMED_OUT.test(last.message) ? 'timedOut' : 'refused';
  return { ...last, kind, message: last.message.replace(PREAMBLE, '') };
}

export function followPod(
  pod: Pod,
  uses: ResolvedClaim[],
  events: EventsByUID | undefined,
  domains: ReadonlyMap<string, DomainState>,
): JobPod {
  const channel = uses.find(isChannel);
  const own = events?.get(pod.uid) ?? [];
  const domain = domains.get(channel?.domain?.metadata.uid ?? '');
  return { ...pod, stage: stageOf(pod, own), uses, channel, domain, setupError: lastSetupError(own) };
}

function stageOf(pod: Pod, events: readonly ObjectEvent[]): Stage {
  if (pod.terminating) return 'terminating';
  if (hasEnded(pod)) return pod.phase === 'Failed' ? 'failed' : 'succeeded';
  if (pod.nodeName === undefined) return pod.gates.length > 0 ? 'gated' : 'unplaced';
  const hasBegun = pod.containers.some(
    ({ state }) => state.running || state.terminated || (state.waiting && !NOT_BEGUN.includes(state.waiting.reason)),
  );
  const hasGoneOn = events.findLast(({ reason }) => STEPS.includes(reason))?.warning === false;
  return pod.hasSandbox || hasBegun || hasGoneOn ? 'prepared' : 'placed';
}

/** It is "the last attempt", since the kubelet may be in the middle of the next. */
export function quote({ message }: SetupError): string {
  return `the kubelet's last attempt failed: ${message}`;
}

import * as v from 'valibot';
import { type HealthReport, healthReportOf } from './health-report.ts';
import { type Meta, metaSchema } from './meta.ts';
import {
  CLIQUE_LABEL,
  DAEMON_CONTAINER,
  DOMAIN_LABEL,
  RESIDENT_LABEL,
  ROLLBACK_GATE,
  TEMPLATE_HASH_ANNOTATION,
  WAKE_ANNOTATION,
} from './names.ts';
import type { BlockedReason } from './reasons.ts';
import { type Assignment, assignmentOf } from './resident.ts';
import { CONTAINER_ENDED, type PodRestarts, podRestartsOf, recordTime } from './restarts.ts';
import { oneLine } from './text.ts';

/** What is kept of a daemon pod: a controller holds one of these for every GPU node. */
export interface DaemonPod {
  readonly metadata: Pick<Meta, 'name' | 'namespace' | 'uid' | 'resourceVersion'>;
  /** The domain that it serves. Undefined while a resident daemon is idle. */
  readonly domainUID: string | undefined;
  /** It stays on its node between domains. Any other daemon pod belongs to the DaemonSet of one adopted domain. */
  readonly resident?: boolean;
  /** Of a resident daemon: the template that its pod was made from, and since when it has served its domain. */
  readonly templateHash?: string | undefined;
  readonly assignment?: Assignment | undefined;
  /** Of a resident daemon: what it has found out about its node. */
  readonly health?: HealthReport | undefined;
  /** The scheduler has bound it to its node, and so has given it the node's daemon device. */
  readonly scheduled?: boolean;
  /** The kubelet has not got past its claim yet, and the domain for whose sake the controller last had it try again. */
  readonly awaitsSandbox?: boolean | undefined;
  readonly wokenFor?: string | undefined;
  /** The node that it is bound to, or meant for while it waits for the scheduler. */
  readonly nodeName: string;
  readonly ip: string | undefined;
  /** Undefined while the daemon is still starting; empty on a node without a fabric. */
  readonly cliqueID: string | undefined;
  readonly ready: boolean;
  readonly terminating: boolean;
  /** It has the daemon's container, and no DaemonSet or other owner. */
  readonly ownerless: boolean;
  /** Of a pod that is not resident: the DaemonSet that owns it. */
  readonly daemonSetUID?: string | undefined;
  /** Its containers have ended for good. */
  readonly finished: boolean;
  /** The kubelet's last word on the daemon's container. Unlike `ready`, it stays put when the node goes silent. */
  readonly container: 'unknown' | 'down' | 'unready' | 'ready';
  /** The container has exited, and the kubelet is not backing off. It may be running again already. */
  readonly hasJustExited?: boolean | undefined;
  /** Changes whenever the container restarts or the pod's readiness flips. */
  readonly lastChange: string;
  readonly blocked: { readonly reason: BlockedReason; readonly message: string } | undefined;
  readonly createdAt?: string | undefined;
  /** The daemon's own account of the restarts of its IMEX. */
  readonly imexRestart?: PodRestarts | undefined;
  /** The last end of the daemon's container, which took IMEX with it. */
  readonly containerExit?: { readonly time: string | undefined; readonly cause: string } | undefined;
}

/** Its node has stopped reporting, so Kubernetes has turned the pod NotReady over the kubelet's last word. */
export function isSilent({ ready, container }: DaemonPod): boolean {
  return !ready && container === 'ready';
}

const text = v.optional(v.string());
const stateSchema = v.object({
  waiting: v.optional(v.object({ reason: text, message: text })),
  terminated: v.optional(
    v.object({ exitCode: v.number(), reason: text, message: text, finishedAt: v.nullish(v.string()) }),
  ),
});
const containerSchema = v.object({
  name: v.string(),
  ready: v.optional(v.boolean()),
  restartCount: v.optional(v.number()),
  state: v.optional(stateSchema),
  lastState: v.optional(stateSchema),
});
const termSchema = v.object({
  matchFields: v.optional(v.array(v.object({ values: v.optional(v.array(v.string())) }))),
});
const nodeAffinitySchema = v.object({
  requiredDuringSchedulingIgnoredDuringExecution: v.optional(v.object({ nodeSelectorTerms: v.array(termSchema) })),
});
const podConditionSchema = v.object({
  type: v.string(),
  status: v.string(),
  reason: text,
  message: text,
  lastTransitionTime: v.nullish(v.string()),
});
const podSchema = v.object({
  metadata: v.object({
    ...metaSchema.entries,
    ownerReferences: v.optional(v.array(v.object({ kind: text, uid: text }))),
  }),
  spec: v.object({
    nodeName: text,
    containers: v.optional(v.array(v.object({ name: v.string() })), []),
    schedulingGates: v.optional(v.array(v.object({ name: v.string() })), []),
    affinity: v.optional(v.object({ nodeAffinity: v.optional(nodeAffinitySchema) })),
  }),
  status: v.optional(
    v.object({
      phase: text,
      podIP: text,
      conditions: v.optional(v.array(podConditionSchema)),
      containerStatuses: v.optional(v.array(containerSchema)),
    }),
  ),
});
type Container = v.InferOutput<typeof containerSchema>;
type Termination = NonNullable<v.InferOutput<typeof stateSchema>['terminated']>;
type PodCondition = v.InferOutput<typeof podConditionSchema>;

export function parseDaemonPod(raw: unknown): DaemonPod {
  const { metadata, spec, status } = v.parse(podSchema, raw);
  const condition = (type: string): PodCondition | undefined => status?.conditions?.find((c) => c.type === type);
  const container = status?.containerStatuses?.find(({ name }) => name === DAEMON_CONTAINER);
  const [term] = spec.affinity?.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution?.nodeSelectorTerms ?? [];
  const { name, namespace, uid, resourceVersion } = metadata;
  const resident = metadata.labels?.[RESIDENT_LABEL] !== undefined;
  // A rollback changes the template but not its hash. A pod from that time never starts, so it must count as outdated.
  const isRolledBack = spec.schedulingGates.some((gate) => gate.name === ROLLBACK_GATE);
  return {
    metadata: { name, namespace, uid, resourceVersion },
    domainUID: metadata.labels?.[DOMAIN_LABEL],
    resident,
    templateHash: isRolledBack ? undefined : metadata.annotations?.[TEMPLATE_HASH_ANNOTATION],
    assignment: assignmentOf(metadata.annotations),
    health: healthReportOf(metadata.annotations),
    scheduled: spec.nodeName !== undefined,
    awaitsSandbox: (status?.phase === 'Pending' && !status.podIP) || undefined,
    wokenFor: metadata.annotations?.[WAKE_ANNOTATION],
    nodeName: spec.nodeName ?? term?.matchFields?.[0]?.values?.[0] ?? '',
    ip: status?.podIP,
    cliqueID: metadata.labels?.[CLIQUE_LABEL],
    ready: condition('Ready')?.status === 'True',
    terminating: metadata.deletionTimestamp !== undefined,
    ownerless: !metadata.ownerReferences?.length && spec.containers.some(({ name }) => name === DAEMON_CONTAINER),
    daemonSetUID: resident ? undefined : metadata.ownerReferences?.find(({ kind }) => kind === 'DaemonSet')?.uid,
    finished: status?.phase === 'Failed' || status?.phase === 'Succeeded',
    container: containerState(container),
    hasJustExited: container?.state?.terminated && true,
    lastChange: [container?.restartCount, condition('Ready')?.lastTransitionTime].join('/'),
    blocked: whyBlocked(condition('PodScheduled'), container),
    createdAt: metadata.creationTimestamp,
    imexRestart: podRestartsOf(metadata.annotations),
    containerExit: lastExit(container),
  };
}

function lastExit(container: Container | undefined): DaemonPod['containerExit'] {
  const exit = container?.state?.terminated ?? container?.lastState?.terminated;
  if (!exit) return undefined;
  return {
    time: recordTime(exit.finishedAt),
    cause: oneLine(`${CONTAINER_ENDED} with ${describeExit(exit)}`),
  };
}

function describeExit({ exitCode, message, reason }: Termination): string {
  return `exit code ${exitCode}: ${message?.trim().split('\n').at(-1) || reason || 'no message'}`;
}

function containerState(container: Container | undefined): DaemonPod['container'] {
  if (!container) return 'unknown';
  const { waiting, terminated } = container.state ?? {};
  // A container's first start is reported late: its daemon may be running while this still says "creating".
  const hasRun = container.lastState?.terminated !== undefined || Boolean(container.restartCount);
  if (terminated || (waiting && (hasRun || waiting.reason === 'CrashLoopBackOff'))) return 'down';
  return container.ready ? 'ready' : 'unready';
}

/** The kubelet's reasons for a container that waits. */
export const PULL_FAILURES = ['ErrImagePull', 'ImagePullBackOff', 'InvalidImageName', 'ErrImageNeverPull'];
export const START_FAILURES = [
  'CrashLoopBackOff',
  'CreateContainerConfigError',
  'CreateContainerError',
  'ImageInspectError',
  'PostStartHookError',
  'PreCreateHookError',
  'PreStartHookError',
  'RunContainerError',
];

function whyBlocked(scheduled: PodCondition | undefined, container: Container | undefined): DaemonPod['blocked'] {
  if (scheduled?.status === 'False' && scheduled.reason === 'Unschedulable') {
    return { reason: 'DaemonPodUnschedulable', message: oneLine(scheduled.message ?? scheduled.reason) };
  }
  const { reason = '', message = reason } = container?.state?.waiting ?? {};
  if (PULL_FAILURES.includes(reason)) return { reason: 'DaemonImagePullFailed', message: oneLine(message) };
  const exit = container?.state?.terminated ?? (reason === 'CrashLoopBackOff' && container?.lastState?.terminated);
  if (exit && exit.exitCode !== 0) return { reason: 'DaemonPodFailing', message: oneLine(describeExit(exit)) };
  if (START_FAILURES.includes(reason)) return { reason: 'DaemonPodFailing', message: oneLine(message) };
  return undefined;
}

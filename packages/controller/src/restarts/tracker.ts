import { type ChannelClaim, podUIDsByNode } from '@compute-domains/api/claim';
import { type ComputeDomain, findCondition } from '@compute-domains/api/domain';
import type { DaemonPod } from '@compute-domains/api/pod';
import { type DomainRestart, mergeRestarts, restartKey } from '@compute-domains/api/restarts';
import type { RosterNode } from '@compute-domains/api/roster';
import { type DomainView, namesOf } from '../cache/view.ts';

export interface Restart {
  readonly record: DomainRestart;
  /** A pod shows only its latest restart, so one record can stand for several. */
  readonly count: number;
}

/** How much of a daemon pod's own account has been dealt with. */
interface PodState {
  /** Undefined for a pod that is new to this leader. */
  readonly imexRestarts?: number;
  readonly containerExits?: number;
  /** Its IMEX has been ready since its container last ended. One that never was has no exports to lose. */
  readonly hasServed: boolean;
  readonly wasInUse: boolean;
}

/** A daemon that was Ready for some workload pods. */
interface Service {
  /** Undefined when it is known only from a stored status, and has been replaced. */
  readonly daemonUID: string | undefined;
  readonly workloadUIDs: readonly string[];
}

/**
 * Finds the restarts of IMEX under one domain's jobs. A record is made only of what the daemon's pod says, so every leader
 * arrives at the same one. A new leader therefore reports all that it sees, and those who store records drop the repeats.
 */
export class RestartTracker {
  /** By the UID of the daemon's pod. It is changed in place, because a pass over a huge domain changes next to nothing in it. */
  readonly #pods = new Map<string, PodState>();
  /** By node. Undefined until the first pass. */
  #services: Map<string, Service> | undefined;
  #recent: readonly DomainRestart[] = [];

  /** The latest restarts that this leader has seen. */
  get recent(): readonly DomainRestart[] {
    return this.#recent;
  }

  /** Returns the restarts that are new since the last call. `now` dates one whose pod gives no time. */
  observe(view: DomainView, domain: ComputeDomain, roster: readonly RosterNode[], now: string): Restart[] {
    const workloads = podUIDsByNode(view.claims);
    const labelled = new Set(namesOf(view.nodes));
    const isFirstPass = this.#services === undefined;
    const earlierServices = this.#services ?? servicesInStatus(view, domain);
    const services = new Map<string, Service>();
    const listedReady = isFirstPass ? readyAddressesOf(domain) : undefined;
    const restarts: Restart[] = [];

    for (const { name, pod, problem, claimed = false } of roster) {
      // A node without a fabric runs no IMEX.
      if (pod?.cliqueID === '') continue;
      const workloadUIDs = workloads.get(name) ?? [];
      const service = labelled.has(name) ? earlierServices.get(name) : undefined;
      const isSameJob = service?.workloadUIDs.some((uid) => workloadUIDs.includes(uid));
      if (service && isSameJob) {
        if (!pod || pod.terminating || pod.metadata.uid === service.daemonUID) services.set(name, service);
        else restarts.push({ record: { time: pod.createdAt ?? now, node: name, cause: REPLACED }, count: 1 });
      }
      if (!pod) continue;
      const { uid } = pod.metadata;
      if (!problem && labelled.has(name)) services.set(name, { daemonUID: uid, workloadUIDs });

      const earlier: PodState = this.#pods.get(uid) ?? {
        hasServed: listedReady !== undefined && hadServed(pod, domain, listedReady.has(pod.ip)),
        wasInUse: false,
      };
      const isInUse = claimed || labelled.has(name);
      // The plugin has removed its label while a claim is allocated. That claim is either about to go or the next pod's, whose
      // restarts a new leader would count, so what happens meanwhile is judged once that is known.
      if (!isInUse && !earlier.wasInUse && workloads.has(name)) continue;
      // The plugin releases a pod on the daemon's word, without waiting for the kubelet's probe.
      const isServing = !problem || (problem.reason === 'DaemonPodNotReady' && pod.container !== 'down');
      if (isUnchanged(pod, earlier, isServing, isInUse)) continue;
      const { found, state } = readPod(pod, earlier, isServing, isFirstPass ? undefined : now);
      this.#pods.set(uid, { ...state, wasInUse: isInUse });
      // A warm daemon may have restarted while nobody used it, and its pod still says so when the next job comes.
      const isUnderJob = ({ record }: Restart): boolean =>
        earlier.wasInUse || (isInUse && !predates(record, view.claims));
      restarts.push(...found.filter(isUnderJob));
    }
    this.#forgetGonePods(view);
    this.#services = services;
    this.#recent = mergeRestarts(
      this.#recent,
      restarts.map(({ record }) => record),
    );
    return restarts;
  }

  /** Of two pods on one node the roster shows only one at a time, so it cannot tell which have gone. */
  #forgetGonePods({ pods }: DomainView): void {
    if (this.#pods.size <= pods.length) return;
    const present = new Set(pods.map(({ metadata }) => metadata.uid));
    for (const uid of this.#pods.keys()) if (!present.has(uid)) this.#pods.delete(uid);
  }
}

function isUnchanged(pod: DaemonPod, earlier: PodState, isServing: boolean, isInUse: boolean): boolean {
  return (
    earlier.imexRestarts === (pod.imexRestart?.count ?? 0) &&
    earlier.containerExits === (pod.containerExit?.count ?? 0) &&
    earlier.wasInUse === isInUse &&
    (earlier.hasServed || !isServing)
  );
}

const REPLACED = 'the daemon pod was replaced';

/** Of a crash loop only the first exit counts, so that the loop writes nothing. */
function readPod(
  { nodeName: node, imexRestart, containerExit, terminating }: DaemonPod,
  earlier: PodState,
  isServing: boolean,
  fallbackTime: string | undefined,
): { found: Restart[]; state: PodState } {
  const found: Restart[] = [];
  let { imexRestarts = 0, containerExits = 0, hasServed } = earlier;
  if (imexRestart && imexRestart.count > imexRestarts) {
    const { time, cause, count } = imexRestart;
    // Of a pod that is new to this leader, the earlier restarts were its predecessor's to count.
    found.push({ record: { time, node, cause }, count: earlier.imexRestarts === undefined ? 1 : count - imexRestarts });
    imexRestarts = count;
  }
  if (containerExit && containerExit.count > containerExits && !terminating) {
    const { time = fallbackTime, cause, count } = containerExit;
    if (time && hasServed) found.push({ record: { time, node, cause }, count: 1 });
    [containerExits, hasServed] = [count, false];
  }
  return { found, state: { ...earlier, imexRestarts, containerExits, hasServed: hasServed || isServing } };
}

/**
 * A new leader has only the stored status to tell whether a container had served before it ended. Either the last leader has
 * recorded that exit, or it has not seen it and still has the node as Ready.
 */
function hadServed(
  { nodeName: node, containerExit }: DaemonPod,
  { status }: ComputeDomain,
  isListedReady: boolean,
): boolean {
  if (!containerExit?.time) return isListedReady;
  const { time, cause } = containerExit;
  const isRecorded = status?.restarts?.some((record) => restartKey(record) === restartKey({ time, node, cause }));
  return isRecorded || (isListedReady && time >= (findCondition(status, 'Ready')?.lastTransitionTime ?? ''));
}

function readyAddressesOf({ status }: ComputeDomain): Set<string | undefined> {
  return new Set(status?.nodes?.filter((row) => row.status === 'Ready').map(({ ipAddress }) => ipAddress));
}

/** Times are whole seconds, and no pod exports memory within the second in which its claim was allocated. */
function predates({ node, time }: DomainRestart, claims: readonly ChannelClaim[]): boolean {
  const onNode = claims.filter(({ nodeName }) => nodeName === node);
  return onNode.length > 0 && onNode.every((claim) => time <= startOf(claim));
}

/** Admission can erase the record of the allocation. */
function startOf({ allocatedAt, metadata }: ChannelClaim): string {
  return allocatedAt ?? metadata.creationTimestamp ?? '';
}

/** Finds the daemon pods that were replaced while no controller led: the status still has their addresses as Ready. */
function servicesInStatus({ claims, pods }: DomainView, { status }: ComputeDomain): Map<string, Service> {
  const ready = findCondition(status, 'Ready');
  if (ready?.status !== 'True') return new Map();
  // A claim that is newer than the verdict may belong to a job that the old daemon never served.
  const older = claims.filter((claim) => startOf(claim) <= ready.lastTransitionTime);
  const workloads = podUIDsByNode(older);
  const daemons = new Map(pods.map(({ nodeName, ip, metadata }) => [`${nodeName} ${ip}`, metadata.uid]));
  return new Map(
    status?.nodes
      ?.filter(({ cliqueID }) => cliqueID !== '')
      .map(({ name, ipAddress }) => [
        name,
        { daemonUID: daemons.get(`${name} ${ipAddress}`), workloadUIDs: workloads.get(name) ?? [] },
      ]),
  );
}

import { type ChannelClaim, podUIDsByNode } from '@compute-domains/api/claim';
import { type ComputeDomain, findCondition } from '@compute-domains/api/domain';
import type { DaemonPod } from '@compute-domains/api/pod';
import { type DomainRestart, mergeRestarts } from '@compute-domains/api/restarts';
import type { RosterNode } from '@compute-domains/api/roster';
import { type DomainView, namesOf } from '../cache/view.ts';

export interface Restart {
  readonly record: DomainRestart;
  /** A pod shows only its latest restart, so one record can stand for several. */
  readonly count: number;
}

/** How much of a daemon pod's own account has been dealt with. */
interface PodState {
  readonly imexRestarts: number;
  readonly containerExits: number;
  /** Its container has ended, and the node has not been Ready since. */
  readonly isRecovering: boolean;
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
  /** By the UID of the daemon's pod. */
  #pods = new Map<string, PodState>();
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
    const fallbackTime = this.#services ? now : undefined;
    const earlierServices = this.#services ?? servicesInStatus(view, domain);
    const [pods, services] = [new Map<string, PodState>(), new Map<string, Service>()];
    const restarts: Restart[] = [];

    for (const { name, pod, problem, claimed = false } of roster) {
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

      const earlier = this.#pods.get(uid) ?? UNSEEN;
      const isInUse = claimed || labelled.has(name);
      const { found, state } = readPod(pod, earlier, !problem, fallbackTime);
      pods.set(uid, { ...state, wasInUse: isInUse });
      // A warm daemon may have restarted while nobody used it, and its pod still says so when the next job comes.
      const isUnderJob = ({ record }: Restart): boolean =>
        earlier.wasInUse || (isInUse && !predates(record, view.claims));
      restarts.push(...found.filter(isUnderJob));
    }
    // Of two pods on one node, the roster shows only one at a time.
    for (const { metadata } of view.pods) {
      const state = pods.get(metadata.uid) ?? this.#pods.get(metadata.uid);
      if (state) pods.set(metadata.uid, state);
    }
    [this.#pods, this.#services] = [pods, services];
    this.#recent = mergeRestarts(
      this.#recent,
      restarts.map(({ record }) => record),
    );
    return restarts;
  }
}

const REPLACED = 'the daemon pod was replaced';
const UNSEEN: PodState = { imexRestarts: 0, containerExits: 0, isRecovering: false, wasInUse: false };

/** A container that crashes at every start counts once, and once more when it is Ready, so that a crash loop writes nothing. */
function readPod(
  { nodeName: node, imexRestart, containerExit, terminating }: DaemonPod,
  earlier: PodState,
  isReady: boolean,
  fallbackTime: string | undefined,
): { found: Restart[]; state: PodState } {
  const found: Restart[] = [];
  let { imexRestarts, containerExits, isRecovering } = earlier;
  if (imexRestart && imexRestart.count > imexRestarts) {
    const { time, cause, count } = imexRestart;
    // Of a pod that is new to this leader, the earlier restarts were its predecessor's to count.
    found.push({ record: { time, node, cause }, count: earlier === UNSEEN ? 1 : count - imexRestarts });
    imexRestarts = count;
  }
  if (containerExit && containerExit.count > containerExits && !terminating && (isReady || !isRecovering)) {
    const { time = fallbackTime, cause, count } = containerExit;
    if (time) found.push({ record: { time, node, cause }, count: 1 });
    [containerExits, isRecovering] = [count, true];
  }
  return { found, state: { ...earlier, imexRestarts, containerExits, isRecovering: isRecovering && !isReady } };
}

function predates({ node, time }: DomainRestart, claims: readonly ChannelClaim[]): boolean {
  const onNode = claims.filter(({ nodeName }) => nodeName === node);
  return onNode.length > 0 && onNode.every(({ metadata }) => time < (metadata.creationTimestamp ?? ''));
}

/** Finds the daemon pods that were replaced while no controller led: the status still has their addresses as Ready. */
function servicesInStatus({ claims, pods }: DomainView, { status }: ComputeDomain): Map<string, Service> {
  const ready = findCondition(status, 'Ready');
  if (ready?.status !== 'True') return new Map();
  // A claim that is newer than the verdict may belong to a job that the old daemon never served.
  const older = claims.filter(({ metadata }) => (metadata.creationTimestamp ?? '') <= ready.lastTransitionTime);
  const workloads = podUIDsByNode(older);
  const daemons = new Map(pods.map(({ nodeName, ip, metadata }) => [`${nodeName} ${ip}`, metadata.uid]));
  return new Map(
    status?.nodes?.map(({ name, ipAddress }) => [
      name,
      { daemonUID: daemons.get(`${name} ${ipAddress}`), workloadUIDs: workloads.get(name) ?? [] },
    ]),
  );
}

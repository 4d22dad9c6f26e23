import type { StatusNode } from '@compute-domains/api/domain';
import { hintMetadata } from '@compute-domains/api/hint';
import { CLIQUES, DOMAIN_LABEL, DOMAINS, WAKE_ANNOTATION } from '@compute-domains/api/names';
import { NODES, type ObjectRef, PODS } from '@compute-domains/kube/client/resource';
import { timestamp } from '@compute-domains/service/clock';
import { CALL_LIMIT_MS, decideChannel, isNodeReady, pauseBeforeAttemptMs } from '../real-nodes/plugin/rules.ts';
import { allocationOn, claimSpecFor } from './claims.ts';
import type { Environment } from './environment.ts';
import { CLAIMS, channelOf, DOMAIN, DOMAIN_UID, DOMAIN_UIDS, domainWith, ownedIn, TEMPLATES } from './fixtures.ts';
import type { Machine } from './machine.ts';
import { EPOCH } from './virtual-time.ts';

export interface WorkloadPod {
  readonly name: string;
  readonly domainUID: string;
  /** `stranded` is the kubelet's pause after the plugin has given up. */
  state: 'unplaced' | 'preparing' | 'stranded' | 'running' | 'ending';
  placedAt: number;
  /** The wake annotation as the kubelet has last seen it. */
  wake?: string | undefined;
  /** Stops whatever the kubelet or the plugin was going to do next for it. */
  cancel: () => void;
}

const KUBELET_RETRY_MS = 70_000;
const LONGEST_SCHEDULING_MS = 200;
const LONGEST_KUBELET_DELAY_MS = 1200;

/** The workload pods of one node: its share of the scheduler and of the claims' controller, its kubelet and NVIDIA's plugin. */
export class Workload {
  readonly nodeName: string;
  /** The pod that the node's one channel is allocated to. */
  placed: WorkloadPod | undefined;
  onPlaced: (pod: WorkloadPod) => void = () => {};
  onReleased: (pod: WorkloadPod) => void = () => {};
  readonly #statusLagMs: number;
  /** By domain, each change of this node's row in the status, oldest first. */
  readonly #rows = new Map<string, { readonly at: number; readonly row: StatusNode | undefined }[]>();
  readonly #environment: Environment;
  readonly #machine: Machine;
  #next: WorkloadPod | undefined;
  /** The pod that the plugin has begun to prepare the channel for, and has not unprepared. It may have been force-deleted. */
  #holder: WorkloadPod | undefined;
  #pods = 0;
  #isDrained = false;

  constructor(machine: Machine, statusLagMs: number, environment: Environment) {
    this.#statusLagMs = statusLagMs;
    this.nodeName = machine.name;
    this.#machine = machine;
    this.#environment = environment;
    environment.server.subscribe(TEMPLATES.plural, () => this.#scheduleSoon());
    environment.server.subscribe(PODS.plural, () => this.#noticeWake());
    environment.server.subscribe(DOMAINS.plural, () => this.followStatus());
    environment.server.subscribe(NODES.plural, ({ before, after }) => {
      if (after?.metadata.name === this.nodeName && before?.spec?.unschedulable) this.#scheduleSoon();
    });
  }

  get labels(): Readonly<Record<string, string>> {
    return this.#machine.labels;
  }

  /** As the kubelet plugin sees it: it reads the status from a cache that lags. Without a clique's ID, an entry in any counts. */
  isNodeReady(domainUID: string, cliqueID?: string): boolean {
    const seenUpTo = this.#environment.time.now - this.#statusLagMs;
    const row = this.#rows.get(domainUID)?.findLast(({ at }) => at <= seenUpTo)?.row;
    return this.#isReadyBy(domainUID, row ? [row] : [], cliqueID);
  }

  isStoredReady(domainUID: string): boolean {
    return this.#isReadyBy(domainUID, domainWith(this.#environment.server, domainUID)?.status?.nodes);
  }

  followStatus(): void {
    const { server, time } = this.#environment;
    for (const uid of DOMAIN_UIDS) {
      const row = domainWith(server, uid)?.status?.nodes?.find(({ name }) => name === this.nodeName);
      const rows = this.#rows.get(uid) ?? [];
      if (rows.at(-1)?.row?.status !== row?.status) this.#rows.set(uid, [...rows, { at: time.now, row }]);
    }
  }

  #isReadyBy(domainUID: string, rows: readonly StatusNode[] | undefined, cliqueID?: string): boolean {
    const entries = ownedIn(this.#environment.server, CLIQUES, domainUID).flatMap(({ daemons = [] }) => daemons);
    return isNodeReady(
      this.nodeName,
      entries.filter((entry) => entry.status === 'Ready' && entry.cliqueID === (cliqueID ?? entry.cliqueID)),
      rows,
    );
  }

  /** Creates a pod that is placed here once the channel is free. One that is still waiting for that is deleted. */
  submit(domainUID: string): void {
    const { server } = this.#environment;
    if (this.#next) this.#deleteObjects(this.#next);
    const name = `job-on-${this.nodeName}-${++this.#pods}`;
    this.#next = { name, domainUID, state: 'unplaced', placedAt: Infinity, cancel() {} };
    const metadata = {
      name,
      uid: name,
      labels: { phase: 'Pending' },
      annotations: this.#pods % 2 ? undefined : { a: 'b' },
    };
    server.write({ verb: 'create', target: refOf(PODS, name), body: { metadata, status: { phase: 'Pending' } } });
    this.#scheduleSoon();
  }

  /** Deletes the placed pod. Unless that is forced, its objects stay until the plugin has unprepared its channel. */
  end(isForced: boolean): void {
    const { time, random } = this.#environment;
    const pod = this.placed;
    if (!pod) return;
    if (pod.state !== 'ending') {
      pod.cancel();
      pod.state = 'ending';
      time.after(pauseBeforeAttemptMs(0) + random() * LONGEST_KUBELET_DELAY_MS, () => this.#unprepare(pod));
    }
    if (isForced) this.#deleteObjects(pod);
  }

  /** Deletes the placed pod by force, and leaves one that is never placed. */
  drain(): void {
    this.#isDrained = true;
    this.end(true);
    this.submit(DOMAIN_UID);
  }

  #scheduleSoon(): void {
    const { time, random } = this.#environment;
    if (this.#next) time.after(random() * LONGEST_SCHEDULING_MS, () => this.#schedule());
  }

  #schedule(): void {
    const { server, time, random } = this.#environment;
    const pod = this.#next;
    if (!pod) return;
    const { name, domainUID } = pod;
    const claim = refOf(CLAIMS, name);
    if (!server.get(claim)) {
      if (!server.get(refOf(TEMPLATES, channelOf(domainUID)))) return;
      const creationTimestamp = timestamp(new Date(EPOCH + time.now));
      server.write({
        verb: 'create',
        target: claim,
        body: { metadata: { name, creationTimestamp }, spec: claimSpecFor(domainUID) },
      });
      this.#scheduleSoon();
      return;
    }
    if (this.placed || this.#isDrained || this.#machine.isCordoned || !this.#machine.powered) return;
    const scheduler = { time: timestamp(new Date(EPOCH + time.now)), fieldsV1: { 'f:status': { 'f:allocation': {} } } };
    server.edit(claim, { metadata: { managedFields: [scheduler] }, status: allocationOn(this.nodeName, name) });
    [this.placed, this.#next] = [pod, undefined];
    this.#environment.trace?.(name, 'placed', domainUID);
    pod.placedAt = time.now;
    pod.state = 'preparing';
    pod.cancel = time.after(random() * LONGEST_KUBELET_DELAY_MS, () => this.#callPlugin(pod));
    this.onPlaced(pod);
  }

  #callPlugin(pod: WorkloadPod): void {
    const { time } = this.#environment;
    const givesUpAt = time.now + CALL_LIMIT_MS;
    pod.state = 'preparing';
    pod.wake = this.#wakeOf(pod);
    const giveUp = (): void => {
      pod.state = 'stranded';
      pod.cancel = time.after(KUBELET_RETRY_MS, () => this.#callPlugin(pod));
      this.#noticeWake();
    };
    const attempt = (number: number): void => {
      const pauseMs = pauseBeforeAttemptMs(number);
      if (time.now + pauseMs >= givesUpAt) pod.cancel = time.after(givesUpAt - time.now, giveUp);
      else pod.cancel = time.after(pauseMs, () => this.#machine.powered && !this.#prepare(pod) && attempt(number + 1));
    };
    attempt(0);
  }

  /** Returns whether the pod was released. */
  #prepare(pod: WorkloadPod): boolean {
    const { server } = this.#environment;
    const { domainUID } = pod;
    const { action } = decideChannel({
      claimNamespace: DOMAIN.namespace ?? '',
      domainUID,
      domainNamespace: domainWith(server, domainUID)?.metadata.namespace,
      deviceHolder: this.#holder === pod ? undefined : this.#holder?.name,
      nodeLabel: this.labels[DOMAIN_LABEL],
      nodeReady: this.isNodeReady(domainUID),
    });
    if (action === 'label') {
      this.#holder = pod;
      server.edit(this.#machine.ref, { metadata: { labels: { [DOMAIN_LABEL]: domainUID } } });
      return this.#prepare(pod);
    }
    if (action !== 'release') return false;
    this.#holder = pod;
    pod.state = 'running';
    this.#environment.trace?.(pod.name, 'released');
    this.onReleased(pod);
    server.edit(refOf(PODS, pod.name), { metadata: { labels: { phase: 'Running' } }, status: { phase: 'Running' } });
    return true;
  }

  #unprepare(pod: WorkloadPod): void {
    const { server, time, random } = this.#environment;
    if (!this.#machine.powered) return;
    if (this.#holder === pod) {
      this.#holder = undefined;
      if (this.labels[DOMAIN_LABEL] === pod.domainUID) {
        server.edit(this.#machine.ref, { metadata: { labels: { [DOMAIN_LABEL]: null } } });
      }
    }
    time.after(random() * LONGEST_KUBELET_DELAY_MS, () => this.#deleteObjects(pod));
  }

  #deleteObjects(pod: WorkloadPod): void {
    for (const resource of [PODS, CLAIMS]) this.#environment.server.remove(refOf(resource, pod.name));
    if (this.placed === pod) this.placed = undefined;
    // This is what a controller would do that did not wait for the status.
    if (this.#environment.sabotage === 'status-wait' && !this.placed && !this.labels[DOMAIN_LABEL]) {
      const unused = { domainUID: pod.domainUID, domain: '', keepWarmMs: 0, inUse: false };
      this.#environment.server.edit(this.#machine.ref, { metadata: hintMetadata(unused) });
    }
    this.#scheduleSoon();
  }

  #wakeOf({ name }: WorkloadPod): string | undefined {
    return this.#environment.server.get(refOf(PODS, name))?.metadata.annotations?.[WAKE_ANNOTATION];
  }

  #noticeWake(): void {
    const pod = this.placed;
    if (pod?.state !== 'stranded' || this.#wakeOf(pod) === pod.wake) return;
    this.#environment.reach('pod woken');
    pod.cancel();
    this.#callPlugin(pod);
  }
}

function refOf(resource: ObjectRef['resource'], name: string): ObjectRef {
  return { resource, namespace: DOMAIN.namespace, name };
}

import { DAEMON_CONTAINER, DOMAIN_LABEL, daemonSetName } from '@compute-domains/api/names';
import type { Identity } from '@compute-domains/daemon/membership/identity';
import { DAEMON_SETS, NODES, type ObjectRef, PODS } from '@compute-domains/kube/client/resource';
import { Daemon } from './daemon.ts';
import type { Agent } from './process.ts';
import { DOMAIN_UID, DRIVER_NAMESPACE, MAX_NODES, type Stage } from './stage.ts';

interface Pod {
  readonly self: Identity;
  readonly ref: ObjectRef;
  starts: number;
  /** What the kubelet last told the API server. */
  reported: string;
  ready: boolean;
  flips: number;
}

/** Stands for the grace period: it keeps a deleted pod in the store until its kubelet lets go. */
const KUBELET_FINALIZER = 'kubelet';
const DAEMON_SET: ObjectRef = { resource: DAEMON_SETS, name: daemonSetName(DOMAIN_UID) };

/** A node, with its kubelet and its share of the DaemonSet controller. */
export class Machine {
  readonly name: string;
  readonly ref: ObjectRef;
  /** For its next pod. */
  cliqueID: string;
  reusesAddress = false;
  powered = true;
  daemon: Daemon | undefined;
  /** Daemons that still run although their pods were force-deleted. */
  orphans: Daemon[] = [];
  readonly #stage: Stage;
  readonly #number: number;
  readonly #agents: readonly Agent[];
  #pod: Pod | undefined;
  #pods = 0;
  #addresses = 0;

  constructor(number: number, cliqueID: string, stage: Stage) {
    this.name = `node-${number}`;
    this.ref = { resource: NODES, name: this.name };
    this.cliqueID = cliqueID;
    this.#number = number;
    this.#stage = stage;
    this.#agents = [
      { name: `${this.name} scheduling`, step: () => this.#placePod() },
      { name: `${this.name} runtime`, step: () => this.#runContainer() },
      { name: `${this.name} status`, step: () => this.#reportStatus() },
    ];
    const metadata = { name: this.name, labels: { [DOMAIN_LABEL]: DOMAIN_UID } };
    stage.server.write({ verb: 'create', target: { resource: NODES }, body: { metadata } });
  }

  get daemons(): Daemon[] {
    return this.daemon ? [this.daemon, ...this.orphans] : this.orphans;
  }

  get agents(): Agent[] {
    return this.#agents.concat(...this.daemons.map(({ agents }) => agents));
  }

  get podIdentity(): Identity | undefined {
    return this.#pod?.self;
  }

  killDaemon(): void {
    this.daemon?.process.interrupt();
    this.daemon = undefined;
  }

  deletePod(): void {
    if (this.#pod) this.#stage.server.remove(this.#pod.ref);
  }

  forceDeletePod(daemonSurvives: boolean): void {
    if (!this.#pod) return;
    if (daemonSurvives && this.daemon) this.orphans.push(this.daemon);
    else this.killDaemon();
    this.daemon = undefined;
    this.deletePod();
    this.#stage.server.edit(this.#pod.ref, { metadata: { finalizers: null } });
    this.#pod = undefined;
  }

  /** Only the pod's Ready condition follows: the kubelet is not there to say more. */
  losePower(): void {
    for (const daemon of this.daemons) daemon.process.interrupt();
    this.powered = false;
    this.daemon = undefined;
    this.orphans = [];
  }

  #placePod(): boolean {
    const { server } = this.#stage;
    const isWanted = server.get(DAEMON_SET) && server.get(this.ref)?.metadata.labels?.[DOMAIN_LABEL] === DOMAIN_UID;
    if (this.#pod) {
      if (isWanted || this.#isTerminating(this.#pod)) return false;
      this.deletePod();
      return true;
    }
    if (!isWanted || server.get(DAEMON_SET)?.metadata.deletionTimestamp) return false;
    const name = `${this.name}-pod-${++this.#pods}`;
    if (!this.reusesAddress || this.orphans.length > 0) this.#addresses++;
    const self: Identity = {
      podName: name,
      podUID: name,
      podNamespace: DRIVER_NAMESPACE,
      podIP: `10.0.${this.#number}.${this.#addresses}`,
      nodeName: this.name,
      cliqueID: this.cliqueID,
      domainUID: DOMAIN_UID,
      domainLabel: '',
      maxNodes: MAX_NODES,
    };
    const ref = { resource: PODS, namespace: DRIVER_NAMESPACE, name };
    const metadata = { name, uid: name, labels: { [DOMAIN_LABEL]: DOMAIN_UID }, finalizers: [KUBELET_FINALIZER] };
    server.write({ verb: 'create', target: ref, body: { metadata, spec: { nodeName: this.name } } });
    this.#pod = { self, ref, starts: 0, reported: '', ready: false, flips: 0 };
    return true;
  }

  #isTerminating({ ref }: Pod): boolean {
    return this.#stage.server.get(ref)?.metadata.deletionTimestamp !== undefined;
  }

  #runContainer(): boolean {
    const pod = this.#pod;
    if (this.orphans.some(({ process }) => process.ended)) this.orphans = this.orphans.filter((d) => !d.process.ended);
    else if (!pod || !this.powered) return false;
    else if (this.daemon?.process.ended) this.daemon = undefined;
    else if (this.#isTerminating(pod)) {
      if (this.daemon?.leaving) return false;
      if (this.daemon) this.daemon.terminate();
      else this.forceDeletePod(false);
    } else if (this.daemon) return false;
    else {
      pod.starts++;
      this.daemon = new Daemon(pod.self, this.#stage);
    }
    return true;
  }

  #reportStatus(): boolean {
    const pod = this.#pod;
    if (!pod || pod.starts === 0) return false;
    const ready = Boolean(this.daemon?.imexReady && !this.daemon.leaving);
    const truth = `${pod.starts} ${ready} ${this.daemon !== undefined} ${this.powered}`;
    if (truth === pod.reported) return false;
    pod.reported = truth;
    if (ready !== pod.ready) pod.flips++;
    pod.ready = ready;
    const conditions = [{ type: 'Ready', status: ready ? 'True' : 'False', lastTransitionTime: String(pod.flips) }];
    const state = this.daemon ? {} : { terminated: { exitCode: 137 } };
    const containerStatuses = [{ name: DAEMON_CONTAINER, ready, restartCount: pod.starts - 1, state }];
    const status = { conditions, ...(this.powered && { podIP: pod.self.podIP, containerStatuses }) };
    this.#stage.server.edit(pod.ref, { status });
    return true;
  }
}

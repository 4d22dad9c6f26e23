import { DAEMON_CONTAINER, DOMAIN_LABEL } from '@compute-domains/api/names';
import type { Identity } from '@compute-domains/daemon/membership/identity';
import { NODES, type ObjectRef, PODS } from '@compute-domains/kube/client/resource';
import { Daemon } from './daemon.ts';
import type { Environment } from './environment.ts';
import { DAEMON_SET, DOMAIN_UID, DRIVER_NAMESPACE, MAX_NODES } from './fixtures.ts';
import { fitsNode } from './placement.ts';

interface Pod {
  readonly self: Identity;
  readonly ref: ObjectRef;
  starts: number;
  /** What the kubelet last told the API server. */
  reported: string;
  ready: boolean;
  flips: number;
}

/** The parts of a node that can fall behind, each on its own. */
export type Duty = 'scheduling' | 'runtime' | 'status';

/** Stands for the grace period: it keeps a deleted pod in the store until its kubelet lets go. */
const KUBELET_FINALIZER = 'kubelet';
const LONGEST_REACTION_MS = 120;

/** A node, with its kubelet and its share of the DaemonSet controller. A second machine with its name gives it a second pod. */
export class Machine {
  readonly name: string;
  readonly ref: ObjectRef;
  /** For its next pod. */
  cliqueID: string;
  reusesAddress = false;
  powered = true;
  /** It wants no pod any more, whatever the node's label says. */
  isRetired = false;
  daemon: Daemon | undefined;
  /** Daemons that still run although their pods were force-deleted. */
  orphans: Daemon[] = [];
  readonly #environment: Environment;
  readonly #number: number;
  readonly #stalledUntil: Record<Duty, number> = { scheduling: 0, runtime: 0, status: 0 };
  #isAwake = false;
  #pod: Pod | undefined;
  #pods = 0;
  #addresses = 0;

  constructor(number: number, name: string, cliqueID: string, environment: Environment) {
    this.name = name;
    this.ref = { resource: NODES, name };
    this.cliqueID = cliqueID;
    this.#number = number;
    this.#environment = environment;
    this.wake();
  }

  get daemons(): Daemon[] {
    return (this.daemon ? [this.daemon, ...this.orphans] : this.orphans).filter(({ hasExited }) => !hasExited);
  }

  get podIdentity(): Identity | undefined {
    return this.#pod?.self;
  }

  /** Has it look for work after a moment. */
  readonly wake = (): void => {
    if (this.#isAwake) return;
    const { time, random } = this.#environment;
    this.#isAwake = true;
    time.after(random() * LONGEST_REACTION_MS, () => {
      this.#isAwake = false;
      const may = (duty: Duty): boolean => time.now >= this.#stalledUntil[duty];
      const hasWorked =
        (may('status') && this.#reportStatus()) ||
        (may('scheduling') && this.#placePod()) ||
        (may('runtime') && this.#runContainer());
      if (hasWorked) this.wake();
    });
  };

  stall(duty: Duty, ms: number): void {
    const { time } = this.#environment;
    this.#stalledUntil[duty] = Math.max(this.#stalledUntil[duty], time.now + ms);
    time.after(ms, this.wake);
  }

  /** After a restore, the server has forgotten what the kubelet told it. */
  reportAgain(): void {
    if (this.#pod) this.#pod.reported = '';
    this.wake();
  }

  killDaemon(): void {
    this.daemon?.kill();
    this.daemon = undefined;
    this.wake();
  }

  deletePod(): void {
    if (this.#pod) this.#environment.server.remove(this.#pod.ref);
  }

  forceDeletePod(daemonSurvives: boolean): void {
    if (!this.#pod) return;
    if (daemonSurvives && this.daemon) this.orphans.push(this.daemon);
    else this.killDaemon();
    this.daemon = undefined;
    this.deletePod();
    this.#environment.server.edit(this.#pod.ref, { metadata: { finalizers: null } });
    this.#pod = undefined;
  }

  /** Only the pod's Ready condition follows: the kubelet is not there to say more. */
  losePower(): void {
    for (const daemon of this.daemons) daemon.kill();
    this.powered = false;
    this.daemon = undefined;
    this.wake();
  }

  /** The plugin's label must decide alone, since a controller that could remove a hint may be down. */
  #fitsDaemonSet(): boolean {
    const { server } = this.#environment;
    const podSpec = server.get(DAEMON_SET)?.spec?.template?.spec;
    if (!podSpec) return false;
    const labels = server.get(this.ref)?.metadata.labels;
    const fits = fitsNode(podSpec, labels);
    const label = labels?.[DOMAIN_LABEL];
    if (label !== undefined && fits !== (label === DOMAIN_UID)) {
      this.#environment.fail(
        `the DaemonSet ${fits ? 'runs on' : 'avoids'} ${this.name}, which is labelled for ${label}`,
      );
    }
    return fits;
  }

  #placePod(): boolean {
    const { server } = this.#environment;
    const isWanted = this.#fitsDaemonSet() && !this.isRetired;
    if (this.#pod) {
      if (isWanted || this.#isTerminating(this.#pod)) return false;
      this.deletePod();
      return true;
    }
    if (!isWanted || server.get(DAEMON_SET)?.metadata.deletionTimestamp) return false;
    const name = `${this.name}-pod-${this.#number}-${++this.#pods}`;
    if (!this.reusesAddress || this.daemons.length > 0) this.#addresses++;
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
    return this.#environment.server.get(ref)?.metadata.deletionTimestamp !== undefined;
  }

  #runContainer(): boolean {
    const { daemon } = this;
    const pod = this.#pod;
    if (!pod || !this.powered) return false;
    if (daemon?.hasExited) this.daemon = undefined;
    else if (this.#isTerminating(pod)) {
      if (!daemon) this.forceDeletePod(false);
      else {
        daemon.terminate();
        return false;
      }
    } else if (daemon) return false;
    else {
      pod.starts++;
      this.daemon = new Daemon(pod.self, this.#environment, this.wake);
    }
    return true;
  }

  #reportStatus(): boolean {
    const pod = this.#pod;
    if (!pod || pod.starts === 0) return false;
    const isRunning = this.daemon?.hasExited === false;
    const ready = isRunning && this.daemon?.node.whyNotReady() === undefined;
    const truth = `${pod.starts} ${ready} ${isRunning} ${this.powered}`;
    if (truth === pod.reported) return false;
    pod.reported = truth;
    if (ready !== pod.ready) pod.flips++;
    pod.ready = ready;
    const conditions = [{ type: 'Ready', status: ready ? 'True' : 'False', lastTransitionTime: String(pod.flips) }];
    const state = isRunning ? {} : { terminated: { exitCode: 137 } };
    const containerStatuses = [{ name: DAEMON_CONTAINER, ready, restartCount: pod.starts - 1, state }];
    const status = { conditions, ...(this.powered && { podIP: pod.self.podIP, containerStatuses }) };
    this.#environment.server.edit(pod.ref, { status });
    return true;
  }
}

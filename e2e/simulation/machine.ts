import { RACK_LABEL } from '@compute-domains/api/names';
import { NODES, type ObjectRef } from '@compute-domains/kube/client/resource';
import { Daemon } from './daemon.ts';
import { DaemonPod } from './daemon-pod.ts';
import { type Site, syncNode } from './daemon-set-controller.ts';
import type { Environment } from './environment.ts';
import { GPU_LABEL } from './fixtures.ts';
import type { Stored } from './model-store.ts';
import type { NodeDirectory } from './workspace.ts';

/** The parts of a node that can fall behind, each on its own. */
export type Duty = 'scheduling' | 'runtime' | 'status';

const LONGEST_REACTION_MS = 120;
/** On every other node a pod turns NotReady only at its second failed probe, so it stays Ready from one domain to the next. */
const PROBE_PERIOD_MS = 2000;

/**
 * A node, with its kubelet, its one daemon device and its share of the scheduler and the DaemonSet controller. A second machine
 * with its name gives it a second pod.
 */
export class Machine implements Site {
  readonly name: string;
  readonly ref: ObjectRef;
  /** For its next pod. */
  cliqueID: string;
  reusesAddress = false;
  powered = true;
  /** It wants no pod any more, whatever the node's labels say. */
  isRetired = false;
  /** The pod that has the device. */
  pod: DaemonPod | undefined;
  daemon: Daemon | undefined;
  /** Daemons that still run although their pods were force-deleted. */
  orphans: Daemon[] = [];
  readonly #environment: Environment;
  readonly #number: number;
  readonly #stalledUntil: Record<Duty, number> = { scheduling: 0, runtime: 0, status: 0 };
  readonly #directory: NodeDirectory = {};
  #isAwake = false;
  #mayHavePodsToPlace = true;
  #pending: DaemonPod[] = [];
  #lastPod: DaemonPod | undefined;
  #pods = 0;
  #addresses = 0;

  constructor(number: number, name: string, cliqueID: string, environment: Environment) {
    this.name = name;
    this.ref = { resource: NODES, name };
    this.cliqueID = cliqueID;
    this.#number = number;
    this.#environment = environment;
    this.#wake();
  }

  get daemons(): Daemon[] {
    return (this.daemon ? [this.daemon, ...this.orphans] : this.orphans).filter(({ hasExited }) => !hasExited);
  }

  get pods(): readonly DaemonPod[] {
    return this.pod ? [this.pod, ...this.#pending] : this.#pending;
  }

  get labels(): Readonly<Record<string, string>> {
    return this.#environment.server.get(this.ref)?.metadata.labels ?? {};
  }

  get isCordoned(): boolean {
    return this.#environment.server.get(this.ref)?.spec?.unschedulable === true;
  }

  /** Call it when its Node, one of its pods, a DaemonSet or a claim template has changed. */
  notice(): void {
    this.#mayHavePodsToPlace = true;
    this.#wake();
  }

  stall(duty: Duty, ms: number): void {
    const { time } = this.#environment;
    this.#stalledUntil[duty] = Math.max(this.#stalledUntil[duty], time.now + ms);
    time.after(ms, this.#wake);
  }

  setDiscoveryLabels(arePresent: boolean): void {
    const labels = { [GPU_LABEL]: arePresent ? 'true' : null, [RACK_LABEL]: arePresent ? this.cliqueID : null };
    this.#environment.server.edit(this.ref, { metadata: { labels } });
  }

  setCordon(unschedulable: boolean): void {
    this.#environment.server.edit(this.ref, { spec: { unschedulable } });
  }

  createPod(daemonSet: Stored): void {
    const name = `${this.name}-pod-${this.#number}-${++this.#pods}`;
    this.#pending.push(new DaemonPod(name, this.name, daemonSet, this.#directory, this.#environment));
    this.#bindPod();
  }

  killDaemon(): void {
    this.daemon?.kill();
    this.daemon = undefined;
    this.#wake();
  }

  deletePod(): void {
    if (!this.pod) return;
    this.pod.isDoomed = true;
    this.#environment.server.remove(this.pod.ref);
  }

  forceDeletePod(daemonSurvives: boolean): void {
    if (!this.pod) return;
    if (daemonSurvives && this.daemon) this.orphans.push(this.daemon);
    else this.killDaemon();
    this.daemon = undefined;
    this.deletePod();
    this.#freeDevice(this.pod);
  }

  /** Only the pod's Ready condition follows: the kubelet is not there to say more. */
  losePower(): void {
    for (const daemon of this.daemons) daemon.kill();
    this.powered = false;
    this.daemon = undefined;
    this.#wake();
  }

  /** Has it look for work after a moment. */
  readonly #wake = (): void => {
    if (this.#isAwake) return;
    const { time, random } = this.#environment;
    this.#isAwake = true;
    time.after(random() * LONGEST_REACTION_MS, () => {
      this.#isAwake = false;
      const may = (duty: Duty): boolean => time.now >= this.#stalledUntil[duty];
      const patienceMs = (this.#number % 2) * PROBE_PERIOD_MS;
      const hasWorked =
        (may('status') && this.pod?.reportStatus(this.daemon, this.powered, patienceMs, this.#wake)) ||
        (may('scheduling') && this.#placePods()) ||
        (may('runtime') && this.#runContainer());
      if (hasWorked) this.#wake();
    });
  };

  #placePods(): boolean {
    if (!this.#mayHavePodsToPlace) return false;
    this.#pending = this.#pending.filter(({ stored }) => stored);
    this.#mayHavePodsToPlace = syncNode(this.#environment, this) || this.#bindPod();
    return this.#mayHavePodsToPlace;
  }

  #bindPod(): boolean {
    const pod = this.#pending.filter((each) => each.isSchedulable())[0];
    if (!pod || this.pod || this.isRetired) return false;
    if (!this.reusesAddress || this.daemons.length > 0) this.#addresses++;
    this.#pending = this.#pending.filter((other) => other !== pod);
    this.pod = pod;
    // A fault has freed the device just after the pod's DaemonSet was retired, and before the garbage collector has come.
    pod.isDoomed ||= this.#lastPod?.isDoomed === true && pod.hasLostDaemonSet;
    this.#lastPod = pod;
    pod.bind(`10.0.${this.#number}.${this.#addresses}`, this.cliqueID);
    return true;
  }

  #freeDevice({ ref }: DaemonPod): void {
    this.pod = undefined;
    this.#environment.server.edit(ref, { metadata: { finalizers: null } });
  }

  #runContainer(): boolean {
    const { daemon, pod } = this;
    if (!pod || !this.powered) return false;
    if (daemon?.hasExited) this.daemon = undefined;
    else if (daemon) {
      if (pod.isEnding) daemon.terminate();
      return false;
    } else if (pod.isEnding) this.#freeDevice(pod);
    // The kubelet plugin prepares a claim only while the domain that it names exists.
    else if (pod.starts === 0 && !this.#environment.server.hasUID(pod.claimedFor ?? '')) return false;
    else {
      pod.starts++;
      this.daemon = new Daemon(pod, this.#environment, this.#wake);
    }
    return true;
  }
}

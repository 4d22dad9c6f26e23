import { once } from 'node:events';
import { type ObjectRef, PODS, refTo } from '@compute-domains/kube/client/resource';
import { timestamp } from '@compute-domains/service/clock';
import { sinceBoot } from '../processes/proc.ts';
import { type Pod, PodClaims } from './pod-claims.ts';
import { PodReporter } from './pod-reporter.ts';
import type { SimNode } from './sim-node.ts';
import type { NodeSurroundings } from './sim-plugin.ts';

export interface WorkloadTimes {
  /** When its kubelet saw it. */
  readonly boundAt: number;
  /** When the plugin labelled the node for it. It is known from the pod's release. */
  labelledAt?: number;
  runningAt?: number;
  /** When it ended by itself, or its kubelet heard of its deletion. */
  endedAt?: number;
}

const EXIT_BY_SIGTERM = 143;

/** What a kubelet does for a pod that is not a daemon. No process runs: its containers last until `exit` or its deletion. */
export class WorkloadPod {
  readonly ref: ObjectRef;
  readonly uid: string;
  readonly node: SimNode;
  readonly times: WorkloadTimes = { boundAt: sinceBoot() };
  /** Its claims are unprepared, and its last status is stored. */
  readonly done: Promise<void>;
  readonly #pod: Pod;
  readonly #ip: string;
  readonly #claims: PodClaims;
  readonly #reporter: PodReporter;
  readonly #life = new AbortController();
  readonly #ending = new AbortController();
  readonly #admittedAt = timestamp(new Date());
  #changedAt = this.#admittedAt;
  #restarts = 0;
  #exitCode = EXIT_BY_SIGTERM;
  #phase: 'Pending' | 'Running' | 'Succeeded' | 'Failed' = 'Pending';
  #removal: Promise<void> | undefined;

  constructor(pod: Pod, node: SimNode, cluster: NodeSurroundings, ip: string) {
    this.ref = refTo(PODS, pod);
    this.uid = pod.metadata.uid;
    this.node = node;
    this.#pod = pod;
    this.#ip = ip;
    this.#claims = new PodClaims(pod, node, cluster);
    const reported = { ref: this.ref, uid: this.uid, status: () => this.#status() };
    this.#reporter = new PodReporter(reported, node, cluster.api, this.#life.signal);
    this.done = this.#live();
  }

  get isRunning(): boolean {
    return this.#phase === 'Running' && !this.#ending.signal.aborted;
  }

  get failedPrepares(): number {
    return this.#claims.failures;
  }

  get domainUID(): string | undefined {
    return this.#claims.domainUID;
  }

  /** Its containers exit, and restart if the pod's policy says so. */
  exit(code = 0): void {
    if (!this.isRunning) throw new Error(`${this.ref.name} is not running`);
    const policy = this.#pod.spec?.restartPolicy;
    if (policy === 'Always' || (policy === 'OnFailure' && code !== 0)) {
      this.#restarts++;
      this.reportAgain();
    } else {
      this.#exitCode = code;
      this.#stop();
    }
  }

  update(pod: Pod): void {
    this.#claims.update(pod);
  }

  reportAgain(): void {
    void this.#reporter.report();
  }

  /** The pod is terminating, or gone. */
  end(fate: 'terminate' | 'vanish'): void {
    this.#stop();
    if (fate === 'terminate') this.#removal ??= this.done.then(() => this.#reporter.remove());
  }

  /** The simulation is over. */
  async destroy(): Promise<void> {
    this.#life.abort();
    this.#stop();
    await this.done;
  }

  #stop(): void {
    this.times.endedAt ??= sinceBoot();
    this.#ending.abort();
  }

  async #live(): Promise<void> {
    const { signal } = this.#ending;
    this.reportAgain();
    await this.#claims.prepare(signal);
    if (!signal.aborted) {
      const { labelledAt = -Infinity } = this.node.plugin;
      if (labelledAt >= this.times.boundAt) this.times.labelledAt = labelledAt;
      this.times.runningAt = sinceBoot();
      void this.#enter('Running');
      await once(signal, 'abort');
    }
    await this.node.untilKubeletIsUp(this.#life.signal);
    // A final phase frees the pod's claims for others, so a kubelet unprepares them first.
    await this.#claims.unprepare(this.#life.signal);
    await this.#enter(this.#exitCode === 0 ? 'Succeeded' : 'Failed');
  }

  #enter(phase: 'Running' | 'Succeeded' | 'Failed'): Promise<unknown> {
    this.#phase = phase;
    this.#changedAt = timestamp(new Date());
    return this.#reporter.report();
  }

  #status(): object {
    const [phase, at, exitCode] = [this.#phase, this.#changedAt, this.#exitCode];
    const ready = phase === 'Running';
    const terminated = { exitCode, reason: exitCode === 0 ? 'Completed' : 'Error', finishedAt: at };
    const state = {
      Pending: { waiting: { reason: 'ContainerCreating' } },
      Running: { running: { startedAt: at } },
      Succeeded: { terminated },
      Failed: { terminated },
    }[phase];
    return {
      phase,
      startTime: this.#admittedAt,
      ...(ready && { podIP: this.#ip, podIPs: [{ ip: this.#ip }] }),
      conditions: [
        ...['PodScheduled', 'Initialized'].map((type) => ({
          type,
          status: 'True',
          lastTransitionTime: this.#admittedAt,
        })),
        ...['PodReadyToStartContainers', 'ContainersReady', 'Ready'].map((type) => ({
          type,
          status: ready ? 'True' : 'False',
          lastTransitionTime: at,
        })),
      ],
      containerStatuses: this.#pod.spec?.containers.map(({ name, image }) => ({
        name,
        image,
        imageID: '',
        ready,
        started: ready,
        restartCount: this.#restarts,
        state,
      })),
    };
  }
}

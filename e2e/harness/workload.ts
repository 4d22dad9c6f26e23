import type { ObjectRef } from '@compute-domains/kube/client/resource';
import { PODS, refTo } from '@compute-domains/kube/client/resource';
import { inParallel } from './control-plane/api.ts';
import type { Pod } from './nodes/pod-claims.ts';
import type { SimNode } from './nodes/sim-node.ts';
import type { Simulator } from './nodes/simulator.ts';
import type { WorkloadPod } from './nodes/workload-pod.ts';
import { until } from './wait.ts';

export interface WorkloadSelection {
  readonly namespace?: string;
  /** `key=value` pairs, separated by commas. */
  readonly labelSelector: string;
  /** How many pods it has when it is complete. */
  readonly count: number;
  /** The Job or other object that makes the pods. `delete` takes it too. */
  readonly owner?: ObjectRef;
  readonly name?: string;
}

function hasEnded({ metadata, status }: Pod): boolean {
  return metadata.deletionTimestamp !== undefined || status?.phase === 'Succeeded' || status?.phase === 'Failed';
}

function scheduling({ status }: Pod): { reason?: string; message?: string } {
  return status?.conditions?.find(({ type }) => type === 'PodScheduled') ?? {};
}

/** The pods of one job in a scenario, as the kubelets last saw them. */
export class Workload {
  readonly name: string;
  readonly namespace: string;
  readonly #selection: WorkloadSelection;
  readonly #simulator: Simulator;

  constructor(selection: WorkloadSelection, simulator: Simulator) {
    this.name = selection.name ?? selection.owner?.name ?? selection.labelSelector;
    this.namespace = selection.namespace ?? 'default';
    this.#selection = selection;
    this.#simulator = simulator;
  }

  /** Those that have neither ended nor begun to terminate, by name. */
  get pods(): Pod[] {
    return this.#allPods.filter((pod) => !hasEnded(pod));
  }

  get podNames(): string[] {
    return this.pods.map(({ metadata }) => metadata.name);
  }

  /** Those of `pods` that a kubelet has. */
  get admitted(): WorkloadPod[] {
    return this.pods.flatMap(({ metadata, spec }) =>
      (this.#simulator.nodes.get(spec?.nodeName ?? '')?.workloads ?? []).filter(({ uid }) => uid === metadata.uid),
    );
  }

  get nodes(): SimNode[] {
    return this.admitted.map(({ node }) => node);
  }

  untilScheduled(): Promise<void> {
    return this.#untilCount('scheduled', () => this.admitted);
  }

  untilRunning(timeoutMs?: number): Promise<void> {
    const running = (): Pod[] => this.pods.filter(({ status }) => status?.phase === 'Running');
    return this.#untilCount('running', running, undefined, timeoutMs);
  }

  untilUnschedulable(count?: number): Promise<void> {
    const refused = (): Pod[] => this.pods.filter((pod) => scheduling(pod).reason === 'Unschedulable');
    return this.#untilCount('unschedulable', refused, count);
  }

  /** Until the kubelet's event exists for so many pods, by default for all. */
  untilPrepareFailed(count?: number): Promise<void> {
    const refused = (): WorkloadPod[] => this.admitted.filter(({ failedPrepares }) => failedPrepares > 0);
    return this.#untilCount('refused by the plugin', refused, count);
  }

  /** Ends the containers of the running pods, and waits until the kubelets have reported that. */
  async finish(exitCode = 0): Promise<void> {
    const running = this.admitted.filter(({ isRunning }) => isRunning);
    if (running.length === 0) throw new Error(`no pod of ${this.name} is running`);
    for (const pod of running) pod.exit(exitCode);
    const ending = new Set(running.filter(({ isRunning }) => !isRunning).map(({ uid }) => uid));
    await until(`${this.name} to end`, () => !this.pods.some(({ metadata }) => ending.has(metadata.uid)));
  }

  /** Waits until the pods are gone and their claims unprepared. With `force` it waits for no kubelet. */
  async delete({ force = false }: { force?: boolean } = {}): Promise<void> {
    const { api } = this.#simulator;
    const { owner, labelSelector } = this.#selection;
    if (owner) await api.delete(owner, { propagationPolicy: 'Background' });
    const pods = (await api.list({ resource: PODS, namespace: this.namespace, labelSelector })) as Pod[];
    await inParallel(pods, (pod) => api.delete(refTo(PODS, pod), force ? { gracePeriodSeconds: 0 } : {}));
    const deleted = new Set(pods.map(({ metadata }) => metadata.uid));
    const isLeft = ({ metadata }: Pod): boolean => owner !== undefined || deleted.has(metadata.uid);
    await until(`the pods of ${this.name} to go`, () => !this.#allPods.some(isLeft));
  }

  get #allPods(): Pod[] {
    const pairs = this.#selection.labelSelector.split(',').map((pair) => pair.split('='));
    return this.#simulator
      .podsIn(this.namespace)
      .filter(({ metadata }) => pairs.every(([key = '', value]) => metadata.labels?.[key] === value))
      .sort((a, b) => a.metadata.name.localeCompare(b.metadata.name, 'en', { numeric: true }));
  }

  async #untilCount(
    state: string,
    matching: () => unknown[],
    count = this.#selection.count,
    timeoutMs?: number,
  ): Promise<void> {
    const describe = (pod: Pod): string =>
      `${pod.metadata.name} is ${pod.status?.phase} (${pod.spec?.nodeName ?? scheduling(pod).message ?? 'not placed'})`;
    const check = (): boolean => {
      if (matching().length < count) throw new Error(this.pods.map(describe).join(', ') || 'it has no pods');
      return true;
    };
    await until(`${count} pods of ${this.name} to be ${state}`, check, { timeoutMs });
  }
}

import { mkdtempSync } from 'node:fs';
import path from 'node:path';
import { type ComputeDomain, parseDomain } from '@compute-domains/api/domain';
import { DAEMON_CONTAINER, DOMAIN_LABEL, DOMAINS, RESIDENT_LABEL } from '@compute-domains/api/names';
import { NODES, PODS } from '@compute-domains/kube/client/resource';
import { Informer } from '@compute-domains/kube/informer/informer';
import { systemClock } from '@compute-domains/service/clock';
import { silentLogger } from '@compute-domains/service/log';
import type { Api } from '../control-plane/api.ts';
import type { ControlPlane } from '../control-plane/control-plane.ts';
import type { Dra } from '../control-plane/dra.ts';
import type { Link } from '../network/link.ts';
import { nodeManifest } from './node-manifest.ts';
import type { Pod } from './pod-claims.ts';
import { SimNode } from './sim-node.ts';
import { type NodeSurroundings, REAL_TIMING, type Timing } from './sim-plugin.ts';
import { type DaemonRun, type PodSurroundings, SimPod } from './sim-pod.ts';
import { WorkloadPod } from './workload-pod.ts';

function isDaemonPod({ metadata, spec }: Pod): boolean {
  const { labels = {} } = metadata;
  return (DOMAIN_LABEL in labels || RESIDENT_LABEL in labels) && spec?.containers[0]?.name === DAEMON_CONTAINER;
}

/** The kubelets and plugins of the simulated nodes. They run every pod that is bound to one of them. */
export class Simulator implements NodeSurroundings {
  readonly api: Api;
  readonly dra: Dra;
  readonly nodes = new Map<string, SimNode>();
  readonly runs: DaemonRun[] = [];
  /** Every workload pod that a kubelet has seen, ended or not. */
  readonly workloads: WorkloadPod[] = [];
  /** A change takes effect at the next call of a plugin, or the next wait of a kubelet. */
  readonly timing: Timing = { ...REAL_TIMING };
  /** The plugins then neither label nor wait, and publish no daemon device. */
  hostManaged = false;
  readonly #plane: ControlPlane;
  readonly #options: Pick<PodSurroundings, 'readiness' | 'onLine'>;
  readonly #dir: string;
  readonly #admitted = new Map<string, SimPod | WorkloadPod>();
  readonly #pods: Informer<Pod>;
  readonly #domains: Informer<ComputeDomain>;
  #watch = new AbortController();

  constructor(plane: ControlPlane, dra: Dra, options: Pick<PodSurroundings, 'readiness' | 'onLine'>) {
    this.api = plane.api;
    this.dra = dra;
    this.#plane = plane;
    this.#options = options;
    this.#dir = mkdtempSync(path.join(plane.dir, 'nodes-'));
    const common = { client: plane.api.client, clock: systemClock, random: Math.random, log: silentLogger };
    this.#pods = new Informer<Pod>({
      ...common,
      selection: { resource: PODS },
      parse: (raw) => raw as Pod,
      indexBy: ({ metadata }) => metadata.namespace,
      onChange: (_, before, after) => {
        if (before && before.metadata.uid !== after?.metadata.uid)
          this.#admitted.get(before.metadata.uid)?.end('vanish');
        if (after) this.#onPod(after);
      },
    });
    this.#domains = new Informer<ComputeDomain>({
      ...common,
      selection: { resource: DOMAINS },
      parse: parseDomain,
      indexBy: ({ metadata }) => metadata.uid,
      onChange: () => {},
    });
    this.resync();
  }

  domain(uid: string): ComputeDomain | undefined {
    return this.#domains.byIndex(uid)[0];
  }

  /** Bound or not. */
  podsIn(namespace: string): Pod[] {
    return this.#pods.byIndex(namespace);
  }

  /** After an outage: lists again at once, and reports each pod's status. A pod that had ended is not run again. */
  resync(): void {
    this.#watch.abort();
    this.#watch = new AbortController();
    for (const informer of [this.#pods, this.#domains]) void informer.run(this.#watch.signal);
    for (const pod of this.#admitted.values()) pod.reportAgain();
  }

  async addNode(name: string, cliqueID: string, route: Link | string): Promise<SimNode> {
    const node = new SimNode(name, cliqueID, path.join(this.#dir, name), route, this);
    this.nodes.set(name, node);
    await Promise.all([this.api.create({ resource: NODES }, nodeManifest(name, cliqueID)), node.plugin.publish()]);
    return node;
  }

  async stop(): Promise<void> {
    this.#watch.abort();
    await Promise.all([...this.#admitted.values()].map((pod) => pod.destroy()));
    for (const node of this.nodes.values()) if (node.hasLink) node.link.close();
  }

  #onPod(pod: Pod): void {
    const node = this.nodes.get(pod.spec?.nodeName ?? '');
    if (!node || this.#watch.signal.aborted) return;
    const { uid, deletionTimestamp } = pod.metadata;
    const admitted =
      this.#admitted.get(uid) ?? (isDaemonPod(pod) ? this.#runDaemon(pod, node) : this.#runWorkload(pod, node));
    this.#admitted.set(uid, admitted);
    admitted.update(pod);
    if (deletionTimestamp) admitted.end('terminate');
  }

  #runDaemon(raw: Pod, node: SimNode): SimPod {
    const onRun = (run: DaemonRun): void => void this.runs.push(run);
    return listUntilDone(
      node.pods,
      new SimPod(raw, { ...this.#options, plane: this.#plane, cluster: this, node, onRun }),
    );
  }

  #runWorkload(raw: Pod, node: SimNode): WorkloadPod {
    const pod = new WorkloadPod(raw, node, this, this.#plane.subnet.nextPodIP());
    this.workloads.push(pod);
    return listUntilDone(node.workloads, pod);
  }
}

function listUntilDone<T extends { readonly done: Promise<void> }>(list: T[], pod: T): T {
  list.push(pod);
  void pod.done.then(() => list.splice(list.indexOf(pod), 1));
  return pod;
}

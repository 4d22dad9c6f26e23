import { mkdtempSync } from 'node:fs';
import path from 'node:path';
import { DOMAIN_LABEL } from '@compute-domains/api/names';
import { type DaemonPod, parseDaemonPod } from '@compute-domains/api/pod';
import { hasCode } from '@compute-domains/kube/client/api-error';
import { NODES, PODS, refTo } from '@compute-domains/kube/client/resource';
import { Informer } from '@compute-domains/kube/informer/informer';
import { retryUntilAborted } from '@compute-domains/kube/runtime/retry';
import { systemClock } from '@compute-domains/service/clock';
import { silentLogger } from '@compute-domains/service/log';
import type { V1Pod } from '@kubernetes/client-node';
import type { ControlPlane } from '../control-plane/control-plane.ts';
import type { Link } from '../network/link.ts';
import { SimNode } from './sim-node.ts';
import { type DaemonRun, type PodSurroundings, SimPod } from './sim-pod.ts';

type WatchedPod = DaemonPod & { readonly raw: V1Pod };

/** The scheduler and the kubelets of the simulated nodes. The real DaemonSet controller creates the pods. */
export class Simulator {
  readonly nodes = new Map<string, SimNode>();
  readonly runs: DaemonRun[] = [];
  readonly #plane: ControlPlane;
  readonly #options: Pick<PodSurroundings, 'readiness' | 'onLine'>;
  readonly #dir: string;
  readonly #life = new AbortController();
  readonly #binding = new Set<string>();
  readonly #pods = new Map<string, SimPod>();
  readonly #cache: Informer<WatchedPod>;
  #watch = new AbortController();

  constructor(plane: ControlPlane, options: Pick<PodSurroundings, 'readiness' | 'onLine'>) {
    this.#plane = plane;
    this.#options = options;
    this.#dir = mkdtempSync(path.join(plane.dir, 'nodes-'));
    this.#cache = new Informer<WatchedPod>({
      client: plane.api.client,
      clock: systemClock,
      random: Math.random,
      log: silentLogger,
      selection: { resource: PODS, labelSelector: DOMAIN_LABEL },
      parse: (raw) => ({ ...parseDaemonPod(raw), raw: raw as V1Pod }),
      indexBy: (pod) => (this.nodes.has(pod.nodeName) ? pod.metadata.uid : undefined),
      onChange: (uid, _before, after) => (after ? this.#onPod(after) : this.#pods.get(uid)?.end('vanish')),
    });
    void this.#cache.run(this.#watch.signal);
  }

  /** After etcd is restored: lists the pods again and reports their status. A pod that had ended is not run again. */
  resync(): void {
    this.#watch.abort();
    this.#watch = new AbortController();
    void this.#cache.run(this.#watch.signal);
    for (const pod of this.#pods.values()) pod.reportAgain();
  }

  async addNode(name: string, cliqueID: string, route: Link | string): Promise<SimNode> {
    const node = new SimNode(name, cliqueID, path.join(this.#dir, name), route);
    this.nodes.set(name, node);
    await this.#plane.api.create({ resource: NODES }, { metadata: { name } });
    return node;
  }

  async stop(): Promise<void> {
    this.#life.abort();
    this.#watch.abort();
    await Promise.all([...this.#pods.values()].map((pod) => pod.destroy()));
    for (const node of this.nodes.values()) if (node.hasLink) node.link.close();
  }

  #onPod(pod: WatchedPod): void {
    const { uid } = pod.metadata;
    const node = this.nodes.get(pod.nodeName);
    if (!node) return;
    if (!pod.raw.spec?.nodeName) {
      if (!this.#binding.has(uid)) void this.#bind(pod);
      return;
    }
    const running = this.#pods.get(uid) ?? this.#admit(pod, node);
    if (pod.terminating) running.end('terminate');
  }

  #admit({ metadata, raw }: WatchedPod, node: SimNode): SimPod {
    const pod = new SimPod(raw, { ...this.#options, plane: this.#plane, node, onRun: (run) => this.runs.push(run) });
    this.#pods.set(metadata.uid, pod);
    node.pods.push(pod);
    void pod.done.then(() => node.pods.splice(node.pods.indexOf(pod), 1));
    return pod;
  }

  /** A node has one daemon device, so as under DRA a pod waits until the node's previous one is gone. */
  async #bind(pod: WatchedPod): Promise<void> {
    const { signal } = this.#life;
    this.#binding.add(pod.metadata.uid);
    await Promise.all(this.nodes.get(pod.nodeName)?.pods.map(({ done }) => done) ?? []);
    const binding = { metadata: { name: pod.metadata.name }, target: { kind: 'Node', name: pod.nodeName } };
    await retryUntilAborted({ clock: systemClock, random: Math.random, log: silentLogger, signal, task: 'bind' }, () =>
      this.#plane.api
        .create(refTo(PODS, pod, 'binding'), binding)
        .catch((error) => hasCode(error, 404, 409) || Promise.reject(error)),
    );
  }
}

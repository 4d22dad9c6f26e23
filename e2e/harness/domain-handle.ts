import type { Clique, Entry } from '@compute-domains/api/clique';
import { type ComputeDomain, type Condition, findCondition, type StatusNode } from '@compute-domains/api/domain';
import { CLIQUES, cliqueName, DOMAIN_LABEL, DOMAINS } from '@compute-domains/api/names';
import { NODES, type ObjectRef, refTo } from '@compute-domains/kube/client/resource';
import { type Api, inParallel } from './control-plane/api.ts';
import { DRIVER_NAMESPACE } from './control-plane/cluster.ts';
import type { Recorder } from './history/recorder.ts';
import type { SimNode } from './nodes/sim-node.ts';
import { until } from './wait.ts';

/** One ComputeDomain of a scenario, as the recorder last saw it. */
export class DomainHandle {
  readonly uid: string;
  readonly ref: ObjectRef;
  readonly #api: Api;
  readonly #recorder: Recorder;

  constructor(domain: ComputeDomain, api: Api, recorder: Recorder) {
    this.uid = domain.metadata.uid;
    this.ref = refTo(DOMAINS, domain);
    this.#api = api;
    this.#recorder = recorder;
  }

  get object(): ComputeDomain | undefined {
    const domain = this.#recorder.domains.cache.get(this.ref);
    return domain?.metadata.uid === this.uid ? domain : undefined;
  }

  get rows(): StatusNode[] {
    return this.object?.status?.nodes ?? [];
  }

  /** By name. */
  get cliques(): Clique[] {
    return this.#recorder.cliques.current
      .filter(({ metadata }) => metadata.labels?.[DOMAIN_LABEL] === this.uid)
      .sort((a, b) => a.metadata.name.localeCompare(b.metadata.name));
  }

  condition(type = 'Ready'): Condition | undefined {
    return findCondition(this.object?.status, type);
  }

  row(node: Pick<SimNode, 'name'>): StatusNode | undefined {
    return this.rows.find(({ name }) => name === node.name);
  }

  entry(node: Pick<SimNode, 'name'>): Entry | undefined {
    return this.cliques.flatMap(({ daemons }) => daemons).find(({ nodeName }) => nodeName === node.name);
  }

  cliqueRef(cliqueID: string): ObjectRef {
    return { resource: CLIQUES, namespace: DRIVER_NAMESPACE, name: cliqueName(this.uid, cliqueID) };
  }

  /** Labels the nodes, as NVIDIA's plugin does when a workload pod lands on one. */
  add(nodes: readonly Pick<SimNode, 'name'>[]): Promise<void> {
    return this.#label(nodes, this.uid);
  }

  remove(nodes: readonly Pick<SimNode, 'name'>[]): Promise<void> {
    return this.#label(nodes, null);
  }

  /**
   * Until the domain is Ready with exactly these nodes, each by its newest pod. The recorder hears of domains and of
   * cliques through separate watches, so the entries must agree too before a scenario can read them.
   */
  async untilReady(nodes: readonly SimNode[], timeoutMs?: number): Promise<void> {
    const isUp = (node: SimNode): boolean =>
      (node.cliqueID ? [this.row(node), this.entry(node)] : [this.row(node)]).every(
        (shown) => shown?.status === 'Ready' && shown.ipAddress === node.pod?.ip,
      );
    const check = (): boolean => {
      if (this.object?.status?.status === 'Ready' && this.rows.length === nodes.length && nodes.every(isUp))
        return true;
      throw new Error(this.condition()?.message ?? JSON.stringify(this.object?.status));
    };
    await until(`${this.ref.name} to be Ready with ${nodes.length} nodes`, check, { timeoutMs });
  }

  untilReason(reason: string): Promise<Condition> {
    return until(`${this.ref.name} to give the reason ${reason}`, () => {
      if (this.condition()?.reason !== reason) throw new Error(`it gives ${JSON.stringify(this.condition())}`);
      return this.condition();
    });
  }

  async delete(): Promise<void> {
    await this.#api.delete(this.ref);
    await until(`${this.ref.name} to go`, async () => !this.object && !(await this.#api.get(this.ref)));
  }

  #label(nodes: readonly Pick<SimNode, 'name'>[], value: string | null): Promise<void> {
    return inParallel(nodes, ({ name }) =>
      this.#api.merge({ resource: NODES, name }, { metadata: { labels: { [DOMAIN_LABEL]: value } } }),
    );
  }
}

import { labelledDomain } from '@compute-domains/api/children';
import type { Clique } from '@compute-domains/api/clique';
import type { ComputeDomain, CrdFlavor } from '@compute-domains/api/domain';
import { CLIQUES, DOMAIN_LABEL, DOMAINS } from '@compute-domains/api/names';
import { type DaemonPod, parseDaemonPod } from '@compute-domains/api/pod';
import { oneLine } from '@compute-domains/api/text';
import type { CallOptions, Client } from '@compute-domains/kube/client/client';
import {
  CRDS,
  fieldEquals,
  type KubeObject,
  NODES,
  type ObjectRef,
  PODS,
  type Resource,
} from '@compute-domains/kube/client/resource';
import type { KeyDescription } from '@compute-domains/kube/runtime/controller';
import type { Cache } from '@compute-domains/kube/runtime/manager';
import { Channel } from '@compute-domains/kube/runtime/source';
import type { Dependencies } from '@compute-domains/service/dependencies';
import { Wakeup } from '@compute-domains/service/wakeup';
import { CrdWatch } from './crd-watch.ts';
import { type AnyInformer, type AnyKindCache, KindCache, type WatchedKind } from './kind-cache.ts';
import { type LabelledNode, projectClique, projectDomain, projectNode } from './projections.ts';
import type { Child, DomainView } from './view.ts';

export interface ClusterCacheOptions extends Dependencies {
  readonly client: Client;
  /** The driver namespace and the additional ones. */
  readonly namespaces: readonly string[];
  readonly childKinds: readonly WatchedKind<Child>[];
  /** Called after each fault of a list or a watch. */
  readonly onFault: (resource: Resource, fault: unknown) => void;
}

/** All informers of the controller, each indexed by domain UID. */
export class ClusterCache implements Cache {
  readonly domains: KindCache<ComputeDomain>;
  readonly children: readonly KindCache<Child>[];
  readonly cliques: KindCache<Clique>;
  readonly pods: KindCache<DaemonPod>;
  readonly nodes: KindCache<LabelledNode>;
  /** Gets every domain's UID when the ComputeDomain CRD is swapped. */
  readonly crdChanges = new Channel();
  readonly #crd: CrdWatch;
  readonly #synced: Wakeup;
  /** The versions of the domains that were listed before any other informer started. */
  #initialDomains = new WeakSet<ComputeDomain>();
  /** Kept for as long as anything names the UID, so that the log still names a domain while its leftovers go. */
  readonly #descriptions = new Map<string, KeyDescription>();

  constructor(options: ClusterCacheOptions) {
    this.#synced = new Wakeup(options.clock);
    const watch = <T extends KubeObject>(kind: WatchedKind<T>): KindCache<T> =>
      new KindCache(kind, {
        ...options,
        onChange: (uid) => this.#describe(uid),
        onSync: (fault) => {
          if (fault) options.onFault(kind.resource, fault);
          this.#synced.ring();
        },
      });
    const [labelSelector, metadataOnly] = [DOMAIN_LABEL, true];
    this.domains = watch({
      resource: DOMAINS,
      scope: 'cluster',
      parse: projectDomain,
      domainOf: ({ metadata }) => metadata.uid,
    });
    this.children = options.childKinds.map(watch);
    this.cliques = watch<Clique>({
      resource: CLIQUES,
      scope: 'driver',
      labelSelector,
      parse: projectClique,
      domainOf: labelledDomain,
    });
    this.pods = watch({
      resource: PODS,
      scope: 'driver',
      labelSelector,
      parse: parseDaemonPod,
      domainOf: (pod) => pod.domainUID,
    });
    this.nodes = watch({
      resource: NODES,
      scope: 'cluster',
      labelSelector,
      metadataOnly,
      parse: projectNode,
      domainOf: (node) => node.domainUID,
    });
    this.#crd = new CrdWatch({
      ...options,
      onSync: this.#synced.ring,
      onFlavorChange: () => {
        for (const uid of this.domains.domainUIDs()) this.crdChanges.send(uid);
      },
    });
  }

  /** Every kind that is indexed by domain UID. */
  get kinds(): AnyKindCache[] {
    return [this.domains, ...this.#labelledKinds];
  }

  get #labelledKinds(): AnyKindCache[] {
    return [...this.children, this.nodes, this.cliques, this.pods];
  }

  /** The resources whose first list is still to come. */
  get unsynced(): string[] {
    const waiting = this.kinds.filter(({ synced }) => !synced).map(({ resource }) => resource.plural);
    return this.#crd.synced ? waiting : [...waiting, CRDS.plural];
  }

  flavorOf(domain?: ComputeDomain): CrdFlavor {
    return this.#crd.flavorOf(domain);
  }

  async run(signal: AbortSignal): Promise<void> {
    // The domains are listed first, so that all other lists are newer than every status in that one.
    const firstTry = this.domains.nextSync(signal);
    const domains = this.domains.run(signal);
    await firstTry;
    this.#initialDomains = new WeakSet(this.domains.domainUIDs().flatMap((uid) => this.domains.of(uid)));
    await Promise.all([domains, this.#crd.run(signal), ...this.#labelledKinds.map((kind) => kind.run(signal))]);
  }

  async waitForSync(signal: AbortSignal): Promise<void> {
    while (this.unsynced.length > 0 && !signal.aborted) await this.#synced.wait(Infinity, signal);
  }

  /** Whether every informer has listed after this version of a domain was written. */
  hasListedSince(domain: ComputeDomain): boolean {
    return this.#initialDomains.has(domain);
  }

  /** Every UID that anything names, dead or alive. */
  domainUIDs(): Set<string> {
    return new Set(this.kinds.flatMap((kind) => kind.domainUIDs()));
  }

  isNamed(uid: string): boolean {
    return this.kinds.some((kind) => kind.has(uid));
  }

  describeKey(uid: string): KeyDescription {
    return this.#descriptions.get(uid) ?? { namespace: '', logFields: { domain: oneLine(uid) || undefined } };
  }

  domain(uid: string): ComputeDomain | undefined {
    return this.domains.of(uid)[0];
  }

  view(uid: string): DomainView {
    return {
      uid,
      domain: this.domain(uid),
      children: this.children.flatMap((kind) => kind.of(uid)),
      cliques: this.cliques.of(uid),
      pods: this.pods.of(uid),
      nodes: this.nodes.of(uid),
    };
  }

  informerOf({ resource, namespace }: ObjectRef): AnyInformer {
    const kind = this.kinds.find((candidate) => candidate.resource.plural === resource.plural);
    if (!kind) throw new Error(`no informer watches ${resource.plural}`);
    return kind.informerIn(namespace);
  }

  /** Brings all that is cached under a domain's label up to the server's state. */
  async refreshAll(uid: string, call: CallOptions): Promise<void> {
    await Promise.all(this.#labelledKinds.map((kind) => kind.refresh(uid, call)));
  }

  /** Adds to the cache the domain's pods on one node, as the server has them now. */
  refreshPodsOn(uid: string, nodeName: string, call: CallOptions): Promise<void> {
    return this.pods.refresh(uid, call, fieldEquals('spec.nodeName', nodeName));
  }

  #describe(uid: string): void {
    const metadata = this.#descriptions.has(uid) ? undefined : this.domain(uid)?.metadata;
    if (metadata) {
      const { namespace = '', name } = metadata;
      this.#descriptions.set(uid, { namespace, logFields: { domain: `${namespace}/${name}` } });
    } else if (!this.isNamed(uid)) this.#descriptions.delete(uid);
  }
}

import { hasFinalizer, isOwnTemplate, labelledDomain, originalOf } from '@compute-domains/api/children';
import { type ChannelClaim, claimsOf, parseChannelClaim } from '@compute-domains/api/claim';
import type { Clique } from '@compute-domains/api/clique';
import type { ComputeDomain, CrdFlavor } from '@compute-domains/api/domain';
import { rackCheckOf } from '@compute-domains/api/link-check';
import { isTerminating } from '@compute-domains/api/meta';
import { CLIQUES, DOMAIN_LABEL, DOMAINS, HINT_LABEL, RESIDENT_DAEMON_SET } from '@compute-domains/api/names';
import { type DaemonPod, parseDaemonPod } from '@compute-domains/api/pod';
import { oneLine } from '@compute-domains/api/text';
import type { CallOptions, Client } from '@compute-domains/kube/client/client';
import {
  CRDS,
  DAEMON_SETS,
  fieldEquals,
  isNewer,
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
import { AllNodes } from './all-nodes.ts';
import { CrdWatch } from './crd-watch.ts';
import { type AnyInformer, type AnyKindCache, KindCache, type WatchedKind } from './kind-cache.ts';
import { nodeKey, nodeNameOf } from './node-keys.ts';
import { ObjectIndex } from './object-index.ts';
import { type CachedDomain, parseMetadata, projectClique, projectDomain, projectNode } from './projections.ts';
import { RefusalWatch } from './refusal-watch.ts';
import { ResidentCache } from './resident-cache.ts';
import { claimTemplates, resourceClaims } from './resources.ts';
import type { Child, DomainView, LabelledNode, NodeView } from './view.ts';

export interface ClusterCacheOptions extends Dependencies {
  readonly client: Client;
  /** The driver namespace, and then the additional ones. */
  readonly namespaces: readonly string[];
  readonly claimApiVersion: string;
  readonly childKinds: readonly WatchedKind<Child>[];
  /** The names of the labelled pods that wait for a domain and have no node. Their informer belongs to the automatic domains. */
  readonly unplacedPodsOf: (domain: ComputeDomain) => DomainView['unplacedPods'];
  /** Called after each fault of a list or a watch. */
  readonly onFault: (resource: Resource, fault: unknown) => void;
}

const WITHOUT_CLAIMS =
  'the controller may not list ResourceClaims, so it learns of a node only from its label, starts no daemon early, and tears no protected domain down; give its role that right';

const RACK_CHECKS = 'all';

/** The names of the nodes that a change concerns. */
type NodesOf<T> = (before: T | undefined, after: T | undefined) => readonly string[];

/** All informers of the controller, each indexed by domain UID. */
export class ClusterCache implements Cache {
  readonly domains: KindCache<CachedDomain>;
  readonly children: readonly KindCache<Child>[];
  /**
   * All objects of the children's kinds that have our finalizer, whatever their labels. Each is kept under the domain that it
   * names, or else under its own UID.
   */
  readonly finalized: readonly KindCache<Child>[];
  readonly cliques: KindCache<Clique>;
  readonly pods: KindCache<DaemonPod>;
  readonly nodes: KindCache<LabelledNode>;
  /** The Nodes with our hint, by the domain in it. */
  readonly hints: KindCache<LabelledNode>;
  /** It is not among `kinds`: claims are their users', and one that names a dead domain leaves nothing to clean up. */
  readonly claims: KindCache<ChannelClaim>;
  readonly residents: ResidentCache;
  /** Its list is large, so leadership does not wait for it. Whoever reads it asks whether it is `synced`. */
  readonly allNodes: AllNodes;
  readonly refusals: RefusalWatch;
  /** Gets the key of a node when its labels, its claim or its daemon pods change. */
  readonly nodeChanges = new Channel(() => this.#nodeNames().map(nodeKey));
  /** Gets the UID of each domain that a change of the resident daemons concerns, and that `pods` does not show. */
  readonly residentChanges = new Channel();
  /** Gets an empty key when the resident DaemonSet or its claim template changes. */
  readonly daemonSetChanges = new Channel(() => ['']);
  readonly #claimsByNode = new ObjectIndex<ChannelClaim>(({ nodeName }) => nodeName);
  /** All under one key, since there are few. */
  readonly #rackChecks = new ObjectIndex<ComputeDomain>((domain) =>
    this.#checkedNodes(domain).length > 0 ? RACK_CHECKS : undefined,
  );
  readonly #adoptedPodsByNode = new ObjectIndex<DaemonPod>(({ resident, nodeName }) =>
    resident ? undefined : nodeName,
  );
  /** Gets every domain's UID when the ComputeDomain CRD is swapped. */
  readonly crdChanges = new Channel();
  /** Gets the UID of each domain that is being deleted, whenever the list or the watch of the claims fails. */
  readonly claimFaults = new Channel();
  /** Gets the UID of a domain that is being deleted, when a labelled pod that names it changes. */
  readonly memberChanges = new Channel();
  /** Gets the UID of each domain that has claims, whenever a list or a watch fails. */
  readonly watchFaults = new Channel();
  readonly #crd: CrdWatch;
  readonly #options: ClusterCacheOptions;
  readonly #synced: Wakeup;
  /** The versions of the domains that were listed before any other informer started. */
  #initialDomains = new WeakSet<ComputeDomain>();
  /** Kept for as long as anything names the UID, so that the log still names a domain while its leftovers go. */
  readonly #descriptions = new Map<string, KeyDescription>();

  constructor(options: ClusterCacheOptions) {
    this.#options = options;
    this.#synced = new Wakeup(options.clock);
    const onSync = (resource: Resource, fault: unknown): void => {
      if (fault) {
        options.onFault(resource, fault);
        for (const uid of this.claims.domainUIDs()) this.watchFaults.send(uid);
      }
      this.#synced.ring();
    };
    const watch = <T extends KubeObject>(
      kind: WatchedKind<T>,
      nodesOf?: NodesOf<T>,
      onFault?: () => void,
    ): KindCache<T> =>
      new KindCache(kind, {
        ...options,
        onChange: (uid, before, after) => {
          this.#describe(uid);
          for (const nodeName of nodesOf?.(before, after) ?? []) this.nodeChanges.send(nodeKey(nodeName));
        },
        onSync: (fault) => {
          onSync(kind.resource, fault);
          if (fault) onFault?.();
        },
      });
    const ownName: NodesOf<LabelledNode> = (before, after) => [(after ?? before)?.metadata.name ?? ''];
    const [labelSelector, metadataOnly] = [DOMAIN_LABEL, true];
    this.domains = watch(
      {
        resource: DOMAINS,
        scope: 'cluster',
        parse: projectDomain,
        domainOf: ({ metadata }) => metadata.uid,
      },
      (before, after) =>
        this.#rackChecks
          .update(before, after)
          .flatMap(() => [before, after].flatMap((domain) => this.#checkedNodes(domain))),
    );
    this.children = options.childKinds.map((kind) => watch(kind));
    this.finalized = options.childKinds.map(({ resource, scope }) =>
      watch<Child>({
        resource,
        scope,
        metadataOnly,
        parse: (raw) => ({ resource, ...parseMetadata(raw) }),
        domainOf: (object) =>
          hasFinalizer(object) ? (labelledDomain(object) ?? originalOf(object) ?? object.metadata.uid) : undefined,
      }),
    );
    this.cliques = watch<Clique>({
      resource: CLIQUES,
      scope: 'driver',
      labelSelector,
      parse: projectClique,
      domainOf: labelledDomain,
    });
    this.pods = watch(
      {
        resource: PODS,
        scope: 'driver',
        labelSelector,
        parse: parseDaemonPod,
        domainOf: (pod) => pod.domainUID,
      },
      (before, after) => this.#adoptedPodsByNode.update(before, after),
    );
    this.nodes = watch(
      {
        resource: NODES,
        scope: 'cluster',
        labelSelector,
        metadataOnly,
        parse: projectNode,
        domainOf: (node) => node.domainUID,
      },
      ownName,
    );
    this.hints = watch(
      {
        resource: NODES,
        scope: 'cluster',
        labelSelector: HINT_LABEL,
        metadataOnly,
        parse: projectNode,
        domainOf: (node) => node.hintUID,
      },
      ownName,
    );
    // Hand-made claims, and those of adopted templates, have no label to select by.
    this.claims = watch(
      {
        resource: resourceClaims(options.claimApiVersion),
        scope: 'cluster',
        ifForbidden: WITHOUT_CLAIMS,
        parse: parseChannelClaim,
        domainOf: (claim) => claim.domainUID,
      },
      (before, after) => this.#claimsByNode.update(before, after),
      () => this.#announceClaimFault(),
    );
    this.residents = new ResidentCache({
      ...options,
      namespace: options.namespaces[0] ?? '',
      claimTemplates: claimTemplates(options.claimApiVersion),
      onPodChange: (before, after) => this.#residentChanged(before, after),
      onDaemonSetChange: (before, after) => {
        this.daemonSetChanges.send('');
        // Its status changes with every pod, which is no news to any domain.
        if (before?.metadata.generation === after?.metadata.generation) return;
        for (const uid of this.domains.domainUIDs()) this.residentChanges.send(uid);
      },
      onTemplateChange: () => this.daemonSetChanges.send(''),
      onSync,
    });
    this.allNodes = new AllNodes(options);
    this.refusals = new RefusalWatch({ ...options, domainsOf: (daemonSet) => this.#domainsOf(daemonSet) });
    this.#crd = new CrdWatch({
      ...options,
      onSync: this.#synced.ring,
      onFlavorChange: () => {
        for (const uid of this.domains.domainUIDs()) this.crdChanges.send(uid);
      },
    });
  }

  /** The domains, and every kind that must not outlive them. */
  get kinds(): AnyKindCache[] {
    return [this.domains, ...this.#labelledKinds, this.hints];
  }

  get #labelledKinds(): AnyKindCache[] {
    return [...this.children, this.nodes, this.cliques, this.pods];
  }

  /** The resources whose first list is still to come. */
  get unsynced(): string[] {
    const kinds = [...this.kinds, this.claims].filter(({ synced }) => !synced);
    const waiting = [
      ...new Set([...kinds.map(({ resource }) => resource), ...this.residents.unsynced].map(({ plural }) => plural)),
    ];
    return this.#crd.synced ? waiting : [...waiting, CRDS.plural];
  }

  /** Whether changes to the jobs and their daemons reach the cache. */
  get isWatching(): boolean {
    return [this.claims, this.cliques, this.pods].every(({ isWatching }) => isWatching);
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
    const others = [
      this.#crd,
      ...this.#labelledKinds,
      this.hints,
      this.claims,
      this.residents,
      this.allNodes,
      this.refusals,
      ...this.finalized,
    ];
    await Promise.all([domains, ...others.map((each) => each.run(signal))]);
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

  /** A node's key has the namespace of the job on it, so that tenants take turns there too. */
  describeKey(key: string): KeyDescription {
    const node = nodeNameOf(key);
    if (node === undefined) {
      return this.#descriptions.get(key) ?? { namespace: '', logFields: { domain: oneLine(key) || undefined } };
    }
    return { namespace: this.#claimsByNode.get(node)[0]?.metadata.namespace ?? '', logFields: { node: oneLine(node) } };
  }

  domain(uid: string): ComputeDomain | undefined {
    return this.domains.of(uid)[0];
  }

  view(uid: string): DomainView {
    const domain = this.domain(uid);
    return {
      uid,
      domain,
      children: this.children.flatMap((kind) => kind.of(uid)).filter((child) => this.isChild(child)),
      cliques: this.cliques.of(uid),
      pods: this.pods.of(uid),
      nodes: this.nodes.of(uid),
      hintedNodes: this.hints.of(uid),
      claims: domain ? claimsOf(domain, this.claims.of(uid)) : [],
      unplacedPods: domain && isTerminating(domain) ? this.#options.unplacedPodsOf(domain) : [],
      isAdopted: this.isAdopted(uid),
      residentOn: (nodeName) => this.residents.podOn(nodeName),
    };
  }

  /** Until the resident DaemonSet says which domains it gives way to, that is every one with a DaemonSet of its own. */
  isAdopted(uid: string): boolean {
    const { daemonSet } = this.residents;
    if (daemonSet && !daemonSet.isRolledBack) return daemonSet.adoptedDomains.includes(uid);
    return kindOf(this.children, DAEMON_SETS).has(uid);
  }

  nodeView(name: string): NodeView {
    const [labelled, hinted] = [this.nodes.informerIn().get({ name }), this.hints.informerIn().get({ name })];
    const isHintNewer =
      hinted && (!labelled || isNewer(hinted.metadata.resourceVersion, labelled.metadata.resourceVersion));
    // NVIDIA's kubelet plugin refuses a claim from another namespace than its domain's.
    const counts = ({ domainUID = '', metadata }: ChannelClaim): boolean =>
      this.domain(domainUID)?.metadata.namespace === metadata.namespace;
    return {
      name,
      node: isHintNewer ? hinted : labelled,
      claim: this.#claimsByNode.get(name).find(counts),
      pods: [...this.residents.pods.byIndex(name), ...this.#adoptedPodsByNode.get(name)],
      rackCheckUID: this.#rackChecks
        .get(RACK_CHECKS)
        .filter((domain) => this.#checkedNodes(domain).includes(name))
        .map(({ metadata }) => metadata.uid)
        .sort()[0],
    };
  }

  /** False for a copy of a template, and for a child that has lost its labels. */
  isChild(object: Child): boolean {
    const uid = labelledDomain(object);
    if (uid === undefined) return false;
    if (object.resource.kind !== 'ResourceClaimTemplate') return true;
    return isOwnTemplate(object, this.domain(uid), this.#options.namespaces);
  }

  finalizedInformerOf({ resource, namespace }: ObjectRef): AnyInformer {
    return kindOf(this.finalized, resource).informerIn(namespace);
  }

  informerOf({ resource, namespace }: ObjectRef): AnyInformer {
    if (resource.plural === NODES.plural) return both(this.nodes.informerIn(), this.hints.informerIn());
    return kindOf(this.kinds, resource).informerIn(namespace);
  }

  /** Brings all that is cached under a domain's label up to the server's state. */
  async refreshAll(uid: string, call: CallOptions): Promise<void> {
    await Promise.all(this.#labelledKinds.map((kind) => kind.refresh(uid, call)));
  }

  /** Adds to the cache the domain's pods on one node, as the server has them now. */
  refreshPodsOn(uid: string, nodeName: string, call: CallOptions): Promise<void> {
    return this.pods.refresh(uid, call, fieldEquals('spec.nodeName', nodeName));
  }

  #checkedNodes(domain: ComputeDomain | undefined): readonly string[] {
    if (!domain || isTerminating(domain)) return [];
    return rackCheckOf(domain, this.#options.namespaces[0] ?? '')?.nodes ?? [];
  }

  #announceClaimFault(): void {
    const domains = this.domains.domainUIDs().flatMap((uid) => this.domains.of(uid));
    for (const { metadata } of domains.filter(isTerminating)) this.claimFaults.send(metadata.uid);
  }

  #nodeNames(): string[] {
    const named = [this.nodes, this.hints].flatMap((kind) => kind.domainUIDs().flatMap((uid) => kind.of(uid)));
    const indexed = [this.#claimsByNode, this.#adoptedPodsByNode].flatMap((index) => [...index.keys()]);
    return [
      ...new Set([...named.map(({ metadata }) => metadata.name), ...indexed, ...this.residents.pods.indexKeys()]),
    ];
  }

  #residentChanged(before: DaemonPod | undefined, after: DaemonPod | undefined): void {
    const { nodeName = '', domainUID, imexRestart } = after ?? before ?? {};
    const { node, claim } = this.nodeView(nodeName);
    this.nodeChanges.send(nodeKey(nodeName));
    // `pods` tells a domain of its own daemons, and may do so before this watch has the change. The retirement of the domain's
    // DaemonSet reads this one, so such a domain is told again.
    const isNews = (uid: string): boolean => uid !== domainUID || kindOf(this.children, DAEMON_SETS).has(uid);
    for (const uid of [node?.domainUID, claim?.domainUID]) if (uid && isNews(uid)) this.residentChanges.send(uid);
    if (imexRestart?.domainUID) this.residentChanges.send(imexRestart.domainUID);
  }

  /** The domains whose nodes get their daemons from a DaemonSet. */
  #domainsOf(daemonSet: ObjectRef): string[] {
    if (daemonSet.name === RESIDENT_DAEMON_SET) return this.domains.domainUIDs();
    const cached = this.informerOf(daemonSet).get(daemonSet);
    return [cached && labelledDomain(cached)].flatMap((uid) => uid ?? []);
  }

  #describe(uid: string): void {
    const metadata = this.#descriptions.has(uid) ? undefined : this.domain(uid)?.metadata;
    if (metadata) {
      const { namespace = '', name } = metadata;
      this.#descriptions.set(uid, { namespace, logFields: { domain: `${namespace}/${name}` } });
    } else if (!this.isNamed(uid)) this.#descriptions.delete(uid);
  }
}

function kindOf(kinds: readonly AnyKindCache[], { plural }: Resource): AnyKindCache {
  const kind = kinds.find(({ resource }) => resource.plural === plural);
  if (!kind) throw new Error(`no informer watches ${plural}`);
  return kind;
}

/** A Node can be in two informers, and what a request shows of it must reach both. */
function both(first: AnyInformer, second: AnyInformer): AnyInformer {
  return {
    get: (named) => first.get(named) ?? second.get(named),
    absorb(raw): KubeObject {
      second.absorb(raw);
      return first.absorb(raw);
    },
    forget(object): void {
      first.forget(object);
      second.forget(object);
    },
    async refresh(named, call): Promise<void> {
      await Promise.all([first.refresh(named, call), second.refresh(named, call)]);
    },
  };
}

import type { Clique } from '@compute-domains/api/clique';
import { type DomainDaemonSet, parseDaemonSet } from '@compute-domains/api/daemon-set';
import type { ComputeDomain, CrdFlavor } from '@compute-domains/api/domain';
import { CLIQUES, DOMAIN_LABEL, DOMAINS, GROUP } from '@compute-domains/api/names';
import { type DaemonPod, parseDaemonPod } from '@compute-domains/api/pod';
import { hasCode } from '@compute-domains/kube/client/api-error';
import type { CallOptions, KubeClient, Selection } from '@compute-domains/kube/client/client';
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
import { Informer } from '@compute-domains/kube/informer/informer';
import type { Clock } from '@compute-domains/service/clock';
import type { Logger } from '@compute-domains/service/log';
import { Wakeup } from '@compute-domains/service/wakeup';
import {
  type CrdSummary,
  domainOf,
  domainOfDaemonSet,
  domainOfTemplate,
  type LabelledNode,
  parseMetadata,
  projectClique,
  projectCrd,
  projectDomain,
  projectNode,
} from './projections.ts';
import type { DomainView, MetadataOnly } from './view.ts';

export interface ClusterOptions {
  readonly client: KubeClient;
  readonly clock: Clock;
  readonly log: Logger;
  /** The driver namespace and the additional ones. */
  readonly namespaces: readonly string[];
  readonly templates: Resource;
  readonly onChange: (domainUID: string) => void;
  /** Called after each list, each fault of a watch, and each change of the CRD. */
  readonly onSync: (resource: Resource, fault?: unknown) => void;
}

type AnyCache = Pick<
  Informer<KubeObject>,
  'run' | 'synced' | 'indexKeys' | 'get' | 'absorb' | 'refresh' | 'refreshGroup' | 'forget'
>;

const DOMAIN_CRD = `${DOMAINS.plural}.${GROUP}`;

/** The controller's caches, and the live reads that confirm what they suggest. */
export class Cluster {
  readonly #options: ClusterOptions;
  readonly #caches: { readonly selection: Selection; readonly cache: AnyCache }[] = [];
  readonly #crd: Informer<CrdSummary>;
  readonly #domains: Informer<ComputeDomain>;
  readonly #templates: Informer<MetadataOnly>;
  readonly #nodes: Informer<LabelledNode>;
  readonly #daemonSets: readonly Informer<DomainDaemonSet>[];
  readonly #cliques: readonly Informer<Clique>[];
  readonly #pods: readonly Informer<DaemonPod>[];
  readonly #firstTry: Wakeup;
  /** Its version; empty when that list failed. */
  #firstDomainList = '';
  #crdIsForbidden = false;

  constructor(options: ClusterOptions) {
    this.#options = options;
    this.#firstTry = new Wakeup(options.clock);
    const labelled = (resource: Resource, namespace?: string): Selection => ({
      resource,
      namespace,
      labelSelector: DOMAIN_LABEL,
    });
    const { namespaces, templates } = options;
    this.#domains = this.#watch({ resource: DOMAINS }, projectDomain, ({ metadata }) => metadata.uid);
    this.#templates = this.#watch({ ...labelled(templates), metadataOnly: true }, parseMetadata, domainOfTemplate);
    this.#nodes = this.#watch({ ...labelled(NODES), metadataOnly: true }, projectNode, (node) => node.domainUID);
    this.#daemonSets = namespaces.map((name) =>
      this.#watch(labelled(DAEMON_SETS, name), parseDaemonSet, domainOfDaemonSet),
    );
    this.#cliques = namespaces.map((name) => this.#watch(labelled(CLIQUES, name), projectClique, domainOf));
    this.#pods = namespaces.map((name) => this.#watch(labelled(PODS, name), parseDaemonPod, (pod) => pod.domainUID));
    this.#crd = new Informer({
      ...options,
      selection: { resource: CRDS, fieldSelector: fieldEquals('metadata.name', DOMAIN_CRD) },
      parse: projectCrd,
      indexBy: () => DOMAIN_CRD,
      onChange: () => options.onSync(CRDS),
      onSync: (fault) => {
        this.#crdIsForbidden ||= hasCode(fault, 403);
        options.onSync(CRDS, fault);
      },
    });
  }

  /** The resources whose first list is still to come. */
  get unsynced(): string[] {
    const waiting = this.#caches.filter(({ cache }) => !cache.synced).map(({ selection }) => selection.resource.plural);
    return [...new Set(waiting), ...(this.#crd.synced || this.#crdIsForbidden ? [] : [CRDS.plural])];
  }

  /** A stock status suits either CRD, so it is the choice when the CRD cannot be read. */
  get flavor(): CrdFlavor {
    return this.#crd.get({ name: DOMAIN_CRD })?.flavor ?? 'stock';
  }

  /** Stored conditions prove that the CRD is ours, and a stock status would leave their Ready standing. */
  flavorOf({ status }: ComputeDomain): CrdFlavor {
    return this.#crdIsForbidden && status?.conditions ? 'extended' : this.flavor;
  }

  async run(signal: AbortSignal): Promise<void> {
    const domains = this.#domains.run(signal);
    // The domains come first, so that the other lists are newer than every status in that one.
    await this.#firstTry.wait(Infinity, signal);
    this.#firstDomainList = this.#domains.version;
    const others = [this.#crd, ...this.#caches.map(({ cache }) => cache)].filter((cache) => cache !== this.#domains);
    await Promise.all([domains, ...others.map((cache) => cache.run(signal))]);
  }

  /** Whether every cache was filled after this version of a domain was written. */
  hasListedSince({ metadata }: ComputeDomain): boolean {
    return !isNewer(metadata.resourceVersion, this.#firstDomainList);
  }

  /** Every UID that anything names, dead or alive. */
  domainUIDs(): Set<string> {
    return new Set(this.#caches.flatMap(({ cache }) => cache.indexKeys()));
  }

  domain(uid: string): ComputeDomain | undefined {
    return this.#domains.byIndex(uid)[0];
  }

  view(uid: string): DomainView {
    return {
      uid,
      domain: this.domain(uid),
      daemonSets: this.#daemonSets.flatMap((cache) => cache.byIndex(uid)),
      templates: this.#templates.byIndex(uid),
      cliques: this.#cliques.flatMap((cache) => cache.byIndex(uid)),
      pods: this.#pods.flatMap((cache) => cache.byIndex(uid)),
      nodes: this.#nodes.byIndex(uid),
    };
  }

  cacheOf({ resource, namespace }: ObjectRef): AnyCache {
    const covers = (selection: Selection): boolean =>
      selection.resource.plural === resource.plural && (selection.namespace ?? namespace) === namespace;
    const found = this.#caches.find(({ selection }) => covers(selection));
    if (!found) throw new Error(`no cache holds ${resource.plural} in ${namespace}`);
    return found.cache;
  }

  /** The domain's pods as the server has them now: on one node, or on all. */
  async livePods(uid: string, nodeName: string | undefined, call: CallOptions): Promise<DaemonPod[]> {
    const labelSelector = `${DOMAIN_LABEL}=${uid}`;
    const fieldSelector = nodeName === undefined ? undefined : fieldEquals('spec.nodeName', nodeName);
    const lists = this.#options.namespaces.map(async (namespace, position) => {
      const { items } = await this.#options.client.list(
        { resource: PODS, namespace, labelSelector, fieldSelector },
        parseDaemonPod,
        call,
      );
      // Otherwise a lagging watch would raise the same suspicion, and cost the same list, on every pass.
      for (const pod of items) this.#pods[position]?.remember(pod);
      return items;
    });
    return (await Promise.all(lists)).flat();
  }

  /** Brings all that the caches hold under a domain's label up to the server's state. */
  async catchUp(uid: string, call: CallOptions): Promise<void> {
    const labelled = this.#caches.filter(({ selection }) => selection.labelSelector === DOMAIN_LABEL);
    await Promise.all(labelled.map(({ cache }) => cache.refreshGroup(uid, `${DOMAIN_LABEL}=${uid}`, call)));
  }

  /** An object cannot be fetched by UID, so this lists the domains' metadata. */
  async liveDomainUIDs(call: CallOptions): Promise<Set<string>> {
    const uidOf = (raw: unknown): string => parseMetadata(raw).metadata.uid;
    return new Set((await this.#options.client.list({ resource: DOMAINS, metadataOnly: true }, uidOf, call)).items);
  }

  #watch<T extends KubeObject>(
    selection: Selection,
    parse: (raw: unknown) => T,
    indexBy: (item: T) => string | undefined,
  ): Informer<T> {
    const onSync = (fault?: unknown): void => {
      this.#firstTry.ring();
      this.#options.onSync(selection.resource, fault);
    };
    const cache = new Informer({ ...this.#options, selection, parse, indexBy, onSync });
    this.#caches.push({ selection, cache });
    return cache;
  }
}

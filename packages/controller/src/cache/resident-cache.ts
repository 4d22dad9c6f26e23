import { RESIDENT_DAEMON_SET, RESIDENT_LABEL } from '@compute-domains/api/names';
import { type DaemonPod, parseDaemonPod } from '@compute-domains/api/pod';
import { parseResidentDaemonSet, type ResidentDaemonSet } from '@compute-domains/api/resident';
import type { Client } from '@compute-domains/kube/client/client';
import { DAEMON_SETS, fieldEquals, PODS, type Resource } from '@compute-domains/kube/client/resource';
import { Informer } from '@compute-domains/kube/informer/informer';
import { Channel } from '@compute-domains/kube/runtime/source';
import type { Dependencies } from '@compute-domains/service/dependencies';
import { nodeKey } from './node-keys.ts';
import { ObjectIndex } from './object-index.ts';
import { parseMetadata } from './projections.ts';
import type { MetadataOnly } from './view.ts';

export interface ResidentCacheOptions extends Dependencies {
  readonly client: Client;
  readonly namespace: string;
  readonly claimTemplates: Resource;
  readonly onPodChange: (before: DaemonPod | undefined, after: DaemonPod | undefined) => void;
  readonly onDaemonSetChange: (before: ResidentDaemonSet | undefined, after: ResidentDaemonSet | undefined) => void;
  readonly onTemplateChange: () => void;
  readonly onSync: (resource: Resource, fault?: unknown) => void;
}

/** The resident daemons' DaemonSet, its claim template and its pods, idle or not. */
export class ResidentCache {
  /** By the name of the node. */
  readonly pods: Informer<DaemonPod>;
  /** The pods that have recorded a restart of IMEX, by the domain that it hit. */
  readonly restarted = new ObjectIndex<DaemonPod>(({ imexRestart }) => imexRestart?.domainUID);
  /** The pods that have reported on their node's health, by their clique. */
  readonly byClique = new ObjectIndex<DaemonPod>(({ health }) => health?.cliqueID);
  /** Gets the key of each node whose health a change of a pod may concern. */
  readonly healthChanges = new Channel();
  readonly daemonSets: Informer<ResidentDaemonSet>;
  readonly templates: Informer<MetadataOnly>;
  readonly #options: ResidentCacheOptions;

  constructor(options: ResidentCacheOptions) {
    const { namespace, claimTemplates, onSync } = options;
    this.#options = options;
    this.pods = new Informer({
      ...options,
      selection: { resource: PODS, namespace, labelSelector: RESIDENT_LABEL },
      parse: parseDaemonPod,
      indexBy: ({ nodeName }) => nodeName,
      onChange: (_, before, after) => {
        this.restarted.update(before, after);
        this.#announceHealth(before, after);
        options.onPodChange(before, after);
      },
      onSync: (fault) => onSync(PODS, fault),
    });
    this.daemonSets = new Informer({
      ...options,
      selection: { resource: DAEMON_SETS, namespace, fieldSelector: fieldEquals('metadata.name', RESIDENT_DAEMON_SET) },
      parse: parseResidentDaemonSet,
      indexBy: () => '',
      onChange: (_, before, after) => options.onDaemonSetChange(before, after),
      onSync: (fault) => onSync(DAEMON_SETS, fault),
    });
    this.templates = new Informer({
      ...options,
      // The namespace has few. If ours were chosen by a label and lost it, it could be neither seen nor made again.
      selection: { resource: claimTemplates, namespace, metadataOnly: true },
      parse: parseMetadata,
      indexBy: () => '',
      onChange: options.onTemplateChange,
      onSync: (fault) => onSync(claimTemplates, fault),
    });
  }

  get daemonSet(): ResidentDaemonSet | undefined {
    return this.daemonSets.get({ namespace: this.#options.namespace, name: RESIDENT_DAEMON_SET });
  }

  get allPods(): DaemonPod[] {
    return this.pods.indexKeys().flatMap((nodeName) => this.pods.byIndex(nodeName));
  }

  /** The resources whose first list is still to come. */
  get unsynced(): Resource[] {
    const kinds = [
      [PODS, this.pods],
      [DAEMON_SETS, this.daemonSets],
      [this.#options.claimTemplates, this.templates],
    ] as const;
    return kinds.flatMap(([resource, { synced }]) => (synced ? [] : resource));
  }

  podOn(nodeName: string): DaemonPod | undefined {
    return this.pods.byIndex(nodeName).find(({ terminating, finished }) => !terminating && !finished);
  }

  /** A node is judged against its rack, so a new driver version there concerns all of it. */
  #announceHealth(before: DaemonPod | undefined, after: DaemonPod | undefined): void {
    const cliques = this.byClique.update(before, after);
    const versionOf = (pod: DaemonPod | undefined): unknown => !pod?.terminating && pod?.health?.driverVersion;
    const rack = versionOf(before) === versionOf(after) ? [] : cliques.flatMap((clique) => this.byClique.get(clique));
    for (const pod of [after ?? before, ...rack]) this.healthChanges.send(nodeKey(pod?.nodeName ?? ''));
  }

  async run(signal: AbortSignal): Promise<void> {
    await Promise.all([this.pods, this.daemonSets, this.templates].map((informer) => informer.run(signal)));
  }
}

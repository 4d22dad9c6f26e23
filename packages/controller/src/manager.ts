import { CONTROLLER_NAME } from '@compute-domains/api/names';
import type { Client } from '@compute-domains/kube/client/client';
import type { Resource } from '@compute-domains/kube/client/resource';
import type { Succession } from '@compute-domains/kube/leader/election';
import type { Reconciler } from '@compute-domains/kube/runtime/controller';
import { EventRecorder } from '@compute-domains/kube/runtime/event-recorder';
import { Manager } from '@compute-domains/kube/runtime/manager';
import type { Dependencies } from '@compute-domains/service/dependencies';
import { AutomaticDomains } from './automatic/automatic-domains.ts';
import { describeNameKey } from './automatic/reconciler.ts';
import { ClusterCache } from './cache/cluster-cache.ts';
import { childKinds } from './children/kinds.ts';
import { ChildrenReconciler } from './children/reconciler.ts';
import { StrayReconciler } from './children/stray-reconciler.ts';
import type { ClaimApiVersion } from './children/template-manifests.ts';
import { CliqueReconciler } from './cliques/reconciler.ts';
import { DaemonsReconciler } from './daemons/reconciler.ts';
import type { ControllerSettings } from './flags.ts';
import { LinkReconciler } from './health/link-reconciler.ts';
import { HealthReconciler } from './health/reconciler.ts';
import type { ControllerMetrics } from './metrics.ts';
import { HintReconciler } from './nodes/hint-reconciler.ts';
import { WakeReconciler } from './nodes/wake-reconciler.ts';
import { RecordReconciler } from './records/reconciler.ts';
import { RestartReconciler } from './restarts/reconciler.ts';
import { StatusReconciler } from './status/reconciler.ts';
import type { DomainSummary } from './status/summary.ts';

export interface SetUpOptions extends Dependencies {
  readonly client: Client;
  readonly settings: ControllerSettings;
  readonly claimApiVersion: ClaimApiVersion;
  /** The holder's name in the lease. */
  readonly identity: string;
  readonly metrics: ControllerMetrics;
  /** Called after each fault of a list or a watch. */
  readonly onFault: (resource: Resource, fault: unknown) => void;
}

export interface DomainManager {
  readonly manager: Manager;
  readonly cache: ClusterCache;
  readonly automatic: AutomaticDomains | undefined;
  /** Of the current term. */
  summaries(): DomainSummary[];
}

/** Puts the controller together. The executable and the simulation both start from here. */
export function setUpManager(options: SetUpOptions): DomainManager {
  const { settings, identity, metrics } = options;
  const kinds = childKinds(options);
  const namespaces = [...new Set([settings.namespace, ...settings.additionalNamespaces])];
  const cache = new ClusterCache({
    ...options,
    namespaces,
    childKinds: kinds,
    unplacedPodsOf: (domain): string[] | undefined => (automatic ? automatic.unplacedPodsOf(domain) : []),
  });
  const context = { ...options, cache };
  const automatic = settings.automaticDomains
    ? new AutomaticDomains(context, options.claimApiVersion, metrics)
    : undefined;
  let status: StatusReconciler | undefined;

  const createReconcilers = (succession?: Succession): Reconciler[] => {
    const events = new EventRecorder({ ...context, component: CONTROLLER_NAME, instance: settings.podName });
    const children = new ChildrenReconciler(context, kinds);
    const daemons = new DaemonsReconciler(context, options.claimApiVersion);
    status = new StatusReconciler(context, { children, daemons, events, metrics });
    return [
      status,
      new CliqueReconciler(context),
      children,
      new StrayReconciler(context),
      daemons,
      new HintReconciler(context, status),
      new WakeReconciler(context),
      new RestartReconciler(context, { events, metrics }),
      new HealthReconciler(context, events),
      new LinkReconciler(context),
      events,
      ...(settings.jobRecords ? [new RecordReconciler(context, succession)] : []),
      ...(automatic?.createReconcilers(events) ?? []),
    ];
  };

  const lease = { ...settings, namespace: settings.leaseNamespace, name: settings.leaseName, identity };
  const manager = new Manager({
    ...context,
    cache: {
      run: async (signal) => void (await Promise.all([cache.run(signal), automatic?.run(signal)])),
      waitForSync: (signal) => cache.waitForSync(signal),
    },
    lease: settings.leaderElection ? lease : undefined,
    createReconcilers,
    describeKey: (key) => describeNameKey(key) ?? cache.describeKey(key),
    reconciles: metrics.reconciles,
  });
  return { manager, cache, automatic, summaries: () => status?.summaries() ?? [] };
}

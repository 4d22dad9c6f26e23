import { type CrdFlavor, statusSchema } from '@compute-domains/api/domain';
import {
  DOMAIN_LABEL,
  DOMAINS,
  FINALIZER,
  GROUP,
  KEEP_WARM_ANNOTATION,
  PROTECT_ANNOTATION,
  RACK_LABEL,
} from '@compute-domains/api/names';
import { CRDS, NODES } from '@compute-domains/kube/client/resource';
import { SETTINGS } from './controller.ts';
import { setUpAsEarlierController } from './earlier-controller.ts';
import {
  ANOTHER_DOMAIN_UID,
  channelOf,
  DOMAIN,
  DOMAIN_UID,
  DRIVER_NAMESPACE,
  GPU_LABEL,
  POOL_LABEL,
} from './fixtures.ts';
import type { GangScript } from './gang.ts';
import type { ModelStore } from './model-store.ts';

/** How the domains are used by workload pods. */
export interface Job {
  readonly keepWarmSeconds: number;
  readonly protect: boolean;
  /** How far the kubelet plugin's cache of the status lags. */
  readonly statusLagMs?: number | undefined;
  /** The nodes, by number, whose first pod is of the other domain. */
  readonly othersNodes?: readonly number[] | undefined;
}

export interface Shape {
  readonly flavor: CrdFlavor;
  /** The clique of each node. */
  readonly nodes: readonly string[];
  readonly numNodes: number;
  /** The domain carries someone else's finalizer, as under an orchestrator. */
  readonly held: boolean;
  /** Without it both controllers act at once, as a deposed leader and its successor can for a moment. */
  readonly leaderElection: boolean;
  /** An earlier controller has given the domain its own DaemonSet, and ours start this much later. */
  readonly adoptedAfterMs?: number | undefined;
  /** Without one, the nodes have the plugin's label from the start and there are no claims. */
  readonly job?: Job | undefined;
  /** Labelled pods that come and go beside the domain. Without any, automatic domains are off. */
  readonly gangs?: readonly GangScript[] | undefined;
}

export function isProtected({ job }: Shape): boolean {
  return job?.protect ?? true;
}

/** Fills an empty store with what a schedule starts from. */
export function createObjects({ flavor, held, numNodes, nodes, job, adoptedAfterMs }: Shape, server: ModelStore): void {
  const statusFields = flavor === 'extended' ? Object.keys(statusSchema.entries) : [];
  const properties = { status: { properties: Object.fromEntries(statusFields.map((field) => [field, {}])) } };
  const versions = [{ name: 'v1beta1', schema: { openAPIV3Schema: { properties } } }];
  const crd = { metadata: { name: `${DOMAINS.plural}.${GROUP}` }, spec: { versions } };
  server.write({ verb: 'create', target: { resource: CRDS }, body: crd });

  const metadata = {
    name: DOMAIN.name,
    uid: DOMAIN_UID,
    generation: 1,
    finalizers: [...(held ? ['example.com/held'] : []), ...(adoptedAfterMs === undefined ? [] : [FINALIZER])],
    annotations: job && {
      [KEEP_WARM_ANNOTATION]: `${job.keepWarmSeconds}s`,
      [PROTECT_ANNOTATION]: job.protect ? undefined : 'false',
    },
  };
  const specWith = (name: string): object => ({ numNodes, channel: { resourceClaimTemplate: { name } } });
  server.write({ verb: 'create', target: DOMAIN, body: { metadata, spec: specWith(channelOf(DOMAIN_UID)) } });
  if (adoptedAfterMs !== undefined) setUpAsEarlierController(server, DOMAIN_UID);
  const another = {
    metadata: { name: ANOTHER_DOMAIN_UID, uid: ANOTHER_DOMAIN_UID, annotations: metadata.annotations },
    spec: job && specWith(channelOf(ANOTHER_DOMAIN_UID)),
  };
  server.write({ verb: 'create', target: DOMAIN, body: another });
  const accounts = { apiVersion: 'v1', kind: 'ServiceAccount', plural: 'serviceaccounts' };
  const account = { metadata: { name: SETTINGS.daemonServiceAccount } };
  server.write({ verb: 'create', target: { resource: accounts, namespace: DRIVER_NAMESPACE }, body: account });

  for (const [number, cliqueID] of nodes.entries()) {
    const labels = {
      [GPU_LABEL]: 'true',
      [RACK_LABEL]: cliqueID,
      [POOL_LABEL]: String(number % 2),
      [DOMAIN_LABEL]: job ? undefined : DOMAIN_UID,
    };
    server.write({
      verb: 'create',
      target: { resource: NODES },
      body: { metadata: { name: `node-${number}`, labels } },
    });
  }
}

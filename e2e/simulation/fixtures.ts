import { DOMAIN_LABEL, DOMAINS, daemonSetName } from '@compute-domains/api/names';
import { claimTemplates, resourceClaims } from '@compute-domains/controller/cache/resources';
import { DAEMON_SETS, type ObjectRef, PODS, type Resource } from '@compute-domains/kube/client/resource';
import type { ModelStore, Stored } from './model-store.ts';

export const DOMAIN_UID = 'domain-uid';
/** A live domain that takes nodes from the first. Its daemons are not run, and where there are no pods it has no spec. */
export const ANOTHER_DOMAIN_UID = 'another-domain';
export const DRIVER_NAMESPACE = 'driver';
export const DOMAIN: ObjectRef = { resource: DOMAINS, namespace: 'team', name: 'training' };
export const GANG_NAMESPACE = 'tenant';
export const CLAIM_API = 'resource.k8s.io/v1';
export const TEMPLATES: Resource = claimTemplates(CLAIM_API);
export const CLAIMS: Resource = resourceClaims(CLAIM_API);
export const JOBS: Resource = { apiVersion: 'batch/v1', kind: 'Job', plural: 'jobs' };
export const DAEMON_SET: ObjectRef = {
  resource: DAEMON_SETS,
  namespace: DRIVER_NAMESPACE,
  name: daemonSetName(DOMAIN_UID),
};
/** The kinds of a domain's children, and how many it has of each. */
export const CHILDREN: ReadonlyMap<Resource, number> = new Map([
  [TEMPLATES, 2],
  [DAEMON_SETS, 1],
]);
/** Few enough for a clique to overflow. */
export const MAX_NODES = 3;
/** Never, for less time than a world takes to settle, and for longer than any schedule. */
export const KEEP_WARM_SECONDS = [0, 4, 3600] as const;
/** The message of every error that a fault causes. Any other error in a log is a bug. */
export const INJECTED = 'injected';

/** The objects of one kind that have the first domain's label. */
export function ownedIn(server: ModelStore, resource: Resource): Stored[] {
  return server.list(resource).filter(({ metadata }) => metadata.labels?.[DOMAIN_LABEL] === DOMAIN_UID);
}

export function daemonPodsIn(server: ModelStore): Stored[] {
  return ownedIn(server, PODS);
}

/** The states that the schedules must reach for a clean run to mean anything. */
export const MILESTONES = [
  'domain Ready',
  'claim conflict',
  'entry guard failed',
  'repair conflict',
  'entry pruned',
  'entry withdrawn',
  'index lost',
  'clique full',
  'daemon yielded',
  'daemon outlived its pod',
  'daemon left cleanly',
  'daemon survived an exception',
  'reply lost',
  'write landed late',
  'write backed off',
  'leader changed',
  'takeover read',
  'withdrawal beside a slow request',
  'etcd restored',
  'domain torn down',
  'started early',
  'pod found a warm daemon',
  'warm daemon yielded',
  'pod woken',
  'teardown held',
  'dead hint swept',
  'busy DaemonSet updated',
  'labelled pod has its domain',
  "user's domain had the name",
  'automatic domain deleted',
  'pod held back by its closing domain',
  'queued pod held its domain',
] as const;
export type Milestone = (typeof MILESTONES)[number];

import { DOMAIN_LABEL, DOMAINS, HOLDER_DOMAIN, RESIDENT_DAEMON_SET } from '@compute-domains/api/names';
import { claimTemplates, resourceClaims } from '@compute-domains/controller/cache/resources';
import { DAEMON_SETS, type ObjectRef, type Resource } from '@compute-domains/kube/client/resource';
import type { ModelStore, Stored } from './model-store.ts';

export const DOMAIN_UID = 'domain-uid';
/** It takes turns with the first on the nodes, and is never deleted. Where there are no pods it has no spec. */
export const ANOTHER_DOMAIN_UID = 'another-domain';
export const DOMAIN_UIDS = [DOMAIN_UID, ANOTHER_DOMAIN_UID] as const;
export const DRIVER_NAMESPACE = 'driver';
export const DOMAIN: ObjectRef = { resource: DOMAINS, namespace: 'team', name: 'training' };
export const GANG_NAMESPACE = 'tenant';
export const CLAIM_API = 'resource.k8s.io/v1';
export const TEMPLATES: Resource = claimTemplates(CLAIM_API);
export const CLAIMS: Resource = resourceClaims(CLAIM_API);
export const JOBS: Resource = { apiVersion: 'batch/v1', kind: 'Job', plural: 'jobs' };
export const RESIDENTS: ObjectRef = { resource: DAEMON_SETS, namespace: DRIVER_NAMESPACE, name: RESIDENT_DAEMON_SET };
export const HOLDER: ObjectRef = { resource: DOMAINS, namespace: DRIVER_NAMESPACE, name: HOLDER_DOMAIN };
/** The kinds of a domain's children. Only an adopted domain has a DaemonSet. */
export const CHILDREN: ReadonlySet<Resource> = new Set([TEMPLATES, DAEMON_SETS]);
/** A label of GPU feature discovery, and one that every other node has for an operator to select by. */
export const GPU_LABEL = 'nvidia.com/gpu.present';
export const POOL_LABEL = 'pool';
/** Few enough for a clique to overflow. */
export const MAX_NODES = 3;
/** Never, for less time than a world takes to settle, and for longer than any schedule. */
export const KEEP_WARM_SECONDS = [0, 4, 3600] as const;
/** The message of every error that a fault causes. Any other error in a log is a bug. */
export const INJECTED = 'injected';

/** The name of a domain's claim template. */
export function channelOf(domainUID: string): string {
  return `channel-of-${domainUID}`;
}

export function domainWith(server: ModelStore, uid: string): Stored | undefined {
  return server.get(uid === DOMAIN_UID ? DOMAIN : { resource: DOMAINS, name: uid });
}

/** The objects of one kind that have a domain's label. */
export function ownedIn(server: ModelStore, resource: Resource, domainUID: string): Stored[] {
  return server.list(resource).filter(({ metadata }) => metadata.labels?.[DOMAIN_LABEL] === domainUID);
}

/** The domains whose nodes the resident DaemonSet avoids. */
export function adoptedDomainsIn(server: ModelStore): readonly string[] {
  const affinity = server.get(RESIDENTS)?.spec?.template?.spec?.affinity?.nodeAffinity;
  const [busy] = affinity?.requiredDuringSchedulingIgnoredDuringExecution?.nodeSelectorTerms ?? [];
  return busy?.matchExpressions?.find(({ operator }) => operator === 'NotIn')?.values ?? [];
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
  'idle daemon replaced',
  'daemon renewed its pod',
  'daemon outlived its DaemonSet',
  'node changed hands',
  'job came back',
  "peers' settings used",
  'restart recorded',
  'domain stayed adopted',
  'adopted DaemonSet retired',
  'labelled pod has its domain',
  "user's domain had the name",
  'automatic domain deleted',
  'pod held back by its closing domain',
  'queued pod held its domain',
] as const;
export type Milestone = (typeof MILESTONES)[number];

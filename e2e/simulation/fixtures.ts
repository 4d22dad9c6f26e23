import { DOMAINS } from '@compute-domains/api/names';
import { claimTemplates } from '@compute-domains/controller/children/manifests/claim-template';
import { DAEMON_SETS, type ObjectRef, type Resource } from '@compute-domains/kube/client/resource';

export const DOMAIN_UID = 'domain-uid';
/** A live domain that has no spec, so that it needs no children. Nodes can be relabelled for it. */
export const ANOTHER_DOMAIN_UID = 'another-domain';
export const DRIVER_NAMESPACE = 'driver';
export const DOMAIN: ObjectRef = { resource: DOMAINS, namespace: 'team', name: 'training' };
export const CLAIM_API = 'resource.k8s.io/v1';
export const TEMPLATES: Resource = claimTemplates(CLAIM_API);
/** The kinds of a domain's children, and how many it has of each. */
export const CHILDREN: ReadonlyMap<Resource, number> = new Map([
  [TEMPLATES, 2],
  [DAEMON_SETS, 1],
]);
/** Few enough for a clique to overflow. */
export const MAX_NODES = 3;
/** The message of every error that a fault causes. Any other error in a log is a bug. */
export const INJECTED = 'injected';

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
] as const;
export type Milestone = (typeof MILESTONES)[number];

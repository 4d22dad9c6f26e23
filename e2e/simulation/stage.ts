import type { CrdFlavor } from '@compute-domains/api/domain';
import { DOMAINS } from '@compute-domains/api/names';
import { claimTemplates } from '@compute-domains/controller/children/manifests/claim-template';
import type { ApiError } from '@compute-domains/kube/client/api-error';
import type { ObjectRef, Resource } from '@compute-domains/kube/client/resource';
import type { Write } from '@compute-domains/kube/client/write';
import type { ModelStore, Stored } from './model-store.ts';
import type { Request } from './process.ts';

export const DOMAIN_UID = 'domain-uid';
export const DRIVER_NAMESPACE = 'driver';
export const DOMAIN: ObjectRef = { resource: DOMAINS, namespace: 'team', name: 'training' };
export const CLAIM_API = 'resource.k8s.io/v1';
export const TEMPLATES: Resource = claimTemplates(CLAIM_API);
/** Few enough for a clique to overflow. */
export const MAX_NODES = 3;

/** A safeguard that is taken out, to show that the simulation notices. */
export type Sabotage = 'claim-guard' | 'repair-guard' | 'entry-guard' | 'unlabel-guard' | 'live-read';

/** The states that the schedules must reach for a clean run to mean anything. */
export const MILESTONES = [
  'domain Ready',
  'claim conflict',
  'entry guard failed',
  'repair conflict',
  'entry pruned',
  'entry demoted',
  'suspicion cleared by the live read',
  'index taken back',
  'index lost',
  'clique full',
  'entry inherited',
  'daemon outlived its pod',
  'daemon left cleanly',
  'reply lost',
  'write landed late',
  'both controllers wrote',
  'domain torn down',
] as const;
export type Milestone = (typeof MILESTONES)[number];

export type Author =
  | { readonly kind: 'controller' }
  | {
      readonly kind: 'daemon';
      readonly nodeName: string;
      /** The index under which its IMEX was ready when it sent the write. */
      readonly readyIndex: number | undefined;
    };

/** What the simulated programs share. */
export interface Stage {
  readonly server: ModelStore;
  readonly flavor: CrdFlavor;
  readonly sabotage: Sabotage | undefined;
  readonly strays: Request[];
  readonly now: number;
  reach(milestone: Milestone): void;
  /** Carries a program's write out at the server, and checks what it did. */
  land(author: Author, write: Write): Stored | ApiError;
}

/** Takes the resourceVersion, or the tests, out of a write. */
export function withoutGuard(write: Write): Write {
  if (write.verb === 'patch') return { ...write, body: write.body.filter(({ op }) => op !== 'test') };
  if (write.verb !== 'update' && write.verb !== 'merge') return write;
  const { metadata } = write.body as Stored;
  return { ...write, body: { ...write.body, metadata: { ...metadata, resourceVersion: undefined } } };
}

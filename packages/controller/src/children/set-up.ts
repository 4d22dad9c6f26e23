import { hasFinalizer } from '@compute-domains/api/children';
import { isTerminating } from '@compute-domains/api/meta';
import { DOMAINS } from '@compute-domains/api/names';
import type { ObjectRef } from '@compute-domains/kube/client/resource';
import type { DomainView, MetadataOnly } from '../cache/view.ts';
import type { Step } from '../executor.ts';
import type { ChildKind } from './child-kind.ts';
import { addFinalizer, create, releaseFinalizer } from './steps.ts';

export interface SetUpPlan {
  /** They do not depend on each other. Plan again after them. */
  readonly steps: readonly Step[];
  /** The children that do not exist, or are on their way out. */
  readonly missing: readonly ObjectRef[];
  /** Children with other settings than this controller's, left as they are for the sake of running jobs. */
  readonly outdated: readonly MetadataOnly[];
}

/** The next steps towards a live domain's children. */
export function planSetUp(view: DomainView, kinds: readonly ChildKind[]): SetUpPlan {
  const { domain } = view;
  const spec = domain?.spec;
  if (!domain || !spec || isTerminating(domain)) return { steps: [], missing: [], outdated: [] };
  const absent = kinds
    .flatMap((kind) => kind.desired(view, domain, spec))
    .filter(({ existing }) => existing.every(isTerminating));
  const missing = absent.map(({ ref }) => ref);
  // The finalizer comes first. Otherwise the domain could be deleted just after a child was made, and leave it behind.
  if (!hasFinalizer(domain)) return { steps: [addFinalizer(DOMAINS, domain)], missing, outdated: [] };

  const deletedByHand = view.children.filter((child) => isTerminating(child) && hasFinalizer(child));
  const updates = kinds.flatMap((kind) => kind.updates?.(view) ?? []);
  const steps = [
    ...deletedByHand.map((child) => releaseFinalizer(child.resource, child)),
    ...absent.filter(({ existing }) => existing.length === 0).map(({ ref, manifest }) => create(ref, manifest())),
    ...updates.flatMap((update) => update.steps),
  ];
  return { steps, missing, outdated: updates.flatMap((update) => update.outdated) };
}

import { hasFinalizer } from '@compute-domains/api/children';
import { isTerminating } from '@compute-domains/api/meta';
import { DOMAINS } from '@compute-domains/api/names';
import { teardownHold } from '@compute-domains/api/protection';
import { isHolder } from '@compute-domains/api/resident';
import type { ObjectRef } from '@compute-domains/kube/client/resource';
import type { DomainView } from '../cache/view.ts';
import type { Step } from '../executor.ts';
import type { ChildKind } from './child-kind.ts';
import { addFinalizer, create, releaseFinalizer } from './steps.ts';
import { planTeardown } from './teardown.ts';

export interface SetUpPlan {
  /** They do not depend on each other. Plan again after them. */
  readonly steps: readonly Step[];
  /** The children that do not exist, or are on their way out. */
  readonly missing: readonly ObjectRef[];
}

/** Whether a domain is to be kept running: it is live, or it has been deleted and its teardown is held. */
export function isKeptRunning({ domain, claims, unplacedPods }: DomainView, protectAll: boolean): boolean {
  return (
    domain !== undefined &&
    (!isTerminating(domain) || teardownHold(domain, claims, protectAll, unplacedPods) !== undefined)
  );
}

/**
 * The next steps towards the children of a domain that is kept running. One whose spec is invalid or unsupported is left alone.
 */
export function planSetUp(view: DomainView, kinds: readonly ChildKind[], protectAll: boolean): SetUpPlan {
  const { domain } = view;
  const spec = domain?.spec;
  if (!domain || !spec || !isKeptRunning(view, protectAll)) return { steps: [], missing: [] };
  // The holder needs no children. During a rollback NVIDIA's controller gives it some, and a finalizer that would keep it
  // after the chart has been uninstalled.
  if (isHolder(domain)) return { steps: planTeardown(view), missing: [] };
  const absent = kinds
    .flatMap((kind) => kind.desired(view, domain, spec))
    .filter(({ existing }) => existing.every(isTerminating));
  const missing = absent.map(({ ref }) => ref);
  // The finalizer comes first. Otherwise the domain could be deleted just after a child was made, and leave it behind.
  if (!hasFinalizer(domain)) return { steps: [addFinalizer(DOMAINS, domain)], missing };

  const deletedByHand = view.children.filter((child) => isTerminating(child) && hasFinalizer(child));
  const steps = [
    ...deletedByHand.map((child) => releaseFinalizer(child.resource, child)),
    ...absent.filter(({ existing }) => existing.length === 0).map(({ ref, manifest }) => create(ref, manifest())),
    ...kinds.flatMap((kind) => kind.updates(view)),
  ];
  return { steps, missing };
}

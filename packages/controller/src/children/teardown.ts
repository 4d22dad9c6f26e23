import { hasFinalizer } from '@compute-domains/api/children';
import { isTerminating } from '@compute-domains/api/meta';
import { CLIQUES, DOMAINS } from '@compute-domains/api/names';
import type { DaemonPod } from '@compute-domains/api/pod';
import { PODS } from '@compute-domains/kube/client/resource';
import type { DomainView } from '../cache/view.ts';
import type { Step } from '../executor.ts';
import { releaseFinalizer, remove, unlabelNode } from './steps.ts';

/**
 * The next stage in removing a domain that is being deleted, or what a dead one left. Each stage follows from what
 * exists, so a controller that is killed at any point leaves nothing that the next one cannot finish.
 */
export function planTeardown(view: DomainView): readonly Step[] {
  const { uid, domain, children, pods, cliques } = view;
  // A daemon that still serves the domain would create its clique again. A resident one on a dead node never takes its label off.
  const daemonsAreLeaving = pods.every((pod) => pod.terminating || pod.finished || (pod.resident && !pod.ready));
  const stages = [
    children.filter((child) => !isTerminating(child)).map((child) => remove(child.resource, child)),
    nodesToUnlabel(view).map((node) => unlabelNode(node.metadata.name, uid)),
    children.filter(hasFinalizer).map((child) => releaseFinalizer(child.resource, child)),
    pods.filter(isStranded).map((pod) => remove(PODS, pod)),
    cliques.filter((clique) => daemonsAreLeaving && !isTerminating(clique)).map((clique) => remove(CLIQUES, clique)),
    // The domain does not wait for its pods, because one on a dead node never goes.
    domain && hasFinalizer(domain) && children.length === 0 ? [releaseFinalizer(DOMAINS, domain)] : [],
  ];
  return stages.find((steps) => steps.length > 0) ?? [];
}

/**
 * Another operator's finalizer can keep a domain long after its teardown. While it exists, NVIDIA's plugin labels the node
 * of a waiting pod again at every try, so that label stays until the claim or the domain has gone.
 */
function nodesToUnlabel({ domain, nodes, claims }: DomainView): DomainView['nodes'] {
  if (!domain || hasFinalizer(domain)) return nodes;
  const claimed = new Set(claims.map(({ nodeName }) => nodeName));
  return nodes.filter((node) => !claimed.has(node.metadata.name));
}

/** A pod whose DaemonSet was deleted without it, and that nothing else will ever end. */
function isStranded({ ownerless, resident, terminating }: DaemonPod): boolean {
  return ownerless && !resident && !terminating;
}

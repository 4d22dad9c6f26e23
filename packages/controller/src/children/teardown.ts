import { CLIQUES, DOMAINS } from '@compute-domains/api/names';
import { DAEMON_SETS, PODS, type Resource } from '@compute-domains/kube/client/resource';
import { type DomainView, isStranded, isTerminating } from '../cache/view.ts';
import { hasFinalizer, releaseFinalizer, remove, type Step, unlabelNode } from './steps.ts';

/**
 * The next stage in removing a domain that is being deleted, or what a dead one left. Each stage follows from what
 * exists, so a controller that is killed at any point leaves nothing that the next one cannot finish.
 */
export function planTeardown(view: DomainView, templates: Resource): readonly Step[] {
  const children = [
    ...view.daemonSets.map((object) => ({ resource: DAEMON_SETS, object })),
    ...view.templates.map((object) => ({ resource: templates, object })),
  ];
  // A daemon whose pod is not yet terminating would create its clique again.
  const daemonsAreLeaving = view.pods.every((pod) => pod.terminating || pod.finished);
  const stages = [
    children.filter(({ object }) => !isTerminating(object)).map(({ resource, object }) => remove(resource, object)),
    view.nodes.map((node) => unlabelNode(node, view.uid)),
    children
      .filter(({ object }) => hasFinalizer(object))
      .map(({ resource, object }) => releaseFinalizer(resource, object)),
    view.pods.filter(isStranded).map((pod) => remove(PODS, pod)),
    view.cliques
      .filter((clique) => daemonsAreLeaving && !isTerminating(clique))
      .map((clique) => remove(CLIQUES, clique)),
    // It does not wait for the pods: one on a dead node never goes.
    view.domain && hasFinalizer(view.domain) && children.length === 0 ? [releaseFinalizer(DOMAINS, view.domain)] : [],
  ];
  return stages.find((steps) => steps.length > 0) ?? [];
}

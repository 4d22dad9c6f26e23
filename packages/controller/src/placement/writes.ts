import type { ComputeDomain } from '@compute-domains/api/domain';
import { DOMAINS, PLACEMENT_ANNOTATION, SCOUT_LABEL_PREFIX } from '@compute-domains/api/names';
import type { RackChoice } from '@compute-domains/api/rack-choice';
import { type KubeObject, NODES, PODS, refTo } from '@compute-domains/kube/client/resource';
import { pointer } from '@compute-domains/kube/client/write';
import type { Step } from '../executor.ts';

/**
 * Only for a pod that has no gate but ours, and no gate can be added to a pod. The API server refuses to change the node selection
 * of a pod that someone else has released meanwhile.
 */
export function release(pod: KubeObject, pinnedSpec: object = {}): Step {
  const subject = refTo(PODS, pod);
  const { uid } = pod.metadata;
  const spec = { schedulingGates: null, ...pinnedSpec };
  return {
    action: 'release',
    content: uid,
    subject,
    write: { verb: 'merge', target: subject, body: { metadata: { uid }, spec } },
  };
}

export function labelForScout(node: KubeObject, podUID: string, value: string | undefined): Step {
  const subject = refTo(NODES, node);
  const body = { metadata: { labels: { [SCOUT_LABEL_PREFIX + podUID]: value ?? null } } };
  const write = { verb: 'merge', target: subject, body } as const;
  return { action: `label for pod ${podUID}`, content: value ?? '', subject, write };
}

/** Of two leaders that choose at once, the test lets only one go on to release pods. */
export function storeChoices(domain: ComputeDomain, choices: ReadonlyMap<string, RackChoice>): Step {
  const subject = refTo(DOMAINS, domain);
  const path = pointer('metadata', 'annotations', PLACEMENT_ANNOTATION);
  const value = JSON.stringify(Object.fromEntries(choices));
  const body = [
    { op: 'test', path: pointer('metadata', 'uid'), value: domain.metadata.uid },
    { op: 'test', path, value: domain.metadata.annotations?.[PLACEMENT_ANNOTATION] ?? null },
    { op: 'add', path, value },
  ] as const;
  return { action: 'store the racks of', content: value, subject, write: { verb: 'patch', target: subject, body } };
}

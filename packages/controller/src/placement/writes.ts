import type { ComputeDomain } from '@compute-domains/api/domain';
import { DOMAINS, PLACEMENT_ANNOTATION, RACK_LABEL } from '@compute-domains/api/names';
import type { RackChoice } from '@compute-domains/api/rack-choice';
import { type KubeObject, PODS, refTo } from '@compute-domains/kube/client/resource';
import { pointer } from '@compute-domains/kube/client/write';
import type { Step } from '../executor.ts';

/**
 * Only for a pod that has no gate but ours, and no gate can be added to a pod. The API server refuses to change the node selector
 * of a pod that someone else has released meanwhile.
 */
export function release(pod: KubeObject, rack: string | undefined): Step {
  const subject = refTo(PODS, pod);
  const { uid } = pod.metadata;
  const spec = { schedulingGates: null, ...(rack && { nodeSelector: { [RACK_LABEL]: rack } }) };
  return {
    action: 'release',
    content: uid,
    subject,
    write: { verb: 'merge', target: subject, body: { metadata: { uid }, spec } },
  };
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

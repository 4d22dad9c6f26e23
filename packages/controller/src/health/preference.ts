import { UNHEALTHY_LABEL } from '@compute-domains/api/node-health';
import * as v from 'valibot';

const PREFERRED = 'preferredDuringSchedulingIgnoredDuringExecution';
const TERM = { weight: 100, preference: { matchExpressions: [{ key: UNHEALTHY_LABEL, operator: 'DoesNotExist' }] } };

const affinitySchema = v.looseObject({
  nodeAffinity: v.optional(v.looseObject({ [PREFERRED]: v.optional(v.array(v.unknown()), []) }), {}),
});

/** A pod's affinity with a preference for nodes that are not marked. Undefined if it has one about that mark already. */
export function preferHealthy<T extends object>(affinity: T | undefined): (Partial<T> & object) | undefined {
  const { nodeAffinity } = v.parse(affinitySchema, affinity ?? {});
  if (JSON.stringify(nodeAffinity).includes(JSON.stringify(UNHEALTHY_LABEL))) return undefined;
  const rest: Partial<T> = affinity ?? {};
  return { ...rest, nodeAffinity: { ...nodeAffinity, [PREFERRED]: [...nodeAffinity[PREFERRED], TERM] } };
}

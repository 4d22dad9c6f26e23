import type { Annotations } from '@compute-domains/api/annotations';
import { type Hint, hintOf } from '@compute-domains/api/hint';
import { metaSchema } from '@compute-domains/api/meta';
import { DOMAIN_LABEL, GPU_CLIENT_LABEL, isDnsLabel, RACK_LABEL } from '@compute-domains/api/names';
import type { KubeObject } from '@compute-domains/kube/client/resource';
import * as v from 'valibot';

/** What a resident daemon reads from its own Node. */
export interface OwnNode extends KubeObject {
  /** The domain in the label that NVIDIA's kubelet plugin sets. */
  readonly labelledFor: string | undefined;
  readonly hint: Hint | undefined;
  readonly isCordoned: boolean;
  /** Its GPU driver is about to be replaced, which waits for this pod to go. */
  readonly isPaused: boolean;
  /** The NVLink partition by the Node's label, which need not exist. */
  readonly rack: string | undefined;
  readonly annotations: Annotations;
}

const nodeSchema = v.object({
  metadata: metaSchema,
  spec: v.optional(v.object({ unschedulable: v.optional(v.boolean(), false) }), {}),
});

export function parseOwnNode(raw: unknown): OwnNode {
  const { metadata, spec } = v.parse(nodeSchema, raw);
  const { name, uid, resourceVersion, labels = {}, annotations } = metadata;
  // A UID becomes part of a clique's name, and a label can hold text that a name cannot.
  const [labelledFor = '', hint] = [labels[DOMAIN_LABEL], hintOf(metadata)];
  return {
    metadata: { name, uid, resourceVersion },
    labelledFor: isDnsLabel(labelledFor) ? labelledFor : undefined,
    hint: hint && isDnsLabel(hint.domainUID) ? hint : undefined,
    isCordoned: spec.unschedulable,
    isPaused: (labels[GPU_CLIENT_LABEL] ?? 'true') !== 'true',
    rack: labels[RACK_LABEL],
    annotations,
  };
}

/**
 * A hint is the controller's word to one node's daemon. It starts IMEX before NVIDIA's kubelet plugin has labelled the node,
 * and it keeps IMEX running for as long as the domain's status may still call the node Ready.
 */
import * as v from 'valibot';
import { readJsonAnnotation } from './annotations.ts';
import type { Meta } from './meta.ts';
import { HINT_ANNOTATION, HINT_LABEL } from './names.ts';

const hintSchema = v.object({
  domainUID: v.string(),
  /** As `namespace/name`. */
  domain: v.pipe(v.string(), v.maxLength(320)),
  /** False once the node's pod has gone and the status no longer lists the node. The keep-warm time runs from then. */
  inUse: v.boolean(),
  keepWarmMs: v.pipe(v.number(), v.minValue(0)),
  /** The domain has no pods. An operator has made it to test the node. */
  isRackCheck: v.optional(v.boolean()),
  /** Someone waits to hear of the daemon's links. */
  reportLinks: v.optional(v.boolean()),
});
export type Hint = v.InferOutput<typeof hintSchema>;

/** Removing the label is enough to withdraw a hint, so an annotation without its label means nothing. */
export function hintOf({ labels, annotations }: Pick<Meta, 'labels' | 'annotations'>): Hint | undefined {
  const hint = readJsonAnnotation(annotations, HINT_ANNOTATION, hintSchema);
  return hint?.domainUID === labels?.[HINT_LABEL] ? hint : undefined;
}

/** The metadata of a merge patch that sets a hint, or removes it. */
export function hintMetadata(hint: Hint | undefined): object {
  return {
    labels: { [HINT_LABEL]: hint?.domainUID ?? null },
    annotations: { [HINT_ANNOTATION]: hint ? JSON.stringify(hint) : null },
  };
}

import * as v from 'valibot';
import { CLIQUES_GATE } from './gates.ts';
import { type Meta, metaSchema } from './meta.ts';
import { DAEMON_CONTAINER } from './names.ts';

/** The DaemonSet of an adopted domain. NVIDIA's controller makes one for each domain, and so did release 0.1.0. */
export interface DomainDaemonSet {
  readonly metadata: Meta;
  readonly runsDaemon: boolean;
  readonly maxNodes: number | undefined;
  /** False when its daemons write `status.nodes` themselves: they have the gate off, or predate it. */
  readonly usesCliques: boolean;
  readonly claimTemplateName: string | undefined;
  /** By the DaemonSet controller's own count. */
  readonly hasPods: boolean;
  readonly hasReadyPods: boolean;
}

const count = v.optional(v.number(), 0);
const daemonSetSchema = v.object({
  metadata: metaSchema,
  spec: v.object({
    template: v.object({
      spec: v.object({
        containers: v.array(
          v.object({
            name: v.string(),
            env: v.optional(v.array(v.object({ name: v.string(), value: v.optional(v.string()) }))),
          }),
        ),
        resourceClaims: v.optional(v.array(v.object({ resourceClaimTemplateName: v.optional(v.string()) }))),
      }),
    }),
  }),
  status: v.optional(
    v.object({ desiredNumberScheduled: count, currentNumberScheduled: count, numberReady: count }),
    {},
  ),
});

export function parseDaemonSet(raw: unknown): DomainDaemonSet {
  const { metadata, spec, status } = v.parse(daemonSetSchema, raw);
  const { containers, resourceClaims } = spec.template.spec;
  const daemon = containers.find(({ name }) => name === DAEMON_CONTAINER);
  const variable = (name: string): string => daemon?.env?.find((entry) => entry.name === name)?.value ?? '';
  return {
    metadata,
    runsDaemon: daemon !== undefined,
    maxNodes: Number.parseInt(variable('MAX_NODES_PER_IMEX_DOMAIN'), 10) || undefined,
    usesCliques: variable('FEATURE_GATES')
      .split(',')
      .some((gate) => gate.trim() === `${CLIQUES_GATE}=true`),
    claimTemplateName: resourceClaims?.[0]?.resourceClaimTemplateName,
    hasPods: Boolean(status.desiredNumberScheduled || status.currentNumberScheduled),
    hasReadyPods: status.numberReady > 0,
  };
}

import * as v from 'valibot';
import { CLIQUES_GATE } from './gates.ts';
import { type Meta, metaSchema } from './meta.ts';
import { DAEMON_CONTAINER, HINT_LABEL, TEMPLATE_HASH_ANNOTATION } from './names.ts';

/** What all daemons of a clique must share, as it stands in their variables. Peers that differ refuse each other. */
export interface PeerSettings {
  readonly maxNodes: string;
  readonly dnsNameFormat: string;
  /** Empty when there are none. */
  readonly overrides: string;
}

/** What is kept of a domain's DaemonSet, whichever controller made it. */
export interface DomainDaemonSet {
  readonly metadata: Meta;
  readonly runsDaemon: boolean;
  readonly maxNodes: number | undefined;
  /** False when its daemons write `status.nodes` themselves: they have the gate off, or predate it. */
  readonly usesCliques: boolean;
  readonly claimTemplateName: string | undefined;
  /** By the DaemonSet controller's own count. */
  readonly hasPods: boolean;
  /** Some of its pods were made from an earlier template. */
  readonly hasOutdatedPods: boolean;
  /** It also runs on the nodes that have the hint for its domain. */
  readonly followsHints: boolean;
  /** Undefined when NVIDIA's controller made it: the name format of those daemons depends on their version. */
  readonly peerSettings: PeerSettings | undefined;
}

const count = v.optional(v.number(), 0);
const termSchema = v.object({ matchExpressions: v.optional(v.array(v.object({ key: v.string() })), []) });
const nodeAffinitySchema = v.object({
  requiredDuringSchedulingIgnoredDuringExecution: v.optional(v.object({ nodeSelectorTerms: v.array(termSchema) })),
});
const daemonSetSchema = v.object({
  metadata: metaSchema,
  spec: v.object({
    template: v.object({
      spec: v.object({
        affinity: v.optional(v.object({ nodeAffinity: v.optional(nodeAffinitySchema) })),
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
    v.object({
      observedGeneration: count,
      desiredNumberScheduled: count,
      currentNumberScheduled: count,
      updatedNumberScheduled: count,
    }),
    {},
  ),
});

export function parseDaemonSet(raw: unknown): DomainDaemonSet {
  const { metadata, spec, status } = v.parse(daemonSetSchema, raw);
  const { affinity, containers, resourceClaims } = spec.template.spec;
  const daemon = containers.find(({ name }) => name === DAEMON_CONTAINER);
  const env = daemon?.env ?? [];
  const variable = (name: string): string => env.find((entry) => entry.name === name)?.value ?? '';
  const peerSettings = {
    maxNodes: variable('MAX_NODES_PER_IMEX_DOMAIN'),
    dnsNameFormat: variable('DNS_NAME_FORMAT'),
    overrides: variable('IMEX_CONFIG_OVERRIDES'),
  };
  const isOurs = metadata.annotations?.[TEMPLATE_HASH_ANNOTATION] !== undefined;
  const terms = affinity?.nodeAffinity?.requiredDuringSchedulingIgnoredDuringExecution?.nodeSelectorTerms ?? [];
  // Just after the template has changed, the status still counts the pods against the old one.
  const updatedPods = status.observedGeneration < (metadata.generation ?? 0) ? 0 : status.updatedNumberScheduled;
  return {
    metadata,
    runsDaemon: daemon !== undefined,
    maxNodes: Number.parseInt(peerSettings.maxNodes, 10) || undefined,
    usesCliques: variable('FEATURE_GATES')
      .split(',')
      .some((gate) => gate.trim() === `${CLIQUES_GATE}=true`),
    claimTemplateName: resourceClaims?.[0]?.resourceClaimTemplateName,
    hasPods: Boolean(status.desiredNumberScheduled || status.currentNumberScheduled),
    hasOutdatedPods: updatedPods < status.currentNumberScheduled,
    followsHints: terms.some(({ matchExpressions }) => matchExpressions.some(({ key }) => key === HINT_LABEL)),
    peerSettings: isOurs && peerSettings.maxNodes && peerSettings.dnsNameFormat ? peerSettings : undefined,
  };
}

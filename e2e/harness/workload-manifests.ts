import type { V1JobSpec, V1PodSpec } from '@kubernetes/client-node';
import { GPU_RESOURCE, HOSTNAME_LABEL } from './nodes/node-manifest.ts';

export const WORKLOAD_LABEL = 'app';

export interface PodsOptions {
  /** The claim template that each pod gets its channel from. */
  readonly templateName: string;
  readonly count: number;
  readonly namespace?: string;
  readonly name?: string;
  /** The scheduler may choose only among these. */
  readonly nodes?: readonly { readonly name: string }[];
  /** For each pod. */
  readonly gpus?: number;
  /** Replaces fields of the pods' spec. */
  readonly spec?: Partial<V1PodSpec>;
}

export interface JobOptions extends PodsOptions {
  /** Replaces fields of the Job's spec. */
  readonly job?: Partial<V1JobSpec>;
}

function podSpec({ templateName, nodes, gpus, spec }: PodsOptions): V1PodSpec {
  const { resourceClaims = [{ name: 'channel', resourceClaimTemplateName: templateName }] } = spec ?? {};
  const resources = {
    claims: resourceClaims.map(({ name }) => ({ name })),
    limits: gpus ? { [GPU_RESOURCE]: String(gpus) } : undefined,
  };
  const matchExpressions = [{ key: HOSTNAME_LABEL, operator: 'In', values: nodes?.map(({ name }) => name) }];
  const nodeAffinity = {
    requiredDuringSchedulingIgnoredDuringExecution: { nodeSelectorTerms: [{ matchExpressions }] },
  };
  return {
    restartPolicy: 'Never',
    affinity: nodes && { nodeAffinity },
    resourceClaims,
    containers: [{ name: 'worker', image: 'worker:local', resources }],
    ...spec,
  };
}

export function podManifests(name: string, options: PodsOptions): object[] {
  return Array.from({ length: options.count }, (_, index) => ({
    metadata: { name: `${name}-${index}`, labels: { [WORKLOAD_LABEL]: name } },
    spec: podSpec(options),
  }));
}

export function jobManifest(name: string, options: JobOptions): object {
  const { count, job } = options;
  const template = { metadata: { labels: { [WORKLOAD_LABEL]: name } }, spec: podSpec(options) };
  return {
    metadata: { name },
    spec: { completionMode: 'Indexed', completions: count, parallelism: count, template, ...job },
  };
}

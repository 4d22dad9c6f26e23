import { metaSchema } from '@compute-domains/api/meta';
import { nodeRestartsOf } from '@compute-domains/api/restarts';
import type { Client } from '@compute-domains/kube/client/client';
import { NODES } from '@compute-domains/kube/client/resource';
import * as v from 'valibot';
import { GPU_RESOURCE, type Node } from '../report/workload/surroundings.ts';
import { listIfAllowed } from './access.ts';

const words = v.optional(v.string(), '');
const nodeSchema = v.object({
  metadata: metaSchema,
  spec: v.optional(
    v.object({
      unschedulable: v.optional(v.boolean(), false),
      taints: v.optional(v.array(v.object({ key: v.string(), value: words, effect: v.string() })), []),
    }),
    {},
  ),
  status: v.optional(
    v.object({
      allocatable: v.optional(v.record(v.string(), v.unknown()), {}),
      conditions: v.optional(v.array(v.object({ type: v.string(), status: v.string(), message: words })), []),
    }),
    {},
  ),
});

export function parseNode(raw: unknown): Node {
  const { metadata, spec, status } = v.parse(nodeSchema, raw);
  const unready = status.conditions.find((condition) => condition.type === 'Ready' && condition.status !== 'True');
  return {
    name: metadata.name,
    labels: metadata.labels ?? {},
    taints: spec.taints,
    cordoned: spec.unschedulable,
    gpus: Number(status.allocatable[GPU_RESOURCE]) || 0,
    notReady: unready && (unready.message || `its Ready condition is ${unready.status}`),
    restarts: nodeRestartsOf(metadata.annotations),
  };
}

export async function readNodes(client: Client): Promise<ReadonlyMap<string, Node> | undefined> {
  const nodes = await listIfAllowed(client, { resource: NODES }, parseNode);
  return nodes && new Map(nodes.map((node) => [node.name, node]));
}

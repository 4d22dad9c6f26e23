/** What a pod asks of a node, of every resource. */
import * as v from 'valibot';
import { type Amounts, peakRequestsOf } from './gpus.ts';

const DECIMAL: Readonly<Record<string, number>> = { n: -9, u: -6, m: -3, k: 3, M: 6, G: 9, T: 12, P: 15, E: 18 };

/** In thousandths, rounded up as the scheduler does for CPUs, so that sums are exact. The API server has validated the text. */
function thousandthsOf(quantity: unknown): number {
  const [, digits = '', suffix = ''] = /^(.*?)([KMGTPE]i|[numkMGTPE])?$/.exec(String(quantity)) ?? [];
  const binary = suffix.length === 2 ? 1024 ** ('KMGTPE'.indexOf(suffix.charAt(0)) + 1) : 1;
  const amount = Number(digits) * binary * 10 ** ((DECIMAL[suffix] ?? 0) + 3);
  return Math.ceil(Number(amount.toPrecision(15))) || 0;
}

export function inThousandths(quantities: Readonly<Record<string, unknown>>): Amounts {
  return Object.fromEntries(Object.entries(quantities).map(([name, quantity]) => [name, thousandthsOf(quantity)]));
}

export function sumOf(amounts: readonly Amounts[]): Amounts {
  const sum: Record<string, number> = {};
  for (const each of amounts) {
    for (const [name, amount] of Object.entries(each)) if (amount > 0) sum[name] = (sum[name] ?? 0) + amount;
  }
  return sum;
}

const quantities = v.optional(v.record(v.string(), v.unknown()), {});
const podLevelSchema = v.object({
  overhead: quantities,
  resources: v.optional(v.object({ requests: quantities }), {}),
});

const portSchema = v.object({
  hostPort: v.optional(v.number(), 0),
  hostIP: v.optional(v.string(), ''),
  protocol: v.optional(v.string(), 'TCP'),
});
const containersSchema = v.optional(
  v.array(v.object({ restartPolicy: v.optional(v.string()), ports: v.optional(v.array(portSchema), []) })),
  [],
);
const portsSchema = v.object({ containers: containersSchema, initContainers: containersSchema });

/** A port of the host counts as a resource of which each node has one. No real resource has a space in its name. */
const HOST_PORT = 'hostPort ';

export function isHostPort(resource: string): boolean {
  return resource.startsWith(HOST_PORT);
}

function hostPortsOf(podSpec: unknown): Amounts {
  const { containers, initContainers } = v.parse(portsSchema, podSpec);
  const lasting = [...containers, ...initContainers.filter(({ restartPolicy }) => restartPolicy === 'Always')];
  const ports = lasting.flatMap(({ ports }) => ports.filter(({ hostPort }) => hostPort > 0));
  return Object.fromEntries(
    ports.map(({ protocol, hostIP, hostPort }) => [`${HOST_PORT}${protocol} ${hostIP || '0.0.0.0'}:${hostPort}`, 1000]),
  );
}

/** In thousandths, with the pod itself and its host ports. A request of the pod as a whole takes the place of its containers'. */
export function requestsOf(podSpec: unknown): Amounts {
  const { overhead, resources } = v.parse(podLevelSchema, podSpec);
  const own = { ...peakRequestsOf(podSpec, inThousandths), ...inThousandths(resources.requests) };
  return sumOf([own, inThousandths(overhead), hostPortsOf(podSpec), { pods: 1000 }]);
}

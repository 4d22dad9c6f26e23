/** Parsers for the objects that only the plugin reads. Each returns undefined for one that does not concern it. */
import { type Meta, metaSchema } from '@compute-domains/api/meta';
import { CONTROLLER_NAME } from '@compute-domains/api/names';
import { READY_REASONS } from '@compute-domains/api/reasons';
import * as v from 'valibot';
import type { ControllerDeployment, ControllerLease } from '../report/controllers.ts';
import type { ReadyEvent } from '../report/snapshot.ts';

const text = v.optional(v.string());

export function parseMeta(raw: unknown): Meta {
  return v.parse(v.object({ metadata: metaSchema }), raw).metadata;
}

const eventSchema = v.object({
  metadata: metaSchema,
  involvedObject: v.object({ uid: v.string() }),
  source: v.object({ component: v.literal(CONTROLLER_NAME) }),
  reason: v.picklist(READY_REASONS),
  message: v.optional(v.string(), ''),
});

export function parseReadyEvent(raw: unknown): ReadyEvent | undefined {
  const event = v.safeParse(eventSchema, raw);
  if (!event.success) return undefined;
  const { metadata, involvedObject, reason, message } = event.output;
  return { domainUID: involvedObject.uid, resourceVersion: metadata.resourceVersion, reason, message };
}

const words = v.optional(v.array(v.string()), []);
const deploymentSchema = v.object({
  metadata: metaSchema,
  spec: v.object({
    replicas: v.optional(v.number(), 1),
    template: v.object({
      spec: v.object({
        containers: v.array(
          v.object({
            command: words,
            args: words,
            env: v.optional(v.array(v.object({ name: v.string(), value: text })), []),
          }),
        ),
      }),
    }),
  }),
  status: v.optional(v.object({ readyReplicas: v.optional(v.number(), 0) }), {}),
});

/**
 * Recognises a controller by its command. This project and NVIDIA's share that, while names and labels differ from
 * chart to chart.
 */
export function parseControllerDeployment(raw: unknown): ControllerDeployment | undefined {
  const { metadata, spec, status } = v.parse(deploymentSchema, raw);
  const { name, namespace = '' } = metadata;
  for (const { command, args, env } of spec.template.spec.containers) {
    const line = [...command, ...args].join(' ');
    if (!/(^|[\s/])compute-domain-controller(\s|$)/.test(line)) continue;
    const setting = (flag: string, fallback: string): string => {
      const given = new RegExp(`\\s--?${flag}(?:[= ]([^-\\s]\\S*)|(?=\\s|$))`).exec(line);
      if (given) return given[1] ?? 'true';
      const variable = env.findLast((entry) => entry.name === flag.toUpperCase().replaceAll('-', '_'));
      // A variable without a value is filled from a pod field. Charts do that only for the pod's own namespace.
      return (variable && (variable.value ?? (flag.endsWith('namespace') ? namespace : ''))) || fallback;
    };
    const isOn = (flag: string): boolean => /^(1|t|true)$/i.test(setting(flag, 'false'));
    const leaseNamespace = setting('leader-election-lease-lock-namespace', 'default');
    const leaseName = setting('leader-election-lease-lock-name', 'nvidia-compute-domain-controller');
    const lease = isOn('leader-election-enabled') ? `${leaseNamespace}/${leaseName}` : undefined;
    const hostManaged = setting('imex-mode', 'driverManaged') === 'hostManaged';
    const counts = { replicas: spec.replicas, readyReplicas: status.readyReplicas };
    return { namespace, name, ...counts, lease, hostManaged, automaticDomains: isOn('automatic-domains') };
  }
  return undefined;
}

const leaseSchema = v.object({
  metadata: metaSchema,
  spec: v.optional(
    v.object({
      holderIdentity: v.optional(v.string(), ''),
      leaseDurationSeconds: v.optional(v.number(), 15),
      renewTime: v.nullish(v.string(), ''),
    }),
    {},
  ),
});

export function parseControllerLease(raw: unknown, now: Date): ControllerLease {
  const { metadata, spec } = v.parse(leaseSchema, raw);
  const durationMs = spec.leaseDurationSeconds * 1000;
  return {
    namespace: metadata.namespace ?? '',
    name: metadata.name,
    // The holder is `<pod>-<uuid>`.
    holder: spec.holderIdentity.replace(/[-_][0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$/, ''),
    renewTime: spec.renewTime,
    durationMs,
    live: spec.holderIdentity !== '' && Math.abs(now.getTime() - Date.parse(spec.renewTime)) <= durationMs,
  };
}

import { metaSchema } from '@compute-domains/api/meta';
import { countOf, firstFew } from '@compute-domains/api/text';
import * as v from 'valibot';
import type { ControllerReport } from '../documents.ts';
import { listOf, words } from './metadata.ts';

interface Named {
  readonly namespace?: string | undefined;
  readonly name: string;
}

export interface ControllerDeployment extends Named {
  readonly namespace: string;
  readonly images: readonly string[];
  readonly replicas: number;
  readonly readyReplicas: number;
  /** As `namespace/name`; undefined without leader election. */
  readonly lease: string | undefined;
  readonly hostManaged: boolean;
  readonly automaticDomains: boolean;
  /** It is this project's, and keeps a daemon on each node. */
  readonly keepsResidents: boolean;
}

export interface ControllerLease extends Named {
  /** Empty when nobody holds it. */
  readonly holder: string;
  readonly renewTime: string;
  readonly durationMs: number;
  readonly live: boolean;
}

/** Every sign of a ComputeDomain controller, this project's or NVIDIA's. */
export interface Controllers {
  readonly deployments: readonly ControllerDeployment[];
  readonly leases: readonly ControllerLease[];
  /** They wait for a lease that never ends, so they are in neither list above. */
  readonly parked?: readonly ControllerDeployment[];
  /** Whether Deployments and leases could be read wherever a controller might be. */
  readonly exhaustive: boolean;
}

const containerSchema = v.object({
  image: words,
  command: listOf(v.string()),
  args: listOf(v.string()),
  env: listOf(v.object({ name: v.string(), value: v.optional(v.string()) })),
});
export const templateOfContainers = v.object({ spec: v.looseObject({ containers: v.array(containerSchema) }) });
const deploymentSchema = v.object({
  metadata: metaSchema,
  spec: v.object({ replicas: v.optional(v.number(), 1), template: templateOfContainers }),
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
    const images = spec.template.spec.containers.map(({ image }) => image);
    const modes = {
      hostManaged,
      automaticDomains: isOn('automatic-domains'),
      keepsResidents: setting('cd-daemon-service-account-name', '') !== '',
    };
    return { namespace, name, ...counts, images, lease, ...modes };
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

export function keyOf({ namespace, name }: Named): string {
  return `${namespace}/${name}`;
}

export function judgeControllers({ deployments, leases, exhaustive }: Controllers): ControllerReport {
  const held = leases.find(({ live }) => live);
  if (held) return { state: 'Live', message: `${held.holder} holds lease ${keyOf(held)}` };
  const isUnseen = (key: string): boolean => !exhaustive && !leases.some((lease) => keyOf(lease) === key);
  const running = deployments.find(({ lease, readyReplicas }) => readyReplicas > 0 && (!lease || isUnseen(lease)));
  if (running) {
    const lease = running.lease ? 'its lease could not be read' : 'it uses no lease';
    return { state: 'Live', message: `Deployment ${keyOf(running)} is running; ${lease}` };
  }
  const signs = [
    ...deployments.map(
      (found) => `Deployment ${keyOf(found)} has ${found.readyReplicas} of ${countOf(found.replicas, 'replica')} ready`,
    ),
    ...leases.map((lease) =>
      lease.holder
        ? `lease ${keyOf(lease)} was last renewed at ${lease.renewTime.replace(/\.\d+/, '')} by ${lease.holder}`
        : `nobody holds lease ${keyOf(lease)}`,
    ),
  ];
  // The chart creates its lease empty, so one that was never held is no sign of a controller.
  const hasRun = deployments.length > 0 || leases.some(({ renewTime }) => renewTime !== '');
  if (hasRun) return { state: 'Down', message: `no controller is leading: ${firstFew(signs)}` };
  // One that runs outside the cluster, without a lease, leaves no sign; so this is not Down.
  const message = exhaustive ? 'no Deployment runs a controller, and none has held a lease' : NOT_ALLOWED;
  return { state: 'Unknown', message };
}

export const NOT_ALLOWED = 'you may not read its Deployment or its lease';

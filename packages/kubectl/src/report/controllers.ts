import { countOf, firstFew } from '@compute-domains/api/text';
import type { ControllerReport } from './documents.ts';

interface Named {
  readonly namespace: string;
  readonly name: string;
}

export interface ControllerDeployment extends Named {
  readonly replicas: number;
  readonly readyReplicas: number;
  /** As `namespace/name`; undefined without leader election. */
  readonly lease: string | undefined;
  readonly hostManaged: boolean;
  readonly automaticDomains: boolean;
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
  /** Whether Deployments and leases could be read wherever a controller might be. */
  readonly exhaustive: boolean;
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

/** Each controller that acts, or will once its pods are up. Those that share a lease take turns, and count once. */
export function actingControllers({ deployments, leases }: Controllers): string[] {
  const acting = new Map<string, string>();
  for (const lease of leases) if (lease.live) acting.set(keyOf(lease), `${lease.holder} (lease ${keyOf(lease)})`);
  for (const deployment of deployments) {
    const { lease, replicas } = deployment;
    const name = `Deployment ${keyOf(deployment)}`;
    if (lease && replicas > 0) acting.set(lease, `${name} (lease ${lease})`);
    else if (replicas > 0) acting.set(name, `${name} (no lease)`);
    if (!lease && replicas > 1) acting.set(`${name} again`, `its ${countOf(replicas - 1, 'other replica')}`);
  }
  return [...acting.values()];
}

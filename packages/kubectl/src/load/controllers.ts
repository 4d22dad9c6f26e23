import { LEASES, type Resource } from '@compute-domains/kube/client/resource';
import { systemClock as clock, sleep } from '@compute-domains/service/clock';
import type { Session } from '../session.ts';
import {
  type ControllerLease,
  type Controllers,
  keyOf,
  parseControllerDeployment,
  parseControllerLease,
} from '../state/controllers.ts';
import { ifAllowed, listAll, type Reader, type Search, search } from './access.ts';

export const DEPLOYMENTS: Resource = { apiVersion: 'apps/v1', kind: 'Deployment', plural: 'deployments' };

/** Matches the default lease names of this chart and NVIDIA's. It finds a controller that runs without a Deployment. */
const USUAL_LEASE = /(compute-domain|dra-driver.*nvidia|nvidia.*dra-driver).*controller$/;
/** The holder of the lease that keeps the GPU Operator's controller from leading, since that cannot be scaled to zero. */
const PARKED = 'compute-domains-parked';
const USUAL_DRIVER_NAMESPACES = ['dra-driver-nvidia-gpu', 'nvidia-dra-driver-gpu', 'gpu-operator', 'nvidia'];

/** Where to look for the driver when the user may not read across the cluster. */
export function likelyNamespaces({ driverNamespace, homeNamespace }: Session): string[] {
  return driverNamespace ? [driverNamespace] : [...USUAL_DRIVER_NAMESPACES, homeNamespace];
}

/** Looks in the driver's namespaces first, which spares a list of every Deployment in the cluster. */
export async function readControllers(session: Session, driverNamespaces: readonly string[]): Promise<Controllers> {
  const { reader } = session;
  const fallbacks = [...driverNamespaces, ...likelyNamespaces(session)];
  const nearby = await listAll(
    reader,
    driverNamespaces.map((namespace) => ({ resource: DEPLOYMENTS, namespace })),
    parseControllerDeployment,
  );
  const deployments = nearby?.some(({ readyReplicas }) => readyReplicas > 0)
    ? { found: nearby, exhaustive: true }
    : await search(reader, fallbacks, { resource: DEPLOYMENTS }, parseControllerDeployment);

  const named = new Set(deployments.found.map(({ lease }) => lease));
  const leases: Search<ControllerLease> = await search(
    reader,
    [...deployments.found.map(({ namespace }) => namespace), ...fallbacks],
    // That namespace holds one heartbeat lease for each node, which would be a long list of no interest here.
    { resource: LEASES, fieldSelector: 'metadata.namespace!=kube-node-lease' },
    (raw) => {
      const lease = parseControllerLease(raw, clock.date());
      return named.has(keyOf(lease)) || USUAL_LEASE.test(lease.name) ? lease : undefined;
    },
  );
  const parking = new Set<string | undefined>(leases.found.filter(({ holder }) => holder === PARKED).map(keyOf));
  const contested = leases.found.filter((lease) => !parking.has(keyOf(lease)));
  const anyLive = contested.some(({ live }) => live);
  return {
    deployments: deployments.found.filter(({ lease }) => !parking.has(lease)),
    parked: deployments.found.filter(({ lease }) => parking.has(lease)),
    leases: anyLive ? contested : await Promise.all(contested.map((lease) => observeRenewal(reader, lease))),
    exhaustive: deployments.exhaustive && leases.exhaustive,
  };
}

const POLL_MS = 250;
const LONGEST_OBSERVATION_MS = 5000;

/**
 * If the user's clock is wrong, a live lease can look expired. So the lease is watched for a moment, and counts as live
 * if it is renewed meanwhile.
 */
async function observeRenewal(reader: Reader, lease: ControllerLease): Promise<ControllerLease> {
  const { namespace, name, holder, renewTime, durationMs } = lease;
  // By default a leader renews 7.5 times in one lease duration, so a fifth of it is long enough to see a renewal.
  const until = clock.now() + Math.min(LONGEST_OBSERVATION_MS, durationMs / 5);
  while (holder !== '' && clock.now() < until) {
    await sleep(clock, POLL_MS);
    const raw = await ifAllowed(reader.get({ resource: LEASES, namespace, name }));
    if (raw === undefined) break;
    const current = parseControllerLease(raw, clock.date());
    if (current.renewTime !== renewTime) return { ...current, live: current.holder !== '' };
  }
  return lease;
}

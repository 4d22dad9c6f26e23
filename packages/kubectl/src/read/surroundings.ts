import { parseDomain } from '@compute-domains/api/domain';
import { DOMAINS } from '@compute-domains/api/names';
import type { Client } from '@compute-domains/kube/client/client';
import {
  DAEMON_SETS,
  JOBS,
  PODS,
  REPLICA_SETS,
  type Resource,
  STATEFUL_SETS,
} from '@compute-domains/kube/client/resource';
import {
  type ClusterObjects,
  hasEnded,
  lacksGpus,
  type NamespaceObjects,
  type Pod,
  type PodOwner,
} from '../report/workload/surroundings.ts';
import { listIfAllowed } from './access.ts';
import { readClaims, readClaimTemplates, readDeviceClasses, readDevices } from './devices.ts';
import { readEvents } from './events.ts';
import { readNodes } from './nodes.ts';
import { parsePod, parsePodOwner } from './pods.ts';

export const POD_OWNERS: readonly Resource[] = [JOBS, REPLICA_SETS, STATEFUL_SETS, DAEMON_SETS];

/**
 * Pods are read before what they refer to, and claims before domains. In the other order, an object that was created
 * between the two reads would look missing.
 */
export async function readNamespace(client: Client, namespace: string): Promise<NamespaceObjects> {
  const [pods, owners] = await Promise.all([
    listIfAllowed(client, { resource: PODS, namespace }, parsePod),
    readOwners(client, namespace),
  ]);
  const [claims, templates, events] = await Promise.all([
    readClaims(client, namespace),
    readClaimTemplates(client, namespace),
    readEvents(client, [namespace]),
  ]);
  const domains = await listIfAllowed(client, { resource: DOMAINS, namespace }, parseDomain);
  return { namespace, domains, pods, owners, claims, templates, events };
}

/** Those of the kinds that the user may list; undefined if that is none. */
async function readOwners(client: Client, namespace: string): Promise<PodOwner[] | undefined> {
  const lists = await Promise.all(
    POD_OWNERS.map((resource) =>
      listIfAllowed(client, { resource, namespace }, (raw) => parsePodOwner(raw, resource.kind)),
    ),
  );
  return lists.some(Boolean) ? lists.flatMap((list) => list ?? []) : undefined;
}

/**
 * What it takes to explain why the given pods wait. Nodes are read before claims. In the other order, the label of a node
 * that has just been claimed would look left over, and the advice to remove it would stop IMEX under a job.
 */
export async function readCluster(client: Client, pods: readonly Pod[]): Promise<ClusterObjects> {
  const nodes = await readNodes(client);
  const [devices, deviceClasses, claims, gpuPods] = await Promise.all([
    readDevices(client),
    readDeviceClasses(client),
    readClaims(client, undefined),
    pods.some(lacksGpus) ? readGpuPods(client) : undefined,
  ]);
  const domains = await listIfAllowed(client, { resource: DOMAINS }, parseDomain);
  return { nodes, devices, deviceClasses: deviceClasses === 'unserved' ? [] : deviceClasses, domains, claims, gpuPods };
}

export function readGpuPods(client: Client): Promise<Pod[] | undefined> {
  return listIfAllowed(client, { resource: PODS, fieldSelector: 'spec.nodeName!=' }, (raw) => {
    const pod = parsePod(raw);
    return pod.gpus > 0 && !hasEnded(pod) ? pod : undefined;
  });
}

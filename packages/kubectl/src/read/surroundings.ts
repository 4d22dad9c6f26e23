import { parseDomain } from '@compute-domains/api/domain';
import { DOMAINS } from '@compute-domains/api/names';
import type { Client } from '@compute-domains/kube/client/client';
import { PODS } from '@compute-domains/kube/client/resource';
import {
  type ClusterObjects,
  hasEnded,
  lacksGpus,
  type NamespaceObjects,
  type Pod,
} from '../report/workload/surroundings.ts';
import { listIfAllowed } from './access.ts';
import { readClaims, readClaimTemplates, readDeviceClasses, readDevices } from './devices.ts';
import { readEvents } from './events.ts';
import { readNodes } from './nodes.ts';
import { parsePod } from './pods.ts';
import { readOwners } from './workloads.ts';

/**
 * Pods are read before what they refer to, and claims before domains. In the other order, an object that was created
 * between the two reads would look missing.
 */
export async function readNamespace(client: Client, namespace: string, kind?: string): Promise<NamespaceObjects> {
  const pods = await listIfAllowed(client, { resource: PODS, namespace }, parsePod);
  const [owners, claims, templates, events] = await Promise.all([
    readOwners(client, namespace, pods ?? [], kind),
    readClaims(client, namespace),
    readClaimTemplates(client, namespace),
    readEvents(client, [namespace]),
  ]);
  const domains = await listIfAllowed(client, { resource: DOMAINS, namespace }, parseDomain);
  return { namespace, domains, pods, ...owners, claims, templates, events };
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

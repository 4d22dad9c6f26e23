import { parseDomain } from '@compute-domains/api/domain';
import { DOMAINS, RACK_LABEL } from '@compute-domains/api/names';
import { NODES } from '@compute-domains/kube/client/resource';
import { systemClock } from '@compute-domains/service/clock';
import { groupBy } from '../report/group.ts';
import { type Fleet, racksOf } from '../report/racks.ts';
import { findSplit, type JobNode, racksSpanned, type Split } from '../report/split.ts';
import type { Node } from '../report/workload/surroundings.ts';
import type { Session } from '../session.ts';
import { ifAllowed, search } from './access.ts';
import { readClaims, readDevices } from './devices.ts';
import { parseNode } from './nodes.ts';
import { readGpuPods } from './surroundings.ts';

/** The nodes that belong to a rack. It rejects when the user may not list nodes. */
export async function readRackNodes({ client }: Session, selector?: string): Promise<Node[]> {
  const labelSelector = selector ? `${RACK_LABEL},${selector}` : RACK_LABEL;
  return (await client.list({ resource: NODES, labelSelector }, parseNode)).items;
}

/** Domains are read last. In another order, one that was created meanwhile would make its nodes' labels look stale. */
export async function readFleet({ client, homeNamespace }: Session, nodes: readonly Node[]): Promise<Fleet> {
  const [claims, devices, gpuPods] = await Promise.all([
    readClaims(client, undefined),
    readDevices(client),
    readGpuPods(client),
  ]);
  const { found, exhaustive } = await search(client, [homeNamespace], { resource: DOMAINS }, parseDomain);
  const gpuNodes = gpuPods && new Set(gpuPods.flatMap(({ nodeName }) => nodeName ?? []));
  return { nodes, domains: found, hasAllDomains: exhaustive, claims, devices, gpuNodes };
}

/** Reading the fleet lists every pod, so it is done only for a job that spans racks and is no larger than one. */
export async function readSplit(session: Session, jobNodes: readonly JobNode[]): Promise<Split | undefined> {
  if (racksSpanned(jobNodes) < 2) return undefined;
  const nodes = (await ifAllowed(readRackNodes(session))) ?? [];
  const racks = [...groupBy(nodes, ({ labels }) => labels[RACK_LABEL]).values()];
  if (racks.every(({ length }) => length < jobNodes.length)) return undefined;
  const fleet = await readFleet(session, nodes);
  // Without the claims and the pods, a node that is in use could pass for free.
  return fleet.claims && fleet.gpuNodes && findSplit(racksOf(fleet, [], systemClock.date()), jobNodes);
}

/** What a Ready row rests on, read straight from the store. It shares no logic with the product. */
import type { StatusNode } from '@compute-domains/api/domain';
import { CLIQUES, DOMAIN_LABEL } from '@compute-domains/api/names';
import { PODS } from '@compute-domains/kube/client/resource';
import { ownedIn } from './fixtures.ts';
import type { ModelStore, Stored } from './model-store.ts';

export function podWith(server: ModelStore, address: string): Stored | undefined {
  return server.list(PODS).find(({ status }) => status?.podIP === address);
}

export function podBacks(server: ModelStore, domainUID: string, { ipAddress }: StatusNode): boolean {
  const pod = podWith(server, ipAddress);
  if (pod?.metadata.labels?.[DOMAIN_LABEL] !== domainUID) return false;
  return pod.status?.conditions?.[0]?.status === 'True' && !pod.metadata.deletionTimestamp;
}

export function entryBacks(server: ModelStore, domainUID: string, row: StatusNode): boolean {
  const entries = ownedIn(server, CLIQUES, domainUID).flatMap(({ daemons = [] }) => daemons);
  return entries.some(
    ({ ipAddress, index, status }) => ipAddress === row.ipAddress && index === row.index && status === 'Ready',
  );
}

/** Reads what the programs tell an operator besides the status. */
import { EVENTS, fieldEquals } from '@compute-domains/kube/client/resource';
import type { CoreV1Event } from '@kubernetes/client-node';
import type { Api } from '../harness/control-plane/api.ts';

/** A domain's events as `Type Reason`, oldest first. */
export async function eventsOf(api: Api, domainUID: string): Promise<string[]> {
  const selection = { resource: EVENTS, fieldSelector: fieldEquals('involvedObject.uid', domainUID) };
  return ((await api.list(selection)) as CoreV1Event[])
    .sort((a, b) => Number(a.metadata.resourceVersion) - Number(b.metadata.resourceVersion))
    .map(({ type, reason }) => `${type} ${reason}`);
}

/** Prometheus text as values by series, such as `name{label="value"}`. */
export function samplesOf(text: string): Record<string, number> {
  return Object.fromEntries([...text.matchAll(/^(\w.*) (\S+)$/gm)].map(([, series, value]) => [series, Number(value)]));
}

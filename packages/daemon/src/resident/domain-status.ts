/** The one read of a ComputeDomain that a daemon makes. It is rare, since a hint usually gives the same answer. */
import { DOMAINS, isDnsLabel, isDnsSubdomain } from '@compute-domains/api/names';
import { isRefusal } from '@compute-domains/kube/client/api-error';
import type { Client } from '@compute-domains/kube/client/client';
import { messageOf } from '@compute-domains/service/errors';
import type { Logger } from '@compute-domains/service/log';
import * as v from 'valibot';

const domainSchema = v.object({
  metadata: v.object({ uid: v.string(), deletionTimestamp: v.optional(v.string()) }),
  status: v.optional(
    v.object({ nodes: v.nullish(v.array(v.object({ name: v.string(), status: v.optional(v.string()) })), []) }),
    {},
  ),
});

export interface StatusQuery {
  readonly client: Client;
  readonly log: Logger;
  readonly domainUID: string;
  /** As `namespace/name`. It is empty if no hint has named it. */
  readonly domain: string;
  readonly nodeName: string;
}

/** Whether the domain's status may call the node Ready, so that the kubelet plugin would release a pod there. */
export async function mayBeListedReady(query: StatusQuery, signal: AbortSignal): Promise<boolean> {
  const { client, log, domainUID, nodeName } = query;
  const [namespace = '', name = ''] = query.domain.split('/');
  if (!isDnsLabel(namespace) || !isDnsSubdomain(name)) return false;
  try {
    const raw = await client.get({ resource: DOMAINS, namespace, name }, { signal });
    if (!raw) return false;
    const { metadata, status } = v.parse(domainSchema, raw);
    // No one keeps the status of a domain that is being torn down.
    if (metadata.uid !== domainUID || metadata.deletionTimestamp) return false;
    return status.nodes.some((row) => row.name === nodeName && row.status === 'Ready');
  } catch (error) {
    if (!signal.aborted) log.warn("cannot read the domain's status", { error: messageOf(error) });
    // A missing right does not come by waiting, and IMEX would run for ever.
    return !isRefusal(error);
  }
}

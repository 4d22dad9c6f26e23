import { type ComputeDomain, parseDomain } from '@compute-domains/api/domain';
import { DOMAINS, GROUP } from '@compute-domains/api/names';
import { firstFew } from '@compute-domains/api/text';
import { hasCode } from '@compute-domains/kube/client/api-error';
import type { Client, Selection } from '@compute-domains/kube/client/client';
import { fieldEquals } from '@compute-domains/kube/client/resource';
import { UsageError } from '@compute-domains/service/errors';
import type { Session } from '../session.ts';
import { ifAllowed } from './access.ts';
import { kindsNamed } from './workloads.ts';

export function listDomains({ client, namespace }: Session, labelSelector?: string): Promise<ComputeDomain[]> {
  return select(client, { namespace, labelSelector });
}

export async function findDomain({ client, namespace }: Session, name: string): Promise<ComputeDomain> {
  const fieldSelector = fieldEquals('metadata.name', name);
  const namespacesOf = (domains: readonly ComputeDomain[]): string =>
    firstFew(domains.map(({ metadata }) => metadata.namespace ?? ''));
  if (namespace === undefined) {
    const [domain, ...others] = await select(client, { fieldSelector });
    if (!domain) throw new UsageError(`ComputeDomain "${name}" not found in any namespace`);
    if (others.length === 0) return domain;
    throw new UsageError(`ComputeDomain "${name}" exists in ${namespacesOf([domain, ...others])}; choose one with -n`);
  }
  const raw = await client.get({ resource: DOMAINS, namespace, name });
  if (raw !== undefined) return parseDomain(raw);
  // A missing object and a missing CRD are both a 404; only a list tells them apart.
  const namesakes =
    (await ifAllowed(select(client, { fieldSelector }))) ??
    (await ifAllowed(select(client, { namespace, fieldSelector })));
  const [kind] = await kindsNamed(client, namespace, name);
  const hint = `${namesakes?.length ? `; there is one in ${namespacesOf(namesakes)}` : ''}${kind ? `; did you mean ${kind}/${name}?` : ''}`;
  throw new UsageError(`ComputeDomain "${name}" not found in namespace "${namespace}"${hint}`);
}

/** A UID is unique in the cluster, so it is looked for wherever the user may look. */
export async function findDomainByUID(
  { client, homeNamespace }: Session,
  uid: string,
): Promise<ComputeDomain | undefined> {
  const domains = (await ifAllowed(select(client, {}))) ?? (await select(client, { namespace: homeNamespace }));
  // Nothing forbids a name that looks like a UID.
  return (
    domains.find(({ metadata }) => metadata.uid === uid) ??
    domains.find(({ metadata }) => metadata.name === uid && metadata.namespace === homeNamespace)
  );
}

async function select(client: Client, selection: Omit<Selection, 'resource'>): Promise<ComputeDomain[]> {
  try {
    return (await client.list({ ...selection, resource: DOMAINS }, parseDomain)).items;
  } catch (error) {
    if (!hasCode(error, 404)) throw error;
    throw new UsageError(`the cluster has no CRD ${DOMAINS.plural}.${GROUP}; install the chart, or check --context`);
  }
}

import type { ComputeDomain } from '@compute-domains/api/domain';
import { DOMAINS, GROUP } from '@compute-domains/api/names';
import { firstFew } from '@compute-domains/api/text';
import { hasCode } from '@compute-domains/kube/client/api-error';
import type { Selection } from '@compute-domains/kube/client/client';
import { fieldEquals, JOBS, PODS, STATEFUL_SETS } from '@compute-domains/kube/client/resource';
import { UsageError } from '@compute-domains/service/errors';
import type { Session } from '../session.ts';
import { parseJobDomain } from '../state/domain.ts';
import { kindOf } from '../state/metadata.ts';
import { OTHER_OWNERS } from '../state/owner.ts';
import { ifAllowed, type Reader } from './access.ts';

export class DomainNotFound extends UsageError {}

export function listDomains({ reader, namespace }: Session, labelSelector?: string): Promise<ComputeDomain[]> {
  return listOrExplain(reader, { namespace, labelSelector });
}

export async function findDomain({ reader, namespace }: Session, name: string): Promise<ComputeDomain> {
  const fieldSelector = fieldEquals('metadata.name', name);
  const namespacesOf = (domains: readonly ComputeDomain[]): string =>
    firstFew(domains.map(({ metadata }) => metadata.namespace ?? ''));
  if (namespace === undefined) {
    const [domain, ...others] = await listOrExplain(reader, { fieldSelector });
    if (!domain) throw new DomainNotFound(`ComputeDomain "${name}" not found in any namespace`);
    if (others.length === 0) return domain;
    throw new UsageError(`ComputeDomain "${name}" exists in ${namespacesOf([domain, ...others])}; choose one with -n`);
  }
  const raw = await reader.get({ resource: DOMAINS, namespace, name });
  const found = raw === undefined ? undefined : parseJobDomain(raw);
  if (found) return found;
  if (raw !== undefined)
    throw new UsageError(
      `ComputeDomain "${name}" only holds the daemons' claims, and no job uses it; \`doctor\` checks the daemons`,
    );
  // A missing object and a missing CRD are both a 404; only a list tells them apart.
  const namesakes =
    (await ifAllowed(listOrExplain(reader, { fieldSelector }))) ??
    (await ifAllowed(listOrExplain(reader, { namespace, fieldSelector })));
  const [kind] = await kindsNamed(reader, namespace, name);
  const hint = `${namesakes?.length ? `; there is one in ${namespacesOf(namesakes)}` : ''}${kind ? `; did you mean ${kind}/${name}?` : ''}`;
  throw new DomainNotFound(`ComputeDomain "${name}" not found in namespace "${namespace}"${hint}`);
}

/** The kinds of workload, in lower case, of which the user can see one with this name. */
async function kindsNamed(reader: Reader, namespace: string, name: string): Promise<string[]> {
  const resources = [...OTHER_OWNERS, JOBS, STATEFUL_SETS, PODS];
  const found = await Promise.all(resources.map((resource) => ifAllowed(reader.get({ resource, namespace, name }))));
  return resources.filter((_, position) => found[position]).map((resource) => kindOf(resource).toLowerCase());
}

/** A UID is unique in the cluster, so it is looked for wherever the user may look. */
export async function findDomainByUID(
  { reader, homeNamespace }: Session,
  uid: string,
): Promise<ComputeDomain | undefined> {
  const domains =
    (await ifAllowed(listOrExplain(reader, {}))) ?? (await listOrExplain(reader, { namespace: homeNamespace }));
  // Nothing forbids a name that looks like a UID.
  return (
    domains.find(({ metadata }) => metadata.uid === uid) ??
    domains.find(({ metadata }) => metadata.name === uid && metadata.namespace === homeNamespace)
  );
}

async function listOrExplain(reader: Reader, selection: Omit<Selection, 'resource'>): Promise<ComputeDomain[]> {
  try {
    return (await reader.list({ ...selection, resource: DOMAINS }, parseJobDomain)).items;
  } catch (error) {
    if (!hasCode(error, 404)) throw error;
    throw new UsageError(`the cluster has no CRD ${DOMAINS.plural}.${GROUP}; install the chart, or check --context`);
  }
}

import { hasCode } from '@compute-domains/kube/client/api-error';
import type { Client, Selection } from '@compute-domains/kube/client/client';
import type { Resource } from '@compute-domains/kube/client/resource';

const CLAIM_API_VERSIONS = ['resource.k8s.io/v1', 'resource.k8s.io/v1beta2', 'resource.k8s.io/v1beta1'];

/**
 * Returns undefined when the user is not allowed. Other errors are thrown, because a report that treated them as
 * missing data could wrongly say Ready.
 */
export async function ifAllowed<T>(request: Promise<T>): Promise<T | undefined> {
  try {
    return await request;
  } catch (error) {
    if (hasCode(error, 403)) return undefined;
    throw error;
  }
}

/** Undefined when the user is not allowed. A kind that the cluster does not serve has no objects. */
export async function listIfAllowed<T>(
  client: Client,
  selection: Selection,
  parse: (raw: unknown) => T | undefined,
): Promise<T[] | undefined> {
  const parseOrSkip = (raw: unknown): T | undefined => {
    try {
      return parse(raw);
    } catch {
      // The controller ignores a malformed object, so the plugin must too in order to reach the same verdict.
      return undefined;
    }
  };
  try {
    return (await ifAllowed(client.list(selection, parseOrSkip)))?.items;
  } catch (error) {
    if (hasCode(error, 404)) return [];
    throw error;
  }
}

/** The objects of several namespaces; undefined unless every one of them may be read. */
export async function listInAll<T>(
  client: Client,
  namespaces: readonly string[],
  selection: Selection,
  parse: (raw: unknown) => T | undefined,
): Promise<T[] | undefined> {
  const lists = await Promise.all(
    namespaces.map((namespace) => listIfAllowed(client, { ...selection, namespace }, parse)),
  );
  return lists.includes(undefined) ? undefined : lists.flatMap((list) => list ?? []);
}

export interface Search<T> {
  readonly found: readonly T[];
  /** False when only some namespaces could be read, so that finding nothing proves nothing. */
  readonly exhaustive: boolean;
}

/** Lists across the cluster. If the user may not do that, lists in those of the given namespaces that they may read. */
export async function search<T>(
  client: Client,
  fallbacks: readonly string[],
  selection: Selection,
  parse: (raw: unknown) => T | undefined,
): Promise<Search<T>> {
  const everywhere = await listIfAllowed(client, selection, parse);
  if (everywhere) return { found: everywhere, exhaustive: true };
  const lists = await Promise.all(
    [...new Set(fallbacks)].map((namespace) => listIfAllowed(client, { ...selection, namespace }, parse)),
  );
  return { found: lists.flatMap((list) => list ?? []), exhaustive: false };
}

/** The newest version of `resource.k8s.io` that is served; undefined when Dynamic Resource Allocation is off. */
export async function claimApiVersion(client: Client): Promise<string | undefined> {
  for (const apiVersion of CLAIM_API_VERSIONS) {
    if (await client.serves(apiVersion)) return apiVersion;
  }
  return undefined;
}

export async function claimResource(client: Client, kind: string, plural: string): Promise<Resource | undefined> {
  const apiVersion = await claimApiVersion(client);
  return apiVersion === undefined ? undefined : { apiVersion, kind, plural };
}

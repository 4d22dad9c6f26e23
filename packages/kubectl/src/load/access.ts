/** Reads that a user may be refused. */

import { hasCode } from '@compute-domains/kube/client/api-error';
import type { Client, Selection } from '@compute-domains/kube/client/client';
import type { Resource } from '@compute-domains/kube/client/resource';

export type Reader = Pick<Client, 'get' | 'list' | 'serves'>;
type Parse<T> = (raw: unknown) => T | undefined;

/** Undefined when the user is not allowed. Other errors are thrown: a report that went without could wrongly say Ready. */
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
  reader: Reader,
  selection: Selection,
  parse: Parse<T>,
): Promise<T[] | undefined> {
  const parseOrSkip = (raw: unknown): T | undefined => {
    try {
      return parse(raw);
    } catch {
      // The controller ignores a malformed object, so the kubectl plugin must too in order to reach the same verdict.
      return undefined;
    }
  };
  try {
    return (await ifAllowed(reader.list(selection, parseOrSkip)))?.items;
  } catch (error) {
    if (hasCode(error, 404)) return [];
    throw error;
  }
}

/** The objects of several selections; undefined unless every one of them may be read. */
export async function listAll<T>(
  reader: Reader,
  selections: readonly Selection[],
  parse: Parse<T>,
): Promise<T[] | undefined> {
  const lists = await Promise.all(selections.map((selection) => listIfAllowed(reader, selection, parse)));
  return lists.includes(undefined) ? undefined : lists.flatMap((list) => list ?? []);
}

export interface Search<T> {
  readonly found: readonly T[];
  /** False when only some namespaces could be read, so that finding nothing proves nothing. */
  readonly exhaustive: boolean;
}

/** Lists across the cluster. If the user may not do that, lists in those of the given namespaces that they may read. */
export async function search<T>(
  reader: Reader,
  fallbacks: readonly string[],
  selection: Selection,
  parse: Parse<T>,
): Promise<Search<T>> {
  const everywhere = await listIfAllowed(reader, selection, parse);
  if (everywhere) return { found: everywhere, exhaustive: true };
  const lists = [...new Set(fallbacks)].map((namespace) => listIfAllowed(reader, { ...selection, namespace }, parse));
  return { found: (await Promise.all(lists)).flatMap((list) => list ?? []), exhaustive: false };
}

const draVersions = new WeakMap<Reader, string>();

/** A kind of `resource.k8s.io`, in the newest version that is served; undefined when Dynamic Resource Allocation is off. */
export async function draResource(reader: Reader, kind: string): Promise<Resource | undefined> {
  for (const version of ['resource.k8s.io/v1', 'resource.k8s.io/v1beta2', 'resource.k8s.io/v1beta1']) {
    if (!draVersions.has(reader) && (await reader.serves(version))) draVersions.set(reader, version);
  }
  const apiVersion = draVersions.get(reader);
  const plural = `${kind.toLowerCase()}${kind.endsWith('s') ? 'es' : 's'}`;
  return apiVersion === undefined ? undefined : { apiVersion, kind, plural };
}

export async function listDra<T>(
  reader: Reader,
  kind: string,
  only: Partial<Selection>,
  parse: Parse<T>,
): Promise<T[] | undefined> {
  const resource = await draResource(reader, kind);
  return resource ? listIfAllowed(reader, { ...only, resource }, parse) : [];
}

import type { Entry } from '@compute-domains/api/clique';
import type { CrdFlavor, DomainStatus } from '@compute-domains/api/domain';
import type { Meta } from '@compute-domains/api/meta';
import { DOMAINS } from '@compute-domains/api/names';
import { ApiError } from '@compute-domains/kube/client/api-error';
import type { Selection } from '@compute-domains/kube/client/client';
import {
  type Collection,
  DAEMON_SETS,
  NODES,
  type ObjectRef,
  PODS,
  type Resource,
} from '@compute-domains/kube/client/resource';
import type { Write } from '@compute-domains/kube/client/write';
import type { V1DaemonSetSpec, V1PodStatus } from '@kubernetes/client-node';
import { CLAIMS, JOBS } from './fixtures.ts';
import { isSameJson, jsonPatch, mergePatch, overWire } from './patches.ts';

export interface Owner {
  readonly uid: string;
  readonly kind: string;
}

export interface Stored {
  readonly metadata: Meta & { readonly ownerReferences?: readonly Owner[] };
  readonly daemons?: readonly Entry[];
  /** A DaemonSet's, a pod's, a Node's or a lease's. */
  readonly spec?: Partial<V1DaemonSetSpec> & {
    readonly nodeName?: string;
    readonly unschedulable?: boolean;
    readonly holderIdentity?: string;
  };
  /** A domain's or a pod's. */
  readonly status?: Partial<DomainStatus> & Pick<V1PodStatus, 'podIP' | 'phase' | 'containerStatuses'>;
}

export interface Change {
  readonly plural: string;
  readonly version: string;
  readonly before: Stored | undefined;
  readonly after: Stored | undefined;
}

export function isDeletion({ before, after }: Change): boolean {
  return (
    before !== undefined && !before.metadata.deletionTimestamp && (!after || Boolean(after.metadata.deletionTimestamp))
  );
}

const FIELDS: Readonly<Record<string, (object: Stored) => string | undefined>> = {
  'metadata.name': ({ metadata }) => metadata.name,
  'metadata.namespace': ({ metadata }) => metadata.namespace,
  'spec.nodeName': ({ spec }) => spec?.nodeName,
  'status.phase': ({ status }) => status?.phase,
};

/** The selectors that the programs use: one label, with or without values, and a few fields. */
export function selectorOf({ namespace, labelSelector, fieldSelector }: Selection): (object: Stored) => boolean {
  const [label, values] = labelSelector?.split(/=| in \(|\)/) ?? [];
  const wanted = values?.split(',');
  const terms = (fieldSelector?.split(',') ?? []).map((term) => term.split(/(!?=)/));
  return (object) => {
    if (namespace && namespace !== object.metadata.namespace) return false;
    const value = label && object.metadata.labels?.[label];
    if (label && (value === undefined || wanted?.includes(value) === false)) return false;
    return terms.every(([field = '', operator, text]) => (FIELDS[field]?.(object) === text) === (operator === '='));
  };
}

/** The model's nodes cannot take back a job, a pod, a claim or a label, so a backup is never older than the last such change. */
function isIrreversible({ plural, before, after }: Change): boolean {
  if ([NODES, CLAIMS, JOBS].some((resource) => resource.plural === plural)) return true;
  if (plural !== PODS.plural) return plural === DOMAINS.plural && !before;
  const [was, is] = [before, after].map((pod) =>
    JSON.stringify([pod?.metadata.labels, pod?.metadata.deletionTimestamp, pod?.spec?.nodeName]),
  );
  return was !== is;
}

const conflict = (message: string): ApiError => new ApiError(409, 'Conflict', message);

/** The rules of the API server that a guard rests on: versions, UIDs, patch tests and finalizers. */
export class ModelStore {
  /** Every change in order. A watch is a position in it. */
  readonly history: Change[] = [];
  /** Like `history`, but a restore adds to it and takes nothing away. */
  readonly journal: Change[] = [];
  /** How often `rewind` has undone anything. */
  restores = 0;
  readonly #undoneVersions = new Set<string>();
  readonly #uids = new Set<string>();
  readonly #flavor: CrdFlavor;
  readonly #subscribers = new Map<string, Set<(change: Change) => void>>();
  readonly #objects = new Map<string, Map<string, Stored>>();

  constructor(flavor: CrdFlavor) {
    this.#flavor = flavor;
  }

  get version(): string {
    return String(this.history.length);
  }

  get({ resource, name }: ObjectRef): Stored | undefined {
    return this.#objects.get(resource.plural)?.get(name);
  }

  hasUID(uid: string): boolean {
    return this.#uids.has(uid);
  }

  list({ plural }: Resource): Stored[] {
    return [...(this.#objects.get(plural)?.values() ?? [])];
  }

  /** Calls back after each change of one resource, until the returned function is called. */
  subscribe(plural: string, onChange: (change: Change) => void): () => void {
    const subscribers = this.#subscribers.get(plural) ?? new Set();
    this.#subscribers.set(plural, subscribers.add(onChange));
    return () => subscribers.delete(onChange);
  }

  /** Undoes up to so many changes, versions included, as a restore of etcd does. Returns whether it undid any. */
  rewind(changes: number): boolean {
    const undone = this.history.splice(
      Math.max(this.history.length - changes, this.history.findLastIndex(isIrreversible) + 1),
    );
    for (const { plural, version, before, after } of undone.reverse()) {
      if (before) this.#objects.get(plural)?.set(before.metadata.name, before);
      else if (after) this.#objects.get(plural)?.delete(after.metadata.name);
      if (before) this.#uids.add(before.metadata.uid);
      else if (after) this.#uids.delete(after.metadata.uid);
      this.#undoneVersions.add(`${after?.metadata.name} ${version}`);
      this.journal.push({ plural, version, before: after, after: before });
    }
    if (undone.length > 0) this.restores++;
    return undone.length > 0;
  }

  /** Returns the reply, or the refusal. */
  write(sent: Write): Stored | ApiError {
    const write = { ...sent, body: overWire(sent.body) } as Write;
    if (write.verb === 'create') return this.#create(write.target, write.body as Stored);
    const { target } = write;
    const current = this.get(target);
    if (!current) return new ApiError(404, 'NotFound', `${target.name} not found`);
    if (write.verb === 'delete') {
      const { uid, resourceVersion = current.metadata.resourceVersion } = write.body.preconditions;
      if (uid !== current.metadata.uid) return conflict('another UID');
      if (resourceVersion !== current.metadata.resourceVersion) return conflict('the object has been modified');
      const metadata = { ...current.metadata, deletionTimestamp: '2030-01-01T00:00:00Z' };
      return this.#replace(target, current, { ...current, metadata });
    }
    if (write.verb === 'patch') {
      const patched = jsonPatch(current, write.body) as Stored | undefined;
      return patched ? this.#replace(target, current, patched) : new ApiError(422, 'Conflict', 'a test failed');
    }
    const body = write.body as Partial<Stored>;
    const { uid = current.metadata.uid, resourceVersion = current.metadata.resourceVersion } = body.metadata ?? {};
    if (uid !== current.metadata.uid) return new ApiError(409, 'Replaced', 'another UID');
    if (resourceVersion !== current.metadata.resourceVersion) return conflict('the object has been modified');
    if (write.verb === 'merge') return this.#replace(target, current, mergePatch(current, body) as Stored);
    if (write.verb === 'apply') return this.#replace(target, current, { ...current, status: body.status });
    return this.#replace(target, current, { ...body, metadata: { ...current.metadata, ...body.metadata } });
  }

  /** What a user or another controller does: it has just read the object, so it meets no conflict. */
  edit(target: ObjectRef, patch: object): void {
    this.write({ verb: 'merge', target, body: patch });
  }

  remove(target: ObjectRef): void {
    const uid = this.get(target)?.metadata.uid;
    if (uid) this.write({ verb: 'delete', target, body: { preconditions: { uid } } });
  }

  #create({ resource, namespace }: Collection, body: Stored): Stored | ApiError {
    const target = { resource, name: body.metadata.name };
    if (this.get(target)) return new ApiError(409, 'AlreadyExists', `${target.name} already exists`);
    const uid = body.metadata.uid ?? `uid-${this.journal.length}`;
    return this.#commit(target, undefined, this.#prune({ ...body, metadata: { ...body.metadata, namespace, uid } }));
  }

  #replace(target: ObjectRef, current: Stored, wanted: Stored): Stored | ApiError {
    const { deletionTimestamp, finalizers = [] } = current.metadata;
    if (deletionTimestamp && wanted.metadata.finalizers?.some((finalizer) => !finalizers.includes(finalizer))) {
      return new ApiError(422, 'Invalid', 'no new finalizers can be added if the object is being deleted');
    }
    const next = this.#prune(wanted);
    return isSameJson(next, current) ? current : this.#commit(target, current, next);
  }

  #prune(object: Stored): Stored {
    const { finalizers } = object.metadata;
    const metadata = { ...object.metadata, finalizers: finalizers?.length ? finalizers : undefined };
    if (this.#flavor === 'extended' || !object.daemons) return { ...object, metadata };
    const daemons = object.daemons.map(({ nodeName, ipAddress, cliqueID, index, status }) => {
      return { nodeName, ipAddress, cliqueID, index, status };
    });
    return { ...object, metadata, daemons };
  }

  #commit({ resource: { plural }, name }: ObjectRef, before: Stored | undefined, next: Stored): Stored {
    // After a restore, etcd could give an object a version that it had before with other content. No guard can see through
    // that, so the model skips such a version.
    while (this.#undoneVersions.has(`${name} ${this.history.length + 1}`)) {
      this.history.push({ plural: '', version: '', before: undefined, after: undefined });
    }
    const version = String(this.history.length + 1);
    const stored = { ...next, metadata: { ...next.metadata, resourceVersion: version } };
    if (plural === DAEMON_SETS.plural && next.spec !== before?.spec)
      stored.metadata.generation = (before?.metadata.generation ?? 0) + 1;
    const isGone = stored.metadata.deletionTimestamp && !stored.metadata.finalizers;
    const objects = this.#objects.get(plural) ?? new Map<string, Stored>();
    this.#objects.set(plural, objects);
    if (isGone) objects.delete(name);
    else objects.set(name, stored);
    if (isGone) this.#uids.delete(stored.metadata.uid);
    else this.#uids.add(stored.metadata.uid);
    const change = { plural, version, before, after: isGone ? undefined : stored };
    this.history.push(change);
    this.journal.push(change);
    for (const onChange of this.#subscribers.get(plural) ?? []) onChange(change);
    return stored;
  }
}

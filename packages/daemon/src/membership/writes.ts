import { type Clique, DETAIL_FIELDS, type Entry, type EntryReport, isOwnedBy } from '@compute-domains/api/clique';
import {
  CLIQUE_LABEL,
  CLIQUES,
  DOMAIN_LABEL,
  DOMAIN_NAME_ANNOTATION,
  MEMBERS_ANNOTATION,
  PEER_SETTINGS_ANNOTATION,
  RESTARTS_ANNOTATION,
} from '@compute-domains/api/names';
import { formatPeerSettings } from '@compute-domains/api/peer-settings';
import type { PodRestarts } from '@compute-domains/api/restarts';
import { type PatchOperation, pointer, type Write } from '@compute-domains/kube/client/write';
import { cliqueRef, type Identity, nodeEntry, type PodIdentity, podRef } from './identity.ts';

/** Names the UID, so that it fails when the pod has been replaced; the reply shows whether it is terminating. */
export function patchPod(pod: PodIdentity, metadata: object): Write {
  return { verb: 'merge', target: podRef(pod), body: { metadata: { uid: pod.podUID, ...metadata } } };
}

export function labelPod(pod: PodIdentity): Write {
  return patchPod(pod, { labels: { [CLIQUE_LABEL]: pod.cliqueID } });
}

export function recordRestarts(pod: PodIdentity, record: PodRestarts): Write {
  return patchPod(pod, { annotations: { [RESTARTS_ANNOTATION]: JSON.stringify(record) } });
}

/** Takes an index. Uniqueness spans all entries, so the write carries the version that the index was chosen from. */
export function claimIndex(
  self: Identity,
  clique: Clique | undefined,
  index: number,
  report: EntryReport,
  now: Date,
): Write {
  const { nodeName, podIP, cliqueID } = self;
  const previous = nodeEntry(self, clique);
  const blank = Object.fromEntries(DETAIL_FIELDS.map((field) => [field, undefined]));
  // A node often returns with the same address and index, so only this time tells its new entry from its last.
  const joinedAt = now.toISOString();
  const entry: Entry = { ...previous, nodeName, ipAddress: podIP, cliqueID, index, joinedAt, ...blank, ...report };
  const entries = clique?.daemons ?? [];
  const daemons = previous ? entries.map((other) => (other === previous ? entry : other)) : [...entries, entry];
  const owner = { apiVersion: 'v1', kind: 'Pod', name: self.podName, uid: self.podUID };
  const target = cliqueRef(self);
  const metadata = {
    ...clique?.metadata,
    name: target.name,
    labels: { ...clique?.metadata.labels, [DOMAIN_LABEL]: self.domainUID, [CLIQUE_LABEL]: cliqueID },
    annotations: {
      ...(self.domainLabel && { [DOMAIN_NAME_ANNOTATION]: self.domainLabel }),
      ...clique?.metadata.annotations,
      [MEMBERS_ANNOTATION]: String(daemons.length),
      [PEER_SETTINGS_ANNOTATION]: formatPeerSettings(self),
    },
    ownerReferences: [
      ...(clique?.metadata.ownerReferences ?? []),
      ...(clique && isOwnedBy(clique, self.podUID) ? [] : [owner]),
    ],
    managedFields: clique && withoutIdleOwnership(clique),
  };
  const body = { ...clique, apiVersion: CLIQUES.apiVersion, kind: CLIQUES.kind, metadata, daemons };
  if (clique) return { verb: 'update', target, body };
  return { verb: 'create', target: { resource: CLIQUES, namespace: target.namespace }, body };
}

/**
 * Field ownership doubles a clique's size and the server's work for each write, and serves only server-side apply.
 * `[{}]` clears it, and the server then tracks nothing until someone applies; undefined leaves it alone.
 */
function withoutIdleOwnership({ metadata: { managedFields } }: Clique): object[] | undefined {
  return managedFields?.every(({ operation }) => operation === 'Update') ? [{}] : undefined;
}

/** The API server lets a missing field pass a test for null, although RFC 6902 does not. */
function testsOf(position: number, entry: Entry, fields: readonly (keyof Entry)[]): PatchOperation[] {
  return fields.map((field) => ({
    op: 'test',
    path: pointer('daemons', position, field),
    value: entry[field] ?? null,
  }));
}

/** Guards the entry and not the object, so that the writes of peers cause no conflict. */
function guardEntry(clique: Clique, entry: Entry): { position: number; tests: PatchOperation[] } {
  const position = clique.daemons.indexOf(entry);
  return { position, tests: testsOf(position, entry, ['nodeName', 'ipAddress', 'index', 'joinedAt']) };
}

/**
 * A Ready or a removal that the daemon has given up on can still land, after the daemon has changed its mind. So both pass
 * only while the entry says what it said when they were planned. New details for a Ready entry, which are sent without a
 * check of the pod, then cannot undo the controller's withdrawal either.
 */
function guardReport(position: number, entry: Entry): PatchOperation[] {
  return testsOf(position, entry, ['status', 'message']);
}

export function reportStatus(self: Identity, clique: Clique, entry: Entry, report: EntryReport): Write {
  const { position, tests } = guardEntry(clique, entry);
  if (report.status === 'Ready') tests.push(...guardReport(position, entry));
  // `add` then `remove` drops a field whether or not the stored entry has it, where `remove` alone would fail.
  const changes = (['status', ...DETAIL_FIELDS] as const).flatMap((field): PatchOperation[] => {
    const path = pointer('daemons', position, field);
    const add: PatchOperation = { op: 'add', path, value: report[field] ?? '' };
    return report[field] === undefined ? [add, { op: 'remove', path }] : [add];
  });
  return { verb: 'patch', target: cliqueRef(self), body: [...tests, ...changes] };
}

/** The owner reference stays, so that the garbage collector can still remove the clique after its last pod. */
export function removeEntry(self: Identity, clique: Clique, entry: Entry): Write {
  const { position, tests } = guardEntry(clique, entry);
  const body: PatchOperation[] = [
    ...tests,
    ...guardReport(position, entry),
    { op: 'remove', path: pointer('daemons', position) },
  ];
  if (clique.metadata.annotations?.[MEMBERS_ANNOTATION] !== undefined) {
    const path = pointer('metadata', 'annotations', MEMBERS_ANNOTATION);
    body.push({ op: 'add', path, value: String(clique.daemons.length - 1) });
  }
  return { verb: 'patch', target: cliqueRef(self), body };
}

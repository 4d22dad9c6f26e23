/** Finds what a question is about, and reads as much around it as the answer needs. */
import type { ComputeDomain } from '@compute-domains/api/domain';
import { DOMAIN_LABEL, HINT_LABEL } from '@compute-domains/api/names';
import { firstFew } from '@compute-domains/api/text';
import { fieldEquals } from '@compute-domains/kube/client/resource';
import { UsageError } from '@compute-domains/service/errors';
import { findDomain, findDomainByUID } from './read/domains.ts';
import { readSplit } from './read/fleet.ts';
import { parseMeta } from './read/objects.ts';
import { readSnapshots } from './read/snapshots.ts';
import type { Subject } from './read/subject.ts';
import { readCluster, readNamespace } from './read/surroundings.ts';
import { namespacedResource } from './read/workloads.ts';
import type { DomainReport, Explanation } from './report/documents.ts';
import { reportDomain } from './report/domain-report.ts';
import { explain, type Part } from './report/explanation.ts';
import { type Snapshot, statusOnly } from './report/snapshot.ts';
import { describeSplit } from './report/split.ts';
import { claimResolver, isChannel } from './report/workload/channels.ts';
import type { Selected } from './report/workload/family.ts';
import { domainsUsedBy, partsOfWorkload, usersOfDomain, usersOfUID } from './report/workload/selection.ts';
import { type ClusterObjects, hasEnded, type NamespaceObjects, type Pod } from './report/workload/surroundings.ts';
import type { Session } from './session.ts';

export async function askWhy(session: Session, { kind, name }: Subject): Promise<DomainReport | Explanation> {
  if (kind === 'domain') return reportInFull(session, await findDomain(session, name));
  if (kind === 'node') return explainNode(session, name);
  const domain = kind === 'uid' ? await findDomainByUID(session, name) : undefined;
  return domain ? reportInFull(session, domain) : explainWorkload(session, { kind, name });
}

/** A domain with the pods that use it. */
export async function reportInFull(session: Session, domain: ComputeDomain, minNodes = 0): Promise<DomainReport> {
  const read = await readNamespace(session.client, domain.metadata.namespace ?? '');
  // A user may be allowed to get a domain and not to list them.
  const local = { ...read, domains: read.domains ?? [domain] };
  const current = local.domains.find(({ metadata }) => metadata.uid === domain.metadata.uid) ?? domain;
  const [snapshot = statusOnly(current)] = await readSnapshots(session, [current]);
  const cluster = await readClusterIfNeeded(session, usersOfDomain(current, local).pods, [snapshot]);
  const whole = { ...(await withSplit(session, snapshot)), workload: { local, cluster } };
  return reportDomain(whole, { kubectl: session.kubectl, minNodes });
}

/** Only a job that has all its nodes is known to fit in one rack. */
async function withSplit(session: Session, snapshot: Snapshot): Promise<Snapshot> {
  const { status, pendingPods, nodes, nodesComplete } = reportDomain(snapshot, { kubectl: [], minNodes: 0 });
  if (status !== 'Ready' || pendingPods || !nodesComplete) return snapshot;
  const members = nodes.filter(({ role }) => role === 'Member');
  const split = await readSplit(session, members);
  return { ...snapshot, split: split && describeSplit(split) };
}

/** The domain that `status`, `wait` or `bundle` is asked about. An automatic one is better known by its job. */
export async function domainOf(session: Session, subject: Subject): Promise<ComputeDomain> {
  const { kind, name } = subject;
  if (kind === 'domain') return findDomain(session, name);
  if (kind === 'uid') return (await findDomainByUID(session, name)) ?? findDomain(session, name);
  const namespace = session.namespace ?? (await findNamespace(session, subject));
  const local = await readNamespace(session.client, namespace, kind);
  if (!local.pods || !local.domains) {
    throw new UsageError(`access refused: you may not list pods and ComputeDomains in namespace "${namespace}"`);
  }
  const selected = selectIn(local, subject);
  const [domain, ...others] = domainsUsedBy(selected, local);
  if (domain && others.length === 0) return domain;
  if (domain) {
    const names = firstFew([domain, ...others].map(({ metadata }) => metadata.name));
    throw new UsageError(`${kind} "${name}" uses several ComputeDomains; name one of ${names}`);
  }
  if (selected.pods.length + selected.owners.length === 0) throw notFound(subject, local);
  throw new UsageError(`${kind} "${name}" uses no ComputeDomain now; "why ${kind}/${name}" says more`);
}

function selectIn(local: NamespaceObjects, { kind, name }: Subject): Selected {
  if (kind === 'pod') return { pods: local.pods?.filter((pod) => pod.name === name) ?? [], owners: [] };
  return kind === 'uid' ? usersOfUID(name, local) : partsOfWorkload(kind, name, local);
}

export class NotFound extends UsageError {}

function notFound({ kind, name }: Subject, { namespace, ownerKinds }: NamespaceObjects): UsageError {
  const isListed = [...ownerKinds].some((listed) => listed.toLowerCase() === kind);
  if (kind !== 'pod' && namespacedResource(kind) && !isListed) {
    return new UsageError(
      `you may not list ${kind}s in namespace "${namespace}", and no pod there belongs to ${kind} "${name}"`,
    );
  }
  let what = `found no ${kind} "${name}" and no pod of one`;
  if (kind === 'pod') what = `pod "${name}" not found`;
  if (kind === 'uid') what = `no ComputeDomain that you may read has the UID ${name}, and no pod names it`;
  return new NotFound(`${what} in namespace "${namespace}"`);
}

export async function explainWorkload(session: Session, { kind, name }: Subject): Promise<Explanation> {
  const { client, kubectl } = session;
  const namespace = session.namespace ?? (await findNamespace(session, { kind, name }));
  const local = await readNamespace(client, namespace, kind);
  if (!local.pods) throw new UsageError(`access refused: you may not list pods in namespace "${namespace}"`);
  const selected = selectIn(local, { kind, name });
  if (selected.pods.length + selected.owners.length === 0) throw notFound({ kind, name }, local);
  const live = {
    ...selected,
    pods: selected.pods.filter((pod) => !hasEnded(pod)),
    owners: selected.owners.filter(({ wantedPods }) => wantedPods !== 0),
  };
  const read = await readSnapshots({ ...session, namespace }, domainsUsedBy(live, local));
  // Looking for a split reads the whole fleet, which is too much to do for each replica of a LeaderWorkerSet.
  const snapshots = read.length === 1 ? await Promise.all(read.map((one) => withSplit(session, one))) : read;
  const others = kind === 'pod' ? snapshots.flatMap(({ domain }) => usersOfDomain(domain, local).pods) : [];
  const cluster = await readClusterIfNeeded(session, [...selected.pods, ...others], snapshots);
  const parts = [partOf(session, local, cluster, selected, snapshots)] as const;
  return explain({ subject: { kind, namespace, name }, parts, kubectl });
}

/** For `-A`: the one namespace that has an object of that name. */
async function findNamespace({ client, homeNamespace }: Session, { kind, name }: Subject): Promise<string> {
  if (kind === 'uid') return homeNamespace;
  const resource = namespacedResource(kind);
  if (!resource) throw new UsageError(`give the namespace of ${kind}/${name} with -n`);
  const selection = { resource, fieldSelector: fieldEquals('metadata.name', name), metadataOnly: true };
  const namespaces = (await client.list(selection, (raw) => parseMeta(raw).namespace)).items;
  if (namespaces[0] === undefined) throw new UsageError(`${kind} "${name}" not found in any namespace`);
  if (namespaces.length > 1)
    throw new UsageError(`${kind} "${name}" exists in ${firstFew(namespaces)}; choose one with -n`);
  return namespaces[0];
}

async function explainNode(session: Session, name: string): Promise<Explanation> {
  const { client, kubectl, homeNamespace } = session;
  const cluster = await readCluster(client, []);
  const node = cluster.nodes?.get(name);
  if (cluster.nodes && !node) throw new UsageError(`node "${name}" not found`);
  const uids = [node?.labels[DOMAIN_LABEL], node?.labels[HINT_LABEL]];
  const named = cluster.domains?.filter(({ metadata }) => uids.includes(metadata.uid)) ?? [];
  const claims = cluster.claims?.filter(({ nodeName, domainUID }) => nodeName === name && domainUID) ?? [];
  const readPart = async (namespace: string): Promise<Part> => {
    const local = await readNamespace(client, namespace);
    const resolve = claimResolver(local);
    const pods =
      local.pods?.filter((pod) => pod.nodeName === name && !hasEnded(pod) && resolve(pod).some(isChannel)) ?? [];
    const selected = { pods, owners: [] };
    const used = new Set([...uids, ...domainsUsedBy(selected, local).map(({ metadata }) => metadata.uid)]);
    const domains = local.domains?.filter(({ metadata }) => used.has(metadata.uid)) ?? [];
    return partOf(session, local, cluster, selected, await readSnapshots({ ...session, namespace }, domains));
  };
  const [first = homeNamespace, ...others] = new Set(
    [...claims, ...named].flatMap(({ metadata }) => metadata.namespace ?? []),
  );
  const parts = await Promise.all([readPart(first), ...others.map(readPart)]);
  if (!node && parts[0].selected.pods.length === 0) {
    throw new UsageError(`you may not read nodes, and no pod in namespace "${first}" uses a domain on node "${name}"`);
  }
  return explain({ subject: { kind: 'node', namespace: null, name }, parts, kubectl });
}

function partOf(
  { kubectl }: Session,
  local: NamespaceObjects,
  cluster: ClusterObjects | undefined,
  selected: Selected,
  snapshots: readonly Snapshot[],
): Part {
  const workload = { local, cluster };
  const reports = snapshots.map((snapshot) => reportDomain({ ...snapshot, workload }, { kubectl, minNodes: 0 }));
  return { surroundings: workload, selected, reports };
}

/** Every node and every claim of a large cluster are too much to read for a job that is running well. */
async function readClusterIfNeeded(
  { client }: Session,
  pods: readonly Pod[],
  snapshots: readonly Snapshot[],
): Promise<ClusterObjects | undefined> {
  const waits = pods.some(({ phase, gates }) => phase === 'Pending' && gates.length === 0);
  return waits || snapshots.some((snapshot) => snapshot.pods?.some(({ ready }) => !ready))
    ? readCluster(client, pods)
    : undefined;
}

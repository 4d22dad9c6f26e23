/** Finds what a question is about, and reads its namespace and its domains' daemons. */
import type { ComputeDomain } from '@compute-domains/api/domain';
import { DOMAIN_LABEL, HINT_LABEL } from '@compute-domains/api/names';
import { firstFew } from '@compute-domains/api/text';
import { fieldEquals } from '@compute-domains/kube/client/resource';
import { UsageError } from '@compute-domains/service/errors';
import { unseenIn } from '../documents.ts';
import type { Session } from '../session.ts';
import { domainStateOf, statusOnly } from '../state/domain.ts';
import { parseMeta } from '../state/metadata.ts';
import { namespacedResource } from '../state/owner.ts';
import { hasEnded } from '../state/pod.ts';
import { domainsUsedBy, select } from '../state/selection.ts';
import {
  type NamespaceObjects,
  type Objects,
  objectsOfDomain,
  type State,
  stateOf,
  subjectOf,
} from '../state/state.ts';
import type { Subject } from '../state/subject.ts';
import type { Reader } from './access.ts';
import { readDaemons } from './daemons.ts';
import { findDomain, findDomainByUID } from './domains.ts';
import { readClaimsAndDomains, readNodes } from './fleet.ts';
import { readNamespace } from './namespace.ts';
import { withNeeds } from './needs.ts';

export class NotFound extends UsageError {}

/** All that the analyzers need to answer about a subject. */
export async function load(session: Session, subject: Subject, minNodes = 0): Promise<State> {
  const objects = await readSubject(session, subject, { minNodes });
  const [state = stateOf(objects)] = await withNeeds(session.reader, objects, (all) => [stateOf(all)]);
  return state;
}

/** The same for each domain that a subject uses, or that its ended pods did. */
export async function loadDomains(session: Session, subject: Subject): Promise<State[]> {
  const objects = await readSubject(session, subject, { withEnded: true });
  return withNeeds(session.reader, objects, (all) =>
    all.domains.map((domain) => stateOf({ ...all, subject: subjectOf(domain), domains: [domain] })),
  );
}

/** A domain without its job, which is all that decides whether it is Ready. */
export async function readDomainAlone(session: Session, domain: ComputeDomain, minNodes: number): Promise<Objects> {
  const [objects = statusOnly(domain)] = await readDaemons(session, [domain]);
  return objectsOfDomain(objects, minNodes);
}

export async function readSubject(
  session: Session,
  asked: Subject,
  { minNodes = 0, withEnded = false },
): Promise<Objects> {
  const { reader, homeNamespace } = session;
  const named = await domainOf(session, asked);
  const subject = named ? { kind: 'domain', name: named.metadata.name } : asked;
  const onNode = subject.kind === 'node' ? await domainsOnNode(reader, subject.name) : [];
  const home = (named ?? onNode?.[0])?.metadata.namespace ?? session.namespace;
  const namespace =
    home ?? (['uid', 'node'].includes(subject.kind) ? homeNamespace : await findNamespace(reader, subject));
  const read = await readNamespace(reader, namespace, subject.kind);
  // A user may be allowed to get a domain and not to list them, and the domain may have gone since.
  const isListed = !named || read.domains?.some(({ metadata }) => metadata.uid === named.metadata.uid);
  const local = isListed ? read : { ...read, domains: [named] };
  const { pods, owners } = select(subject, local);
  if (!named && pods.length + owners.length === 0 && (subject.kind !== 'node' || !onNode))
    throw notFound(subject, local);

  const current = {
    pods: pods.filter((pod) => !hasEnded(pod)),
    owners: owners.filter((owner) => owner.wantedPods !== 0),
  };
  const used = named
    ? (local.domains?.filter(({ metadata }) => metadata.uid === named.metadata.uid) ?? [])
    : domainsUsedBy(withEnded ? { pods, owners } : current, local);
  const domains = [...new Map([...(onNode ?? []), ...used].map((domain) => [domain.metadata.uid, domain])).values()];
  const isAllLocal = domains.every(({ metadata }) => metadata.namespace === namespace);
  const daemons = await readDaemons(session, domains, isAllLocal ? local : undefined);
  const hasClaims = local.pods?.some(({ claims }) => claims.length > 0);
  const unseen = unseenIn({
    workload: local.pods,
    domains: local.domains,
    claims: local.claims ?? !hasClaims,
    events: local.events,
  });
  return {
    subject,
    local,
    domains: daemons.map((objects) => domainStateOf(objects, named ? minNodes : 0)),
    extras: {},
    unseen,
  };
}

/** Undefined for any other subject, and for a UID that no domain has. */
export async function domainOf(session: Session, { kind, name }: Subject): Promise<ComputeDomain | undefined> {
  if (kind === 'domain') return findDomain(session, name);
  return kind === 'uid' ? findDomainByUID(session, name) : undefined;
}

/** The domains that have a claim, a label or a hint on a node, in that order. Undefined when the user may not read nodes. */
async function domainsOnNode(reader: Reader, name: string): Promise<ComputeDomain[] | undefined> {
  const nodes = await readNodes(reader, [name]);
  const node = nodes?.get(name);
  if (nodes && !node) throw new NotFound(`node "${name}" not found`);
  if (!node) return undefined;
  const { claims = [], domains = [] } = await readClaimsAndDomains(reader);
  const claimed = claims.filter(({ nodeName }) => nodeName === name).map(({ domainUID }) => domainUID);
  const uids = [...claimed, node.labels[DOMAIN_LABEL], node.labels[HINT_LABEL]];
  return uids.flatMap((uid) => domains.filter(({ metadata }) => metadata.uid === uid));
}

/** For `-A`: the one namespace that has an object of that name. */
async function findNamespace(reader: Reader, { kind, name }: Subject): Promise<string> {
  const resource = namespacedResource(kind);
  if (!resource) throw new UsageError(`give the namespace of ${kind}/${name} with -n`);
  const selection = { resource, fieldSelector: fieldEquals('metadata.name', name), metadataOnly: true };
  const [first, ...others] = (await reader.list(selection, (raw) => parseMeta(raw).namespace)).items;
  if (first === undefined) throw new NotFound(`${kind} "${name}" not found in any namespace`);
  if (others.length === 0) return first;
  throw new UsageError(`${kind} "${name}" exists in ${firstFew([first, ...others])}; choose one with -n`);
}

function notFound({ kind, name }: Subject, { namespace, pods, ownerKinds }: NamespaceObjects): UsageError {
  const where = `in namespace "${namespace}"`;
  if (!pods) return new UsageError(`access refused: you may not list pods ${where}`);
  if (kind === 'node')
    return new UsageError(`you may not read nodes, and no pod ${where} uses a domain on node "${name}"`);
  if (kind === 'pod') return new NotFound(`pod "${name}" not found ${where}`);
  if (kind === 'uid')
    return new NotFound(`no ComputeDomain that you may read has the UID ${name}, and no pod names it ${where}`);
  if (ownerKinds.has(kind) || !namespacedResource(kind))
    return new NotFound(`found no ${kind} "${name}" and no pod of one ${where}`);
  return new UsageError(`you may not list ${kind}s ${where}, and no pod there belongs to ${kind} "${name}"`);
}

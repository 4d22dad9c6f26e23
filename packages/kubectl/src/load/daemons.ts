/** Reads domains' daemons. For one domain, every read selects by its UID, so that the size of the fleet does not matter. */

import { domainOfDaemonSet, labelledDomain } from '@compute-domains/api/children';
import { claimedNodesOf, claimsOf } from '@compute-domains/api/claim';
import { parseClique } from '@compute-domains/api/clique';
import { parseDaemonSet } from '@compute-domains/api/daemon-set';
import { type ComputeDomain, findCondition } from '@compute-domains/api/domain';
import { hintOf } from '@compute-domains/api/hint';
import type { Meta } from '@compute-domains/api/meta';
import { CLIQUES, CONTROLLER_NAME, DOMAIN_LABEL, DOMAINS, HINT_LABEL } from '@compute-domains/api/names';
import { parseDaemonPod } from '@compute-domains/api/pod';
import { latestRefusal, type PodRefusal, parsePodRefusal, REFUSAL_SELECTOR } from '@compute-domains/api/refusal';
import { nodeRestartsOf } from '@compute-domains/api/restarts';
import { podsByNode } from '@compute-domains/api/roster';
import type { Selection } from '@compute-domains/kube/client/client';
import { DAEMON_SETS, EVENTS, NODES, PODS } from '@compute-domains/kube/client/resource';
import { groupBy } from '../group.ts';
import type { Session } from '../session.ts';
import { templateNameOf } from '../state/channels.ts';
import { parseClaim } from '../state/claim.ts';
import { judgeControllers } from '../state/controllers.ts';
import { type DomainObjects, daemonSetOf } from '../state/domain.ts';
import { parseMeta } from '../state/metadata.ts';
import type { NamespaceObjects } from '../state/state.ts';
import { listAll, listDra, listIfAllowed, type Reader, search } from './access.ts';
import { likelyNamespaces, readControllers } from './controllers.ts';
import { eventsAbout, readEvents } from './namespace.ts';
import { findResidentDaemonSet, readResidents } from './residents.ts';

/** Reads each kind once for all the domains, however many there are. `local` spares what it has already. */
export async function readDaemons(
  session: Session,
  domains: readonly ComputeDomain[],
  local?: NamespaceObjects,
): Promise<DomainObjects[]> {
  if (domains.length === 0) return [];
  const { reader } = session;
  const uids = domains.map(({ metadata }) => metadata.uid);
  const selecting = (label: string): string => (uids.length > MOST_SELECTED ? label : `${label} in (${uids})`);
  const labelSelector = selecting(DOMAIN_LABEL);
  const homes = new Set(domains.map(({ metadata }) => metadata.namespace));
  const [namespace] = homes.size === 1 ? homes : [];
  const { namespaces, daemonSets, residentDaemonSet } = await findDriver(session, labelSelector, new Set(uids));
  const inDriver = <T>(selection: Selection, parse: (raw: unknown) => T): Promise<T[] | undefined> | undefined =>
    namespaces &&
    listAll(
      reader,
      namespaces.map((each) => ({ ...selection, namespace: each })),
      parse,
    );
  const ofDomains = { namespace, fieldSelector: `involvedObject.kind=${DOMAINS.kind},source=${CONTROLLER_NAME}` };
  const [cliques, pods, refusals, nodes, hinted, claims, templates, events, controllers] = await Promise.all([
    inDriver({ resource: CLIQUES, labelSelector }, parseClique),
    inDriver({ resource: PODS, labelSelector }, parseDaemonPod),
    inDriver({ resource: EVENTS, fieldSelector: REFUSAL_SELECTOR }, parsePodRefusal),
    listIfAllowed(reader, { resource: NODES, labelSelector, metadataOnly: true }, parseMeta),
    listIfAllowed(reader, { resource: NODES, labelSelector: selecting(HINT_LABEL), metadataOnly: true }, parseMeta),
    local ? local.claims : listDra(reader, 'ResourceClaim', { namespace }, parseClaim),
    listDra(reader, 'ResourceClaimTemplate', { namespace, metadataOnly: true }, parseMeta),
    domains.every(({ status }) => findCondition(status, 'Ready')) ? new Map() : readEvents(reader, [ofDomains]),
    readControllers(session, namespaces ?? []),
  ]);

  const daemonSetsOf = byDomain(daemonSets, domainOfDaemonSet);
  const cliquesOf = byDomain(cliques, labelledDomain);
  const podsOf = byDomain(pods, ({ domainUID }) => domainUID);
  const nodesOf = byDomain(nodes, ({ labels }) => labels?.[DOMAIN_LABEL]);
  const hintedOf = byDomain(hinted, ({ labels }) => labels?.[HINT_LABEL]);
  const claimsByUID = byDomain(claims, ({ domainUID }) => domainUID);
  const templatesByName = templates && new Map(templates.map((meta) => [`${meta.namespace}/${meta.name}`, meta]));
  const controller = judgeControllers(controllers);
  const unservedOf = (domain: ComputeDomain): string[] => {
    const { uid } = domain.metadata;
    const served = podsByNode(podsOf(uid) ?? []);
    const claimed = claimedNodesOf(claimsOf(domain, claimsByUID(uid) ?? []));
    return [...(nodesOf(uid) ?? []).map(({ name }) => name), ...claimed].filter((name) => !served.has(name));
  };
  const waiting = new Set(domains.filter(({ metadata }) => !daemonSetsOf(metadata.uid)?.length).flatMap(unservedOf));
  const standby =
    waiting.size > 0 && typeof residentDaemonSet === 'object'
      ? await readResidents(reader, residentDaemonSet.metadata.namespace, [...waiting])
      : undefined;
  // All domains but the adopted ones share a DaemonSet, whose events are read once.
  const standing = new Map<string | undefined, Promise<string | undefined>>();
  const refusalBy = (set: Meta | undefined): Promise<string | undefined> => {
    const refusal = standing.get(set?.uid) ?? standingRefusal(reader, set, refusals ?? []);
    standing.set(set?.uid, refusal);
    return refusal;
  };
  const assemble = async (domain: ComputeDomain): Promise<DomainObjects> => {
    const { uid, namespace: home, name, creationTimestamp = '' } = domain.metadata;
    const sets = { daemonSets: daemonSetsOf(uid), residentDaemonSet };
    const ownHints = hintedOf(uid)?.filter(({ labels }) => (labels?.[DOMAIN_LABEL] ?? uid) === uid);
    const unserved = new Set(unservedOf(domain));
    return {
      domain,
      ...sets,
      standby: standby?.filter(({ nodeName }) => unserved.has(nodeName)),
      cliques: cliquesOf(uid),
      pods: podsOf(uid),
      labelledNodes: nodesOf(uid)?.map((node) => node.name),
      hints: ownHints && new Map(ownHints.map((node) => [node.name, hintOf(node)])),
      claims: claims && claimsOf(domain, claimsByUID(uid) ?? []),
      nodeRestarts: nodesOf(uid)?.flatMap((node) =>
        nodeRestartsOf(node.annotations)
          .filter((record) => record.domain === `${home}/${name}` && record.time >= creationTimestamp)
          .map(({ time, cause }) => ({ time, node: node.name, cause })),
      ),
      refusal: unserved.size > 0 ? await refusalBy(daemonSetOf(sets)) : undefined,
      template: templatesByName && (templatesByName.get(`${home}/${templateNameOf(domain)}`) ?? 'missing'),
      events: events && (events.get(uid) ?? []),
      controller,
    };
  };
  return Promise.all(domains.map(assemble));
}

/** More UIDs than this would make too long a URL. */
const MOST_SELECTED = 64;

/** The event of a refusal stays for an hour, however soon the DaemonSet is allowed to create pods again. */
async function standingRefusal(
  reader: Reader,
  set: Meta | undefined,
  refusals: readonly PodRefusal[],
): Promise<string | undefined> {
  const refusal = latestRefusal(refusals.filter(({ daemonSet }) => daemonSet.uid === set?.uid));
  if (!set || !refusal) return undefined;
  const events = (await readEvents(reader, [eventsAbout(set)]))?.get(set.uid);
  const success = events?.findLast(({ reason }) => reason === 'SuccessfulCreate');
  return success && success.at > Date.parse(refusal.time) ? undefined : refusal.message;
}

interface Driver extends Pick<DomainObjects, 'daemonSets' | 'residentDaemonSet'> {
  /** Where the daemons run; undefined when the user can see no sign of that. */
  readonly namespaces: readonly string[] | undefined;
}

/** The driver's namespaces are those that hold the daemons' DaemonSets or, failing those, the domains' cliques. */
async function findDriver(
  session: Session,
  labelSelector: string,
  uids: ReadonlySet<string | undefined>,
): Promise<Driver> {
  const { reader, driverNamespace: namespace } = session;
  const selection = { resource: DAEMON_SETS, labelSelector, namespace };
  const residentDaemonSet = await findResidentDaemonSet(session);
  if (namespace) {
    const daemonSets = await listIfAllowed(reader, selection, parseDaemonSet);
    return { namespaces: [namespace], daemonSets, residentDaemonSet };
  }
  const fallbacks = likelyNamespaces(session);
  const { found, exhaustive } = await search(reader, fallbacks, selection, parseDaemonSet);
  const daemonSets = found.filter((daemonSet) => uids.has(domainOfDaemonSet(daemonSet)));
  const namespacesOf = (objects: readonly Meta[]): string[] => [...new Set(objects.flatMap((o) => o.namespace ?? []))];
  const sets = typeof residentDaemonSet === 'object' ? [...daemonSets, residentDaemonSet] : daemonSets;
  if (sets.length > 0)
    return { namespaces: namespacesOf(sets.map((set) => set.metadata)), daemonSets, residentDaemonSet };

  const cliques = await search(reader, fallbacks, { resource: CLIQUES, labelSelector, metadataOnly: true }, parseMeta);
  const namespaces =
    (exhaustive && cliques.exhaustive) || cliques.found.length > 0 ? namespacesOf(cliques.found) : undefined;
  return { namespaces, daemonSets: exhaustive ? [] : undefined, residentDaemonSet };
}

function byDomain<T>(
  items: readonly T[] | undefined,
  uidOf: (item: T) => string | undefined,
): (uid: string) => T[] | undefined {
  const groups = items && groupBy(items, uidOf);
  return (uid) => groups && (groups.get(uid) ?? []);
}

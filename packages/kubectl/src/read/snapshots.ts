import { domainOfDaemonSet, labelledDomain } from '@compute-domains/api/children';
import { claimsOf } from '@compute-domains/api/claim';
import { parseClique } from '@compute-domains/api/clique';
import { parseDaemonSet } from '@compute-domains/api/daemon-set';
import { type ComputeDomain, findCondition } from '@compute-domains/api/domain';
import type { Meta } from '@compute-domains/api/meta';
import { CLIQUES, DOMAIN_LABEL, DOMAINS, HINT_LABEL } from '@compute-domains/api/names';
import { parseDaemonPod } from '@compute-domains/api/pod';
import { latestRefusal, type PodRefusal, parsePodRefusal, REFUSAL_SELECTOR } from '@compute-domains/api/refusal';
import { nodeRestartsOf } from '@compute-domains/api/restarts';
import { DAEMON_SETS, EVENTS, fieldEquals, isNewer, NODES, PODS } from '@compute-domains/kube/client/resource';
import { judgeControllers } from '../report/controllers.ts';
import { groupBy } from '../report/group.ts';
import { type ReadyEvent, type Snapshot, statusOnly } from '../report/snapshot.ts';
import type { Session } from '../session.ts';
import { claimResource, listIfAllowed, listInAll, search } from './access.ts';
import { likelyNamespaces, readControllers } from './controllers.ts';
import { readClaims } from './devices.ts';
import { readEvents } from './events.ts';
import { parseMeta, parseReadyEvent } from './objects.ts';

export async function readSnapshot(session: Session, domain: ComputeDomain): Promise<Snapshot> {
  const [snapshot = statusOnly(domain)] = await readSnapshots(session, [domain]);
  return snapshot;
}

/** Reads each kind once for all the domains, however many there are. */
export async function readSnapshots(session: Session, domains: readonly ComputeDomain[]): Promise<Snapshot[]> {
  const [first, ...others] = domains;
  if (!first) return [];
  const { client } = session;
  const selectorFor = (label: string): string => (others.length > 0 ? label : `${label}=${first.metadata.uid}`);
  const labelSelector = selectorFor(DOMAIN_LABEL);
  const namespace = others.length > 0 ? session.namespace : first.metadata.namespace;
  const driver = await findDriver(session, labelSelector, domains);
  const { namespaces } = driver;
  const [cliques, pods, nodes, hinted, claims, templates, events, controllers] = await Promise.all([
    namespaces && listInAll(client, namespaces, { resource: CLIQUES, labelSelector }, parseClique),
    namespaces && listInAll(client, namespaces, { resource: PODS, labelSelector }, parseDaemonPod),
    listIfAllowed(client, { resource: NODES, labelSelector, metadataOnly: true }, parseMeta),
    listIfAllowed(client, { resource: NODES, labelSelector: selectorFor(HINT_LABEL), metadataOnly: true }, parseMeta),
    readClaims(client, namespace),
    readTemplates(session, namespace),
    domains.every(({ status }) => findCondition(status, 'Ready')) ? [] : readReadyEvents(session, namespace),
    readControllers(session, namespaces ?? []),
  ]);
  const isSettled =
    pods?.every(({ ready }) => ready) &&
    pods.length >= new Set([...(nodes ?? []), ...(hinted ?? [])].map(({ name }) => name)).size;
  const [daemonEvents, refusals] =
    namespaces && !isSettled
      ? await Promise.all([
          readEvents(client, namespaces),
          listInAll(client, namespaces, { resource: EVENTS, fieldSelector: REFUSAL_SELECTOR }, parsePodRefusal),
        ])
      : [];

  const daemonSetsOf = byDomain(driver.daemonSets, domainOfDaemonSet);
  const cliquesOf = byDomain(cliques, labelledDomain);
  const podsOf = byDomain(pods, ({ domainUID }) => domainUID);
  const nodesOf = byDomain(nodes, ({ labels }) => labels?.[DOMAIN_LABEL]);
  const hintedOf = byDomain(hinted, ({ labels }) => labels?.[HINT_LABEL]);
  const claimsByUID = byDomain(claims, ({ domainUID }) => domainUID);
  const eventsOf = byDomain(events, ({ domainUID }) => domainUID);
  const templatesByName = templates && new Map(templates.map((meta) => [`${meta.namespace}/${meta.name}`, meta]));
  const controller = judgeControllers(controllers);
  return domains.map((domain) => {
    const { uid, namespace: home, name, creationTimestamp = '' } = domain.metadata;
    const templateName = domain.spec?.channel.resourceClaimTemplate.name;
    return {
      domain,
      daemonSets: daemonSetsOf(uid),
      cliques: cliquesOf(uid),
      pods: podsOf(uid),
      labelledNodes: nodesOf(uid)?.map((node) => node.name),
      hintedNodes: hintedOf(uid)?.flatMap((node) => ((node.labels?.[DOMAIN_LABEL] ?? uid) === uid ? node.name : [])),
      claims: claims && claimsOf(domain, claimsByUID(uid) ?? []),
      nodeRestarts: nodesOf(uid)?.flatMap((node) =>
        nodeRestartsOf(node.annotations)
          .filter((record) => record.domain === `${home}/${name}` && record.time >= creationTimestamp)
          .map(({ time, cause }) => ({ time, node: node.name, cause })),
      ),
      refusal: standingRefusal(daemonSetsOf(uid), refusals, daemonEvents),
      daemonEvents,
      template: templatesByName && (templatesByName.get(`${home}/${templateName}`) ?? 'missing'),
      events: eventsOf(uid),
      workload: undefined,
      controller,
    };
  });
}

/** The event of a refusal stays for an hour, however soon the DaemonSet is allowed to create pods again. */
function standingRefusal(
  daemonSets: Snapshot['daemonSets'],
  refusals: readonly PodRefusal[] | undefined,
  events: Snapshot['daemonEvents'],
): string | undefined {
  const own = refusals?.filter(({ daemonSet }) => daemonSets?.some(({ metadata }) => metadata.uid === daemonSet.uid));
  const refusal = latestRefusal(own ?? []);
  if (!refusal) return undefined;
  const success = events?.get(refusal.daemonSet.uid)?.findLast(({ reason }) => reason === 'SuccessfulCreate');
  return success && success.at > Date.parse(refusal.time) ? undefined : refusal.message;
}

interface Driver {
  /** Where the daemons run; undefined when the user can see no sign of that. */
  readonly namespaces: readonly string[] | undefined;
  readonly daemonSets: Snapshot['daemonSets'];
}

/** The driver's namespaces are those that hold the domains' DaemonSets or, failing those, their cliques. */
async function findDriver(session: Session, labelSelector: string, domains: readonly ComputeDomain[]): Promise<Driver> {
  const { client, driverNamespace } = session;
  const selection = { resource: DAEMON_SETS, labelSelector };
  if (driverNamespace) {
    const namespaces = [driverNamespace];
    return { namespaces, daemonSets: await listInAll(client, namespaces, selection, parseDaemonSet) };
  }
  const fallbacks = likelyNamespaces(session);
  const { found, exhaustive } = await search(client, fallbacks, selection, parseDaemonSet);
  const uids = new Set<string | undefined>(domains.map(({ metadata }) => metadata.uid));
  const daemonSets = found.filter((daemonSet) => uids.has(domainOfDaemonSet(daemonSet)));
  const namespacesOf = (objects: readonly Meta[]): string[] => [...new Set(objects.flatMap((o) => o.namespace ?? []))];
  if (daemonSets.length > 0)
    return { namespaces: namespacesOf(daemonSets.map(({ metadata }) => metadata)), daemonSets };

  const cliques = await search(client, fallbacks, { resource: CLIQUES, labelSelector, metadataOnly: true }, parseMeta);
  const namespaces = exhaustive || cliques.found.length > 0 ? namespacesOf(cliques.found) : undefined;
  return { namespaces, daemonSets: exhaustive ? [] : undefined };
}

async function readTemplates({ client }: Session, namespace: string | undefined): Promise<Meta[] | undefined> {
  const resource = await claimResource(client, 'ResourceClaimTemplate', 'resourceclaimtemplates');
  return resource ? listIfAllowed(client, { resource, namespace, metadataOnly: true }, parseMeta) : [];
}

/** Oldest first. Timestamps have whole seconds, which is too coarse to order the events of a domain that forms. */
async function readReadyEvents({ client }: Session, namespace: string | undefined): Promise<ReadyEvent[] | undefined> {
  const fieldSelector = fieldEquals('involvedObject.kind', DOMAINS.kind);
  const events = await listIfAllowed(client, { resource: EVENTS, namespace, fieldSelector }, parseReadyEvent);
  return events?.sort((a, b) => (isNewer(a.resourceVersion, b.resourceVersion) ? 1 : -1));
}

function byDomain<T>(
  items: readonly T[] | undefined,
  uidOf: (item: T) => string | undefined,
): (uid: string) => T[] | undefined {
  const groups = items && groupBy(items, uidOf);
  return (uid) => groups && (groups.get(uid) ?? []);
}

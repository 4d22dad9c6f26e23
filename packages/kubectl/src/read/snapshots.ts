import { domainOfDaemonSet, labelledDomain } from '@compute-domains/api/children';
import { parseClique } from '@compute-domains/api/clique';
import { parseDaemonSet } from '@compute-domains/api/daemon-set';
import { type ComputeDomain, findCondition } from '@compute-domains/api/domain';
import type { Meta } from '@compute-domains/api/meta';
import { CLIQUES, DOMAIN_LABEL, DOMAINS } from '@compute-domains/api/names';
import { parseDaemonPod } from '@compute-domains/api/pod';
import { DAEMON_SETS, EVENTS, fieldEquals, isNewer, NODES, PODS } from '@compute-domains/kube/client/resource';
import { judgeControllers } from '../report/controllers.ts';
import { groupBy } from '../report/group.ts';
import { type ReadyEvent, type Snapshot, statusOnly } from '../report/snapshot.ts';
import type { Session } from '../session.ts';
import { claimResource, listIfAllowed, listInAll, search } from './access.ts';
import { likelyNamespaces, readControllers } from './controllers.ts';
import { parseMeta, parseReadyEvent, parseWorkloadPod } from './objects.ts';

/** One domain, and the workload pods that would bring it nodes if it is short of any. */
export async function readSnapshot(session: Session, domain: ComputeDomain): Promise<Snapshot> {
  const [snapshot = statusOnly(domain)] = await readSnapshots(session, [domain]);
  const { spec, status, metadata } = domain;
  if (!spec || (status?.joinedNodes ?? status?.nodes?.length ?? 0) >= Math.max(1, spec.numNodes)) return snapshot;
  const workload = await listIfAllowed(session.client, { resource: PODS, namespace: metadata.namespace }, (raw) =>
    parseWorkloadPod(raw, spec.channel.resourceClaimTemplate.name),
  );
  return { ...snapshot, workload };
}

/** Reads each kind once for all the domains, however many there are. */
export async function readSnapshots(session: Session, domains: readonly ComputeDomain[]): Promise<Snapshot[]> {
  const [first, ...others] = domains;
  if (!first) return [];
  const { client } = session;
  const labelSelector = others.length > 0 ? DOMAIN_LABEL : `${DOMAIN_LABEL}=${first.metadata.uid}`;
  const namespace = others.length > 0 ? session.namespace : first.metadata.namespace;
  const driver = await findDriver(session, labelSelector, domains);
  const { namespaces } = driver;
  const [cliques, pods, nodes, templates, events, controllers] = await Promise.all([
    namespaces && listInAll(client, namespaces, { resource: CLIQUES, labelSelector }, parseClique),
    namespaces && listInAll(client, namespaces, { resource: PODS, labelSelector }, parseDaemonPod),
    listIfAllowed(client, { resource: NODES, labelSelector, metadataOnly: true }, parseMeta),
    readTemplates(session, namespace),
    domains.every(({ status }) => findCondition(status, 'Ready')) ? [] : readEvents(session, namespace),
    readControllers(session, namespaces ?? []),
  ]);

  const daemonSetsOf = byDomain(driver.daemonSets, domainOfDaemonSet);
  const cliquesOf = byDomain(cliques, labelledDomain);
  const podsOf = byDomain(pods, ({ domainUID }) => domainUID);
  const nodesOf = byDomain(nodes, ({ labels }) => labels?.[DOMAIN_LABEL]);
  const eventsOf = byDomain(events, ({ domainUID }) => domainUID);
  const templatesByName = templates && new Map(templates.map((meta) => [`${meta.namespace}/${meta.name}`, meta]));
  const controller = judgeControllers(controllers);
  return domains.map((domain) => {
    const { uid, namespace: home } = domain.metadata;
    const templateName = domain.spec?.channel.resourceClaimTemplate.name;
    return {
      domain,
      daemonSets: daemonSetsOf(uid),
      cliques: cliquesOf(uid),
      pods: podsOf(uid),
      labelledNodes: nodesOf(uid)?.map(({ name }) => name),
      template: templatesByName && (templatesByName.get(`${home}/${templateName}`) ?? 'missing'),
      events: eventsOf(uid),
      workload: undefined,
      controller,
    };
  });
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
async function readEvents({ client }: Session, namespace: string | undefined): Promise<ReadyEvent[] | undefined> {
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

/** Finds the objects, events and logs that concern one domain. It never asks for a Secret or a ConfigMap. */
import type { ComputeDomain } from '@compute-domains/api/domain';
import { metaSchema } from '@compute-domains/api/meta';
import {
  CHANNEL_DEVICE_CLASS,
  CLIQUES,
  DAEMON_DEVICE_CLASS,
  DOMAIN_LABEL,
  DOMAINS,
  DRIVER_NAME,
  daemonSetName,
  HINT_LABEL,
} from '@compute-domains/api/names';
import { parseDaemonPod } from '@compute-domains/api/pod';
import { countOf } from '@compute-domains/api/text';
import { DAEMON_SETS, EVENTS, fieldEquals, LEASES, NODES, PODS } from '@compute-domains/kube/client/resource';
import * as v from 'valibot';
import type { ArchiveFile } from '../report/bundle.ts';
import { driverProgramOf } from '../report/redaction.ts';
import type { Session } from '../session.ts';
import { claimApiVersion, search } from './access.ts';
import type { Collector } from './collector.ts';
import { DEPLOYMENTS, likelyNamespaces } from './controllers.ts';
import { parseClaim } from './devices.ts';
import { parseControllerDeployment, parseMeta } from './objects.ts';
import { parsePod } from './pods.ts';
import { POD_OWNERS, parsePodOwner } from './workloads.ts';

const LOG_LINES = 10_000;
const LOGS_AT_ONCE = 8;

interface Scope {
  readonly session: Session;
  readonly collector: Collector;
  readonly domain: ComputeDomain;
}

export interface LogLimits {
  /** How many nodes' logs are taken. */
  readonly nodes: number;
  /** These nodes come first. */
  readonly troubled: ReadonlySet<string>;
}

/** Leaves the objects in the collector, and returns the logs and the driver's namespaces. */
export async function collect(
  scope: Scope,
  limits: LogLimits,
): Promise<{ logs: ArchiveFile[]; driverNamespaces: string[] }> {
  const { session, collector, domain } = scope;
  const { namespace, name } = domain.metadata;
  const dra = await collector.attempt('the objects of resource.k8s.io', async () => {
    const served = await claimApiVersion(session.client);
    if (!served) throw new Error('the cluster does not serve them');
    return served;
  });
  await collector.keep({ resource: DOMAINS, namespace, fieldSelector: fieldEquals('metadata.name', name) }, parseMeta);
  const driverNamespaces = (await collector.attempt("the driver's objects and logs", () => findDriver(scope))) ?? [];
  const workload = await collectWorkload(scope, dra);
  const daemons = (await Promise.all(driverNamespaces.map((driver) => collectChildren(scope, driver, dra)))).flat();
  const waiting = workload.filter(({ isPending }) => isPending).map(({ nodeName }) => nodeName);
  const nodes = await collectNodes(scope, [...workload.map(({ nodeName }) => nodeName), ...daemons], dra);
  const containers = await Promise.all(driverNamespaces.map((driver) => collectDriver(scope, driver, nodes)));
  await collectEvents(scope, driverNamespaces, nodes);
  const troubled = new Set([...limits.troubled, ...waiting]);
  return { logs: await readLogs(scope, containers.flat(), { ...limits, troubled }), driverNamespaces };
}

async function findDriver({ session, domain }: Scope): Promise<string[]> {
  if (session.driverNamespace) return [session.driverNamespace];
  const { client } = session;
  const labelSelector = `${DOMAIN_LABEL}=${domain.metadata.uid}`;
  const likely = likelyNamespaces(session);
  const searches = await Promise.all([
    search(client, likely, { resource: DAEMON_SETS, labelSelector, metadataOnly: true }, parseMeta),
    search(client, likely, { resource: DEPLOYMENTS }, parseControllerDeployment),
  ]);
  const namespaces = searches.flatMap(({ found }) => found.flatMap(({ namespace }) => namespace ?? []));
  if (namespaces.length > 0) return [...new Set(namespaces)];
  throw new Error('no namespace that you may read has its DaemonSet or controller; name one with --driver-namespace');
}

/** A Pending pod that claims something else is taken too: its claim may be the one with the typo. */
async function collectWorkload(
  { collector, domain }: Scope,
  apiVersion: string | undefined,
): Promise<{ nodeName: string; isPending: boolean }[]> {
  const { namespace, uid } = domain.metadata;
  const template = domain.spec?.channel.resourceClaimTemplate.name;
  const used = new Set([template]);
  const ownClaims = new Set<string | undefined>();
  const claims = apiVersion && { apiVersion, kind: 'ResourceClaim', plural: 'resourceclaims' };
  if (claims) {
    const pick = (raw: unknown): string | false => parseClaim(raw).domainUID === uid && parseMeta(raw).name;
    for (const name of await collector.keep({ resource: claims, namespace }, pick)) ownClaims.add(name);
  }
  const pods = await collector.keep({ resource: PODS, namespace }, (raw) => {
    const pod = parsePod(raw);
    const isOwn = pod.claims.some((use) => (template && use.templateName === template) || ownClaims.has(use.claimName));
    return (isOwn || (pod.phase === 'Pending' && pod.claims.length > 0)) && pod;
  });
  const uses = pods.flatMap((pod) => pod.claims);
  for (const { templateName } of uses) used.add(templateName);
  const claimNames = new Set(uses.map(({ claimName }) => claimName));
  const owners = new Set(pods.flatMap((pod) => pod.owners.map((owner) => owner.uid)));
  const templates = apiVersion && { apiVersion, kind: 'ResourceClaimTemplate', plural: 'resourceclaimtemplates' };
  await Promise.all([
    claims &&
      pods.length > 0 &&
      collector.keep({ resource: claims, namespace }, (raw) => claimNames.has(parseMeta(raw).name)),
    templates && collector.keep({ resource: templates, namespace }, (raw) => used.has(parseMeta(raw).name)),
    ...POD_OWNERS.map((resource) =>
      collector.keep({ resource, namespace }, (raw) => {
        const owner = parsePodOwner(raw, resource);
        return owners.has(owner.uid) || owner.claims.some((use) => template && use.templateName === template);
      }),
    ),
  ]);
  return pods.map(({ nodeName = '', phase }) => ({ nodeName, isPending: phase === 'Pending' }));
}

/** Returns the nodes of the domain's daemon pods. */
async function collectChildren(
  { collector, domain }: Scope,
  namespace: string,
  apiVersion: string | undefined,
): Promise<string[]> {
  const labelSelector = `${DOMAIN_LABEL}=${domain.metadata.uid}`;
  const [pods] = await Promise.all([
    collector.keep({ resource: PODS, namespace, labelSelector }, parseDaemonPod),
    collector.keep({ resource: DAEMON_SETS, namespace, labelSelector }, parseMeta),
    collector.keep({ resource: CLIQUES, namespace, labelSelector }, parseMeta),
  ]);
  if (apiVersion) {
    const templates = { apiVersion, kind: 'ResourceClaimTemplate', plural: 'resourceclaimtemplates' };
    const claims = { apiVersion, kind: 'ResourceClaim', plural: 'resourceclaims' };
    // A daemon's claim has the domain's UID in its parameters, whatever its name and labels are.
    const isOwn = (raw: unknown): boolean => JSON.stringify(raw).includes(domain.metadata.uid);
    await collector.keep({ resource: templates, namespace, labelSelector }, parseMeta);
    await collector.keep({ resource: claims, namespace }, isOwn);
  }
  return pods.map(({ nodeName }) => nodeName);
}

const sliceSchema = v.object({ spec: v.object({ nodeName: v.optional(v.string(), '') }) });

/** Returns the names of the domain's nodes: those given, and those that are labelled for it. */
async function collectNodes(
  { collector, domain }: Scope,
  known: readonly string[],
  apiVersion: string | undefined,
): Promise<Set<string>> {
  const nodes = new Set(known.filter((name) => name !== ''));
  await collector.keep({ resource: NODES }, (raw) => {
    const { name, labels = {} } = parseMeta(raw);
    if ([labels[DOMAIN_LABEL], labels[HINT_LABEL]].includes(domain.metadata.uid)) nodes.add(name);
    return nodes.has(name);
  });
  if (!apiVersion) return nodes;
  const slices = { apiVersion, kind: 'ResourceSlice', plural: 'resourceslices' };
  await collector.keep({ resource: slices, fieldSelector: fieldEquals('spec.driver', DRIVER_NAME) }, (raw) =>
    nodes.has(v.parse(sliceSchema, raw).spec.nodeName),
  );
  await collector.keep({ resource: { apiVersion, kind: 'DeviceClass', plural: 'deviceclasses' } }, (raw) =>
    [CHANNEL_DEVICE_CLASS, DAEMON_DEVICE_CLASS].includes(parseMeta(raw).name),
  );
  return nodes;
}

interface DriverContainer {
  readonly namespace: string;
  readonly pod: string;
  readonly container: string;
  /** Undefined for the controller, which serves every node. */
  readonly nodeName: string | undefined;
  readonly hasRestarted: boolean;
}

const words = v.optional(v.array(v.string()), []);
const driverPodSchema = v.object({
  metadata: metaSchema,
  spec: v.object({
    nodeName: v.optional(v.string(), ''),
    containers: v.array(v.object({ name: v.string(), command: words, args: words })),
  }),
  status: v.object({
    containerStatuses: v.optional(v.array(v.object({ name: v.string(), restartCount: v.number() })), []),
  }),
});

/** The controller, and NVIDIA's plugin on the domain's nodes: only the plugin's log says why it holds a pod. */
async function collectDriver(
  { collector, domain }: Scope,
  namespace: string,
  nodes: ReadonlySet<string>,
): Promise<DriverContainer[]> {
  const controllers = await collector.keep({ resource: DEPLOYMENTS, namespace }, parseControllerDeployment);
  const leases = controllers.map(({ lease }) => lease);
  await collector.keep({ resource: LEASES, namespace }, (raw) =>
    leases.includes(`${namespace}/${parseMeta(raw).name}`),
  );
  const pods = await collector.keep({ resource: PODS, namespace }, (raw) => {
    const { metadata, spec, status } = v.parse(driverPodSchema, raw);
    const containers = spec.containers.flatMap(({ name, command, args }): DriverContainer[] => {
      const program = driverProgramOf({ name, command, args });
      const isWanted =
        program === 'controller' ||
        (program === 'kubelet-plugin' && nodes.has(spec.nodeName)) ||
        (program === 'daemon' && metadata.labels?.[DOMAIN_LABEL] === domain.metadata.uid);
      const nodeName = program === 'controller' ? undefined : spec.nodeName;
      const hasRestarted = status.containerStatuses.some((state) => state.name === name && state.restartCount > 0);
      return isWanted ? [{ namespace, pod: metadata.name, container: name, nodeName, hasRestarted }] : [];
    });
    return containers.length > 0 && containers;
  });
  return pods.flat();
}

const eventSchema = v.object({
  involvedObject: v.object({
    kind: v.optional(v.string()),
    name: v.optional(v.string(), ''),
    uid: v.optional(v.string()),
  }),
});

/** Those of the objects collected, and of the daemon pods and namesakes of the domain that have gone since. */
async function collectEvents(
  { collector, domain }: Scope,
  driverNamespaces: readonly string[],
  nodes: ReadonlySet<string>,
): Promise<void> {
  const uids = new Set<string | undefined>(collector.objects.map(({ uid }) => uid));
  // A generated name keeps only the first 58 characters of its owner's.
  const daemonPrefix = daemonSetName(domain.metadata.uid).slice(0, 58);
  const isOwn = (raw: unknown): boolean => {
    const { kind, name, uid } = v.parse(eventSchema, raw).involvedObject;
    if (kind === NODES.kind) return nodes.has(name);
    return uids.has(uid) || name.startsWith(daemonPrefix) || (kind === DOMAINS.kind && name === domain.metadata.name);
  };
  for (const namespace of new Set([domain.metadata.namespace, ...driverNamespaces])) {
    await collector.keep({ resource: EVENTS, namespace }, isOwn);
  }
  // The events of a Node are kept in the namespace `default`.
  const fieldSelector = fieldEquals('involvedObject.kind', NODES.kind);
  if (nodes.size > 0) await collector.keep({ resource: EVENTS, namespace: 'default', fieldSelector }, isOwn);
}

async function readLogs(
  { session, collector }: Scope,
  containers: readonly DriverContainer[],
  limits: LogLimits,
): Promise<ArchiveFile[]> {
  const restarted = new Set(containers.filter(({ hasRestarted }) => hasRestarted).map(({ nodeName }) => nodeName));
  const urgency = (node: string): number => Number(limits.troubled.has(node)) * 2 + Number(restarted.has(node));
  const nodes = [...new Set(containers.flatMap(({ nodeName }) => nodeName || []))];
  const chosen = new Set(nodes.sort((a, b) => urgency(b) - urgency(a)).slice(0, limits.nodes));
  if (chosen.size < nodes.length) {
    const what = `the logs of ${countOf(nodes.length - chosen.size, 'node')}`;
    collector.missing.push({ what, reason: `--log-nodes is ${limits.nodes}, and nodes in trouble come first` });
  }
  const pending = containers
    .filter(({ nodeName }) => nodeName === undefined || chosen.has(nodeName))
    .flatMap((source) => [
      { ...source, previous: false },
      ...(source.hasRestarted ? [{ ...source, previous: true }] : []),
    ])
    .values();
  const logs: ArchiveFile[] = [];
  const work = async (): Promise<void> => {
    for (const { namespace, pod, container, previous } of pending) {
      const target = { resource: PODS, namespace, name: pod, subresource: 'log' };
      const query = { container, previous, timestamps: true, tailLines: LOG_LINES };
      const what = `the ${previous ? 'previous ' : ''}log of ${pod}`;
      const bytes = await collector.attempt(what, () => session.client.getBytes(target, query));
      const path = `logs/${namespace}/${pod}/${container}${previous ? '.previous' : ''}.log`;
      if (bytes) logs.push({ path, text: bytes.toString() });
    }
  };
  await Promise.all(Array.from({ length: LOGS_AT_ONCE }, work));
  return logs;
}

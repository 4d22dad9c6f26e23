/** Finds the objects, events and logs that concern one subject. It never asks for a Secret or a ConfigMap. */

import { parseSlice } from '@compute-domains/api/devices';
import { metaSchema } from '@compute-domains/api/meta';
import { CLIQUES, DOMAIN_LABEL, DOMAINS, daemonSetName, RESIDENT_LABEL } from '@compute-domains/api/names';
import { parseDaemonPod } from '@compute-domains/api/pod';
import { countOf } from '@compute-domains/api/text';
import { DAEMON_SETS, EVENTS, fieldEquals, LEASES, NODES, PODS } from '@compute-domains/kube/client/resource';
import * as v from 'valibot';
import { search } from '../load/access.ts';
import { DEPLOYMENTS, likelyNamespaces } from '../load/controllers.ts';
import { findResidentDaemonSet } from '../load/residents.ts';
import type { Session } from '../session.ts';
import { templateNameOf } from '../state/channels.ts';
import { parseClaim } from '../state/claim.ts';
import { parseControllerDeployment } from '../state/controllers.ts';
import { daemonSetOf } from '../state/domain.ts';
import { parseEvent } from '../state/event.ts';
import { listOf, parseMeta } from '../state/metadata.ts';
import { POD_OWNERS } from '../state/owner.ts';
import type { Pod } from '../state/pod.ts';
import { nodeNamesOf, type State } from '../state/state.ts';
import type { ArchiveFile } from './assemble.ts';
import type { Collector } from './collector.ts';
import { driverProgramOf } from './redaction.ts';

const LOG_LINES = 10_000;
const LOGS_AT_ONCE = 8;

interface Scope {
  readonly session: Session;
  readonly collector: Collector;
  readonly state: State;
}

/** Leaves the objects in the collector. It takes the logs of so many nodes, those in trouble first. */
export async function collect(
  scope: Scope,
  logNodes: number,
): Promise<{ logs: ArchiveFile[]; driverNamespaces: string[] }> {
  const { collector, state } = scope;
  const uids = new Set<string | undefined>(state.domains.map(({ summary }) => summary.uid));
  const driverNamespaces =
    (await collector.attempt("the driver's objects and logs", () => findDriverNamespaces(scope))) ?? [];
  const pods = await collectWorkload(scope);
  const nodes = new Set(nodeNamesOf(state));
  // A node's domain is there for what it says about that node, so its other nodes are left out.
  if (state.subject.kind !== 'node') {
    const ofDomains = state.domains.flatMap((domain) => [
      ...domain.nodesByName.keys(),
      ...(domain.hints?.keys() ?? []),
    ]);
    for (const name of [...ofDomains, ...pods.flatMap(({ nodeName }) => nodeName ?? [])]) nodes.add(name);
  }
  await collector.keep({ resource: NODES }, (raw) => nodes.has(parseMeta(raw).name));
  await collector.keepDra('ResourceSlice', undefined, (raw) => nodes.has(parseSlice(raw).nodeName));
  await collector.keepDra('DeviceClass', undefined, (raw) => parseMeta(raw).name.endsWith('.nvidia.com'));
  const containers = await Promise.all(
    driverNamespaces.map((namespace) => collectDriver(scope, namespace, uids, nodes)),
  );
  await collectEvents(scope, driverNamespaces, nodes);
  const troubled = new Set([
    ...state.domains.flatMap((domain) =>
      domain.nodes.flatMap((node) => ((node.reason ?? node.peerReason) ? node.name : [])),
    ),
    ...pods.flatMap(({ phase, nodeName }) => (phase === 'Pending' && nodeName) || []),
  ]);
  return { logs: await readLogs(scope, containers.flat(), logNodes, troubled), driverNamespaces };
}

async function findDriverNamespaces({ session, state }: Scope): Promise<string[]> {
  if (session.driverNamespace) return [session.driverNamespace];
  const { found } = await search(
    session.client,
    likelyNamespaces(session),
    { resource: DEPLOYMENTS },
    parseControllerDeployment,
  );
  const residentDaemonSet = await findResidentDaemonSet(session);
  const namespaces = [...[...state.domains, { residentDaemonSet }].map(daemonSetOf), ...found].flatMap(
    (object) => object?.namespace ?? [],
  );
  if (namespaces.length > 0) return [...new Set(namespaces)];
  throw new Error('no namespace that you may read has the daemons or the controller; name one with --driver-namespace');
}

/** A Pending pod that claims something else is taken too: its claim may be the one with the typo. */
async function collectWorkload({ collector, state }: Scope): Promise<Pod[]> {
  const { local, domains, family, subject } = state;
  const { namespace } = local;
  const suspect =
    subject.kind === 'domain'
      ? local.pods?.filter(({ phase, claims }) => phase === 'Pending' && claims.length > 0)
      : [];
  const pods = [...state.pods, ...(suspect ?? [])];
  const owners = [...state.owners, ...pods.flatMap((pod) => family.above(pod))];
  const uids = new Set([...pods, ...owners, ...domains.map(({ summary }) => summary)].map(({ uid }) => uid));
  const claims = new Set(pods.flatMap((pod) => pod.claims.map(({ claimName }) => claimName)));
  const templates = new Set([
    ...domains.map(({ domain }) => templateNameOf(domain)),
    ...pods.flatMap((pod) => pod.claims.map((use) => use.templateName)),
  ]);
  const kinds = [...new Set(owners.map(({ kind }) => kind.toLowerCase()))].filter((kind) => kind !== 'pod');
  // A workload of another project may keep a secret in any field, so only Kubernetes' own kinds are taken.
  const resources = [DOMAINS, PODS, ...POD_OWNERS.filter(({ kind }) => kinds.includes(kind.toLowerCase()))];
  await Promise.all([
    ...resources.map((resource) => collector.keep({ resource, namespace }, (raw) => uids.has(parseMeta(raw).uid))),
    collector.keepDra(
      'ResourceClaim',
      namespace,
      (raw) => claims.has(parseMeta(raw).name) || uids.has(parseClaim(raw).domainUID ?? ''),
    ),
    collector.keepDra('ResourceClaimTemplate', namespace, (raw) => templates.has(parseMeta(raw).name)),
  ]);
  return pods;
}

interface DriverContainer {
  readonly namespace: string;
  readonly pod: string;
  readonly container: string;
  /** Undefined for the controller, which serves every node. */
  readonly nodeName: string | undefined;
  readonly hasRestarted: boolean;
}

const driverPodSchema = v.object({
  metadata: metaSchema,
  spec: v.object({
    nodeName: v.optional(v.string(), ''),
    containers: v.array(v.object({ name: v.string(), command: listOf(v.string()), args: listOf(v.string()) })),
  }),
  status: v.object({
    containerStatuses: v.optional(v.array(v.object({ name: v.string(), restartCount: v.number() })), []),
  }),
});

/** The domains' children, the controller, and the kubelet plugin on the nodes: only its log says why it holds a pod. */
async function collectDriver(
  { collector }: Scope,
  namespace: string,
  uids: ReadonlySet<string | undefined>,
  nodes: ReadonlySet<string>,
): Promise<DriverContainer[]> {
  const isChild = (raw: unknown): boolean => uids.has(parseMeta(raw).labels?.[DOMAIN_LABEL]);
  for (const resource of [DAEMON_SETS, CLIQUES])
    await collector.keep({ resource, namespace, labelSelector: DOMAIN_LABEL }, isChild);
  for (const resource of [DAEMON_SETS, DOMAINS])
    await collector.keep({ resource, namespace, labelSelector: RESIDENT_LABEL }, () => true);
  await collector.keepDra(
    'ResourceClaimTemplate',
    namespace,
    (raw) => isChild(raw) || parseMeta(raw).labels?.[RESIDENT_LABEL] !== undefined,
  );
  // A daemon's claim that is not allocated has its template's label, and one that is left over is known by its node.
  await collector.keepDra(
    'ResourceClaim',
    namespace,
    (raw) => isChild(raw) || nodes.has(parseClaim(raw).nodeName ?? ''),
  );
  const controllers = await collector.keep({ resource: DEPLOYMENTS, namespace }, parseControllerDeployment);
  const leases = controllers.map(({ lease }) => lease);
  await collector.keep({ resource: LEASES, namespace }, (raw) =>
    leases.includes(`${namespace}/${parseMeta(raw).name}`),
  );
  const pods = await collector.keep({ resource: PODS, namespace }, (raw) => {
    const { metadata, spec, status } = v.parse(driverPodSchema, raw);
    const containers = spec.containers.flatMap(({ name, command, args }): DriverContainer[] => {
      const program = driverProgramOf({ name, command, args });
      const isUnplacedDaemon = program === 'daemon' && spec.nodeName === '' && nodes.has(parseDaemonPod(raw).nodeName);
      const isWanted =
        program === 'controller' || (program !== undefined && nodes.has(spec.nodeName)) || isUnplacedDaemon;
      const nodeName = program === 'controller' ? undefined : spec.nodeName;
      const hasRestarted = status.containerStatuses.some((state) => state.name === name && state.restartCount > 0);
      return isWanted ? [{ namespace, pod: metadata.name, container: name, nodeName, hasRestarted }] : [];
    });
    return containers.length > 0 && containers;
  });
  return pods.flat();
}

/** Those of the objects collected, and of the daemon pods and namesakes of the domain that have gone since. */
async function collectEvents(
  { collector, state }: Scope,
  driverNamespaces: readonly string[],
  nodes: ReadonlySet<string>,
): Promise<void> {
  const uids = new Set<string | undefined>(collector.objects.map(({ uid }) => uid));
  // A generated name keeps only the first 58 characters of its owner's, and a DaemonSet's name has 57.
  const daemonPrefixes = new Set(state.domains.map(({ summary }) => daemonSetName(summary.uid)));
  const names = new Set(state.domains.map(({ summary }) => summary.name));
  for (const { uid } of state.owners) uids.add(uid);
  const isOwn = (raw: unknown): boolean => {
    const { kind, name, uid } = parseEvent(raw).object;
    if (kind === NODES.kind) return nodes.has(name);
    return uids.has(uid) || daemonPrefixes.has(name.slice(0, 57)) || (kind === DOMAINS.kind && names.has(name));
  };
  for (const namespace of new Set([state.local.namespace, ...driverNamespaces])) {
    await collector.keep({ resource: EVENTS, namespace }, isOwn);
  }
  // The events of a Node are kept in the namespace `default`.
  const fieldSelector = fieldEquals('involvedObject.kind', NODES.kind);
  if (nodes.size > 0) await collector.keep({ resource: EVENTS, namespace: 'default', fieldSelector }, isOwn);
}

async function readLogs(
  { session, collector }: Scope,
  containers: readonly DriverContainer[],
  mostNodes: number,
  troubled: ReadonlySet<string>,
): Promise<ArchiveFile[]> {
  const restarted = new Set(containers.filter(({ hasRestarted }) => hasRestarted).map(({ nodeName }) => nodeName));
  const urgency = (node: string): number => Number(troubled.has(node)) * 2 + Number(restarted.has(node));
  const nodes = [...new Set(containers.flatMap(({ nodeName }) => nodeName || []))];
  const chosen = new Set(nodes.sort((a, b) => urgency(b) - urgency(a)).slice(0, mostNodes));
  if (chosen.size < nodes.length) {
    const what = `the logs of ${countOf(nodes.length - chosen.size, 'node')}`;
    collector.missing.push({ what, reason: `--log-nodes is ${mostNodes}, and nodes in trouble come first` });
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

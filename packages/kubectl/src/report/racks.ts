/** What `racks` prints: every NVLink partition, and who uses each of its nodes. The document is API, as the others are. */
import type { ComputeDomain } from '@compute-domains/api/domain';
import { DOMAIN_LABEL, GPU_DEVICE_CLASSES, HINT_LABEL, OWNER_ANNOTATION, RACK_LABEL } from '@compute-domains/api/names';
import { type NodeReason, nodeStateOf, type PeerReason } from '@compute-domains/api/reasons';
import type { NodeRestart } from '@compute-domains/api/restarts';
import { firstFew } from '@compute-domains/api/text';
import { UsageError } from '@compute-domains/service/errors';
import { type DomainReport, type Envelope, type NodeReport, OUTPUT_VERSION, withCleanText } from './documents.ts';
import { groupBy } from './group.ts';
import type { Claim, ClusterObjects, Node } from './workload/surroundings.ts';

/** How long a restart of IMEX counts against its node. */
export const RECENT_HOURS = 24;

/** A part is undefined when the user may not read it. */
export interface Fleet {
  readonly nodes: readonly Node[];
  readonly domains: readonly ComputeDomain[];
  /** False when `domains` has only those of some namespaces. */
  readonly hasAllDomains: boolean;
  readonly claims: readonly Claim[] | undefined;
  readonly devices: ClusterObjects['devices'];
  /** The nodes on which a pod that has not ended asks for GPUs. */
  readonly gpuNodes: ReadonlySet<string> | undefined;
}

export interface Holder {
  readonly uid: string;
  /** Null for a domain that is gone, or that the user may not read. */
  readonly namespace: string | null;
  readonly name: string | null;
  /** The job that an automatic domain was made for, such as `Job/train`. */
  readonly owner: string | null;
}

export interface NodeProblem {
  readonly reason: 'NodeNotReady' | 'Cordoned' | 'NoChannel' | 'StaleLabel' | NodeReason | PeerReason;
  readonly message: string;
}

export interface RackNode {
  readonly name: string;
  /** Busy: no domain holds it, but its GPUs are in use. */
  readonly state: 'Free' | 'Warm' | 'Held' | 'Busy';
  /** A new job could take it now: it is free or warm, and has no problem. */
  readonly available: boolean;
  readonly domain: Holder | null;
  readonly problems: readonly NodeProblem[];
  /** Those of the last RECENT_HOURS, oldest first. */
  readonly recentRestarts: readonly NodeRestart[];
}

export interface Rack {
  readonly id: string;
  readonly availableNodes: number;
  readonly nodes: readonly RackNode[];
}

export type FleetPart = 'domains' | 'claims' | 'devices' | 'pods' | 'daemons';

export interface RackList extends Envelope<'RackList'> {
  /** The most nodes that a new job can get in one rack, and the racks that have so many. */
  readonly largestJob: { readonly nodes: number; readonly racks: readonly string[] };
  readonly items: readonly Rack[];
  readonly unseen: readonly FleetPart[];
}

const byName = new Intl.Collator('en', { numeric: true });

/** `reports` tell the faults of each domain's daemons. With `only`, the list has just the rack that it names. */
export function reportRacks(fleet: Fleet, reports: readonly DomainReport[], now: Date, only?: string): RackList {
  const all = racksOf(fleet, reports, now);
  const items = only === undefined ? all : [findRack(all, only)];
  const most = items.reduce((max, { availableNodes }) => Math.max(max, availableNodes), 0);
  const parts: [FleetPart, boolean][] = [
    ['domains', fleet.hasAllDomains],
    ['claims', fleet.claims !== undefined],
    ['devices', fleet.devices !== undefined],
    ['pods', fleet.gpuNodes !== undefined],
    ['daemons', reports.every(({ unseen }) => !unseen.includes('pods'))],
  ];
  return withCleanText({
    apiVersion: OUTPUT_VERSION,
    kind: 'RackList',
    largestJob: {
      nodes: most,
      racks: items.filter(({ availableNodes }) => most > 0 && availableNodes === most).map(({ id }) => id),
    },
    items,
    unseen: parts.filter(([, wasSeen]) => !wasSeen).map(([part]) => part),
  });
}

export function racksOf(fleet: Fleet, reports: readonly DomainReport[], now: Date): Rack[] {
  const domains = new Map(fleet.domains.map((domain) => [domain.metadata.uid, domain]));
  const claimsOn = groupBy(fleet.claims ?? [], ({ nodeName }) => nodeName);
  const daemons = new Map(reports.map(({ uid, nodes }) => [uid, new Map(nodes.map((node) => [node.name, node]))]));
  const since = now.getTime() - RECENT_HOURS * 3_600_000;

  const describe = (node: Node): RackNode => {
    const claims = claimsOn.get(node.name) ?? [];
    const isGone = (uid: string | undefined): boolean => uid !== undefined && fleet.hasAllDomains && !domains.has(uid);
    // The scheduler gives the channel away a moment before the plugin labels the node.
    const heldBy = claims.find(({ domainUID }) => domainUID)?.domainUID ?? node.labels[DOMAIN_LABEL];
    const warmFor = isGone(node.labels[HINT_LABEL]) ? undefined : node.labels[HINT_LABEL];
    const usesGpus =
      fleet.gpuNodes?.has(node.name) ||
      claims.some(({ deviceClasses }) => deviceClasses.some((name) => GPU_DEVICE_CLASSES.includes(name)));
    const state = heldBy ? 'Held' : usesGpus ? 'Busy' : warmFor ? 'Warm' : 'Free';
    const uid = state === 'Warm' ? warmFor : heldBy;
    const problems = [
      ...nodeProblems(node, fleet.devices, isGone(node.labels[DOMAIN_LABEL])),
      ...daemonProblems(daemons.get(uid ?? '')?.get(node.name)),
    ];
    return {
      name: node.name,
      state,
      available: (state === 'Free' || state === 'Warm') && problems.length === 0,
      domain: uid ? holderOf(uid, domains.get(uid)) : null,
      problems,
      recentRestarts: node.restarts.filter(({ time }) => Date.parse(time) >= since),
    };
  };

  const inRacks = fleet.nodes.filter(({ labels }) => labels[RACK_LABEL]);
  return [...groupBy(inRacks, ({ labels }) => labels[RACK_LABEL] ?? '')]
    .sort(([a], [b]) => byName.compare(a, b))
    .map(([id, members]) => {
      const nodes = members.sort((a, b) => byName.compare(a.name, b.name)).map(describe);
      return { id, availableNodes: nodes.filter(({ available }) => available).length, nodes };
    });
}

function holderOf(uid: string, domain: ComputeDomain | undefined): Holder {
  const { namespace = null, name = null, annotations } = domain?.metadata ?? {};
  return { uid, namespace, name, owner: annotations?.[OWNER_ANNOTATION] ?? null };
}

function nodeProblems(node: Node, devices: Fleet['devices'], hasStaleLabel: boolean): NodeProblem[] {
  const checks: [found: boolean, reason: NodeProblem['reason'], message: string][] = [
    [node.notReady !== undefined, 'NodeNotReady', node.notReady ?? ''],
    [node.cordoned, 'Cordoned', 'it takes no new pods'],
    [
      devices !== undefined && !devices.get(node.name)?.includes('channel'),
      'NoChannel',
      "NVIDIA's kubelet plugin publishes no channel for it",
    ],
    [hasStaleLabel, 'StaleLabel', 'its label names a domain that is gone, and blocks every other'],
  ];
  return checks.filter(([found]) => found).map(([, reason, message]) => ({ reason, message }));
}

/** A daemon that starts or leaves is routine, and says nothing about its node. */
function daemonProblems(daemon: NodeReport | undefined): NodeProblem[] {
  const { reason, message, peerReason, peerMessage } = daemon ?? {};
  const state = nodeStateOf(reason);
  if (reason && state !== 'starting' && state !== 'leaving') return [{ reason, message: message ?? '' }];
  return peerReason && peerReason !== 'PeerLinksUnknown' ? [{ reason: peerReason, message: peerMessage ?? '' }] : [];
}

/** Takes a rack's ID, a node of the rack, or the ID as the picture shortens it. */
function findRack(racks: readonly Rack[], name: string): Rack {
  const exact = racks.find(({ id }) => id === name) ?? racks.find(({ nodes }) => nodes.some((n) => n.name === name));
  if (exact) return exact;
  const [start = '', end = ''] = name.split(/[…~]/);
  const [rack, ...others] = racks.filter(({ id }) => id.startsWith(start) && id.endsWith(end));
  if (!rack) throw new UsageError(`no rack, and no node of a rack, is named ${JSON.stringify(name)}`);
  if (others.length === 0) return rack;
  throw new UsageError(
    `${JSON.stringify(name)} fits several racks: ${firstFew([rack, ...others].map(({ id }) => id))}`,
  );
}

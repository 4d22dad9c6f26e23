/** What `racks` prints: every NVLink partition, and who uses each of its nodes. The document is API, as the others are. */
import { DOMAIN_LABEL, RACK_LABEL } from '@compute-domains/api/names';
import { promisedByRack } from '@compute-domains/api/rack-choice';
import { type NodeReason, nodeStateOf, type PeerReason } from '@compute-domains/api/reasons';
import type { NodeRestart } from '@compute-domains/api/restarts';
import type { NodeRoom, RoomReason } from '@compute-domains/api/room';
import { firstFew } from '@compute-domains/api/text';
import { UsageError } from '@compute-domains/service/errors';
import { documentOf, type Envelope, unseenIn } from '../documents.ts';
import { groupBy } from '../group.ts';
import type { DomainState } from '../state/domain.ts';
import { roomsOf } from '../state/holders.ts';
import { isLive } from '../state/pod.ts';
import type { Extras } from '../state/state.ts';

/** How long a restart of IMEX counts against its node. */
export const RECENT_HOURS = 24;

export interface Holder {
  readonly uid: string;
  /** Null for a domain that is gone, or that the user may not read. */
  readonly namespace: string | null;
  readonly name: string | null;
  /** The job that an automatic domain was made for, such as `Job/train`. */
  readonly owner: string | null;
}

export interface NodeProblem {
  readonly reason: RoomReason | 'StaleLabel' | NodeReason | PeerReason;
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
  /** How many nodes a new job can get: those that are `available`, less those that are promised. */
  readonly availableNodes: number;
  /** How many of the available nodes are kept for gangs that have this rack and are not bound yet. */
  readonly promisedNodes: number;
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

/** `domains` tell the faults of each one's daemons. With `only`, the list has just the racks that it names. */
export function reportRacks(
  fleet: Extras,
  domains: readonly DomainState[],
  now: Date,
  only?: readonly string[],
): RackList {
  const all = racksOf(fleet, domains, now);
  const items = only ? [...new Set(only.map((name) => findRack(all, name)))] : all;
  const most = items.reduce((max, { availableNodes }) => Math.max(max, availableNodes), 0);
  const racks = items.filter(({ availableNodes }) => most > 0 && availableNodes === most).map(({ id }) => id);
  const { claims, devices, pods } = fleet;
  const unseen = unseenIn({
    domains: fleet.domains,
    claims,
    devices,
    pods,
    daemons: domains.every((domain) => domain.pods),
  });
  return documentOf('RackList', { largestJob: { nodes: most, racks }, items, unseen });
}

function racksOf(fleet: Extras, domains: readonly DomainState[], now: Date): Rack[] {
  const byUID = new Map(domains.map((domain) => [domain.summary.uid, domain]));
  const claimed = new Map(
    fleet.claims?.filter(({ domainUID }) => domainUID).map((claim) => [claim.nodeName, claim.domainUID]),
  );
  const isGone = (uid: string | undefined): boolean =>
    uid !== undefined && fleet.domains !== undefined && !byUID.has(uid);
  const since = now.getTime() - RECENT_HOURS * 3_600_000;

  const describe = ({ node, usesGpus, isFree, problems: ofRoom }: NodeRoom): RackNode => {
    const { name, labels, restarts, hint } = node;
    // The scheduler gives the channel away a moment before the kubelet plugin labels the node.
    const heldBy = claimed.get(name) ?? labels[DOMAIN_LABEL];
    const warmFor = hint && hint.keepWarmMs > 0 && !isGone(hint.domainUID) ? hint.domainUID : undefined;
    const state = heldBy ? 'Held' : usesGpus ? 'Busy' : warmFor ? 'Warm' : 'Free';
    const uid = state === 'Warm' ? warmFor : heldBy;
    const domain = byUID.get(uid ?? '');
    const { namespace = null, name: domainName = null, owner = null } = domain?.summary ?? {};
    const problems = [
      ...ofRoom,
      ...(isGone(labels[DOMAIN_LABEL]) ? [STALE_LABEL] : []),
      ...daemonProblems(name, domain),
    ];
    return {
      name,
      state,
      available: isFree && !heldBy && problems.length === 0,
      domain: uid ? { uid, namespace, name: domainName, owner } : null,
      problems,
      recentRestarts: restarts.filter(({ time }) => Date.parse(time) >= since),
    };
  };

  const promised = promisedByRack(
    fleet.domains?.map(({ metadata }) => metadata) ?? [],
    fleet.pods
      ?.filter(isLive)
      .map((pod) => ({ ...pod, rack: fleet.nodes?.get(pod.nodeName ?? '')?.labels[RACK_LABEL] })) ?? [],
  );
  const rooms = roomsOf(fleet).sort((a, b) => byName.compare(a.node.name, b.node.name));
  return [...groupBy(rooms, ({ node }) => node.labels[RACK_LABEL] ?? '')]
    .filter(([id]) => id !== '')
    .sort(([a], [b]) => byName.compare(a, b))
    .map(([id, members]) => {
      const nodes = members.map(describe);
      const free = nodes.filter(({ available }) => available).length;
      const promisedNodes = Math.min(free, promised.get(id) ?? 0);
      return { id, availableNodes: free - promisedNodes, promisedNodes, nodes };
    });
}

const STALE_LABEL = {
  reason: 'StaleLabel',
  message: 'its label names a domain that is gone, and blocks every other',
} as const;

/** A daemon that starts or leaves is routine, and one that reports a link to a faulty node is not at fault itself. */
function daemonProblems(name: string, domain: DomainState | undefined): NodeProblem[] {
  const { reason, message, peerReason, peerMessage } = domain?.nodesByName.get(name) ?? {};
  const state = nodeStateOf(reason);
  if (reason && state !== 'starting' && state !== 'leaving') return [{ reason, message: message ?? '' }];
  const suspect = domain?.suspects.find(({ node }) => node === name);
  if (suspect)
    return [
      { reason: suspect.cause === 'version' ? 'VersionMismatch' : 'PeersDisconnected', message: suspect.message },
    ];
  const isEcho =
    !peerReason || peerReason === 'PeerLinksUnknown' || domain?.suspects.some(({ echoes }) => echoes.includes(name));
  return isEcho ? [] : [{ reason: peerReason, message: peerMessage ?? '' }];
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

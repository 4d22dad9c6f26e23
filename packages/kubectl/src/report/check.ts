/** What `check` prints: how each node of a rack has fared in a temporary domain. The document is API, as the others are. */
import type { Entry } from '@compute-domains/api/clique';
import { CONNECTED } from '@compute-domains/api/health-report';
import { DOMAIN_LABEL } from '@compute-domains/api/names';
import type { DaemonPod } from '@compute-domains/api/pod';
import type { Node } from '@compute-domains/api/room';
import { countOf } from '@compute-domains/api/text';
import { documentOf, type Envelope } from '../documents.ts';
import type { Rack, RackNode } from './racks.ts';

export interface CheckedNode {
  readonly name: string;
  readonly result: 'Pass' | 'Fail' | 'Skipped';
  readonly reason: string | null;
  readonly message: string | null;
  /** By peer, the state of its link in IMEX's words. Null unless its IMEX was ready. */
  readonly links: Readonly<Record<string, string>> | null;
}

export interface RackCheckReport extends Envelope<'RackCheck'> {
  readonly rack: string;
  /** Some node was tested, and no node or link has failed. */
  readonly healthy: boolean;
  readonly nodes: readonly CheckedNode[];
  /** The pairs that lack a link, other than those of a node that has failed for its links. */
  readonly badPairs: readonly (readonly [string, string])[];
}

export interface CheckObjects {
  /** As it was before the check. */
  readonly rack: Rack;
  readonly domainUID: string;
  readonly nodes: ReadonlyMap<string, Node>;
  /** The daemons that serve the temporary domain, and their entries. */
  readonly pods: readonly DaemonPod[];
  readonly entries: readonly Entry[];
}

export interface CheckProgress {
  readonly report: RackCheckReport;
  /** Waiting longer would change nothing. */
  readonly isSettled: boolean;
}

type Standing = CheckedNode & { readonly mayChange?: boolean };

export function judgeCheck(objects: CheckObjects): CheckProgress {
  const standings = objects.rack.nodes.map((node) => standingOf(node, objects));
  const up = new Map(standings.flatMap(({ name, links }) => (links ? [[name, links] as const] : [])));
  const peersOf = (name: string): string[] => [...up.keys()].filter((peer) => peer !== name);
  const stateOf = (from: string, to: string): string => up.get(from)?.[to] ?? 'UNKNOWN';
  const lostBy = (name: string): string[] =>
    peersOf(name).filter((peer) => stateOf(name, peer) !== CONNECTED || stateOf(peer, name) !== CONNECTED);
  // A broken link has two ends. A node is at fault only if it lacks several links, and most of those that it should have.
  const cutOff = new Set([...up.keys()].filter((name) => lostBy(name).length > Math.max(1, peersOf(name).length / 2)));

  const nodes = standings.map(({ mayChange, ...node }): CheckedNode => {
    const { name, result } = node;
    if (!up.has(name)) return node;
    const links = Object.fromEntries(peersOf(name).map((peer) => [peer, stateOf(name, peer)]));
    if (result === 'Fail' || !cutOff.has(name)) return { ...node, links };
    const states = new Set(lostBy(name).flatMap((peer) => [stateOf(name, peer), stateOf(peer, name)]));
    states.delete(CONNECTED);
    const message = `it has no link to ${lostBy(name).length} of ${countOf(peersOf(name).length, 'peer')}: ${[...states].join(', ')}`;
    return { name, result: 'Fail', reason: 'PeersDisconnected', message, links };
  });
  const rest = [...up.keys()].filter((name) => !cutOff.has(name));
  const badPairs = rest.flatMap((name, position) => {
    const lost = new Set(lostBy(name));
    return rest.slice(position + 1).flatMap((peer) => (lost.has(peer) ? [[name, peer] as const] : []));
  });
  const results = new Set(nodes.map(({ result }) => result));
  const healthy = results.has('Pass') && !results.has('Fail') && badPairs.length === 0;
  return {
    report: documentOf('RackCheck', { rack: objects.rack.id, healthy, nodes, badPairs }),
    isSettled: cutOff.size + badPairs.length === 0 && !standings.some(({ mayChange }) => mayChange),
  };
}

export function whyBusy({ state, domain }: RackNode): string | undefined {
  if (state === 'Free') return undefined;
  if (!domain) return 'its GPUs are in use';
  const holder = domain.name === null ? domain.uid : `${domain.namespace}/${domain.name}`;
  return `it is ${state === 'Warm' ? 'kept warm for' : 'held by'} domain ${holder}`;
}

function standingOf(before: RackNode, { domainUID, nodes, pods, entries }: CheckObjects): Standing {
  const { name } = before;
  const ended = (result: CheckedNode['result'], reason: string, message: string, mayChange = false): Standing => ({
    ...{ name, result, reason, message },
    links: null,
    mayChange,
  });
  const node = nodes.get(name);
  const busy = whyBusy(before);
  if (busy) return ended('Skipped', 'Busy', busy);
  if (!node) return ended('Fail', 'NodeNotReady', 'it has left the rack or the cluster');
  const other = node.hint?.domainUID === domainUID ? undefined : node.hint;
  const isLabelled = DOMAIN_LABEL in node.labels;
  // A hint that is in use without a label is on its way in or out, as that of an earlier check is.
  if (isLabelled || other?.inUse || other?.keepWarmMs)
    return ended('Skipped', 'Busy', 'another domain has taken it meanwhile', !isLabelled && other?.inUse);
  if (node.notReady !== undefined) return ended('Fail', 'NodeNotReady', node.notReady);

  const pod = pods.find(({ nodeName, terminating }) => nodeName === name && !terminating);
  if (!pod) {
    const cause =
      node.hint?.domainUID === domainUID
        ? 'no daemon runs on it, or its daemon is stuck'
        : 'no controller has asked its daemon to join';
    return ended('Fail', 'NoDaemon', cause, true);
  }
  const { fabric, imex, links, checkedFor } = pod.health ?? {};
  const fault = checkedFor === domainUID && fabric?.status === 'False' ? fabric : undefined;
  // A node without the condition is not read with nvidia-smi at all.
  const awaitsReading = node.health !== undefined && checkedFor !== domainUID;
  if (pod.cliqueID === '') {
    return ended(
      'Fail',
      fault?.reason ?? 'NoClique',
      fault?.message ?? 'its daemon was given no clique',
      awaitsReading,
    );
  }
  const entry = entries.find(({ nodeName }) => nodeName === name);
  if (entry?.status !== 'Ready') {
    const words = entry?.message ?? (imex?.status === 'False' ? imex.message : 'IMEX has not become ready');
    const mayChange = awaitsReading || entry?.reason !== 'IMEXExited';
    return ended('Fail', fault?.reason ?? entry?.reason ?? 'IMEXNotReady', fault?.message ?? words, mayChange);
  }
  const peers = links?.domainUID === domainUID ? links.peers : undefined;
  const failure =
    fault ?? (awaitsReading && { reason: 'NotChecked', message: 'its daemon has not read nvidia-smi for this check' });
  const outcome = failure
    ? ({ ...failure, result: 'Fail' } as const)
    : ({ result: 'Pass', reason: null, message: null } as const);
  const { result, reason, message } = outcome;
  return { name, result, reason, message, links: peers ?? {}, mayChange: awaitsReading || !peers };
}

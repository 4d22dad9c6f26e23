/** Reduces what the caches hold about a domain to the facts that the records of its jobs are made from. */
import { type ChannelClaim, claimedNodesOf } from '@compute-domains/api/claim';
import type { CrdFlavor } from '@compute-domains/api/domain';
import type { GapReason } from '@compute-domains/api/job-record';
import { findSuspects, type Suspect } from '@compute-domains/api/link-suspects';
import { isTerminating } from '@compute-domains/api/meta';
import type { DaemonPod } from '@compute-domains/api/pod';
import { protectionOf } from '@compute-domains/api/protection';
import { nodeStateOf } from '@compute-domains/api/reasons';
import { buildRoster, type RosterNode } from '@compute-domains/api/roster';
import { type DomainView, daemonSetsOf, namesOf, usableHintsOf } from '../cache/view.ts';
import type { ControllerSettings } from '../flags.ts';
import { type Restart, restartOf } from '../restarts/plan.ts';

export interface FabricNode extends RosterNode {
  /** Its pod has ended, and its daemon is leaving in good order while the claim is still in the cache. */
  readonly isReleased: boolean;
}

export interface Fabric {
  /** Empty where the hosts run IMEX. */
  readonly nodes: ReadonlyMap<string, FabricNode>;
  readonly restarts: readonly Restart[];
  readonly suspects: readonly Suspect[];
  /** The domain is being torn down, whoever uses it. */
  readonly isDeleted: boolean;
  /** Why a fault on any of its nodes could pass unseen just now. */
  readonly blindness: readonly GapReason[];
}

export interface FabricSources {
  readonly view: DomainView;
  /** Unlike those of the view, these outlast the domain. */
  readonly claims: readonly ChannelClaim[];
  readonly restartedResidents: readonly DaemonPod[];
  readonly flavor: CrdFlavor;
  readonly isWatching: boolean;
}

export function fabricOf(sources: FabricSources, settings: ControllerSettings): Fabric {
  const { view, claims, flavor, isWatching } = sources;
  const { domain, isAdopted, residentOn } = view;
  const unwatched: GapReason[] = isWatching ? [] : ['WatchBroken'];
  if (settings.imexMode === 'hostManaged') {
    return { nodes: new Map(), restarts: [], suspects: [], isDeleted: false, blindness: ['HostManaged', ...unwatched] };
  }
  const labelled = new Set(namesOf(view.nodes));
  const roster = buildRoster({
    cliques: view.cliques,
    pods: view.pods,
    labelledNodes: [...labelled],
    hints: usableHintsOf(view),
    claimedNodes: claimedNodesOf(claims),
    residentOn: isAdopted ? undefined : residentOn,
    maxNodes: daemonSetsOf(view)[0]?.maxNodes ?? settings.maxNodes,
  });
  // The kubelet plugin takes its label off when a pod ends. The label also goes with a deleted Node, but so does the daemon.
  const isReleased = ({ name, problem }: RosterNode): boolean =>
    !labelled.has(name) && (isAdopted || (nodeStateOf(problem?.reason) !== 'failed' && residentOn(name) !== undefined));
  const restarted = [...sources.restartedResidents, ...view.pods.filter((pod) => pod.imexRestart && !pod.resident)];
  const claimOn = new Map(restarted.length > 0 ? claims.map((claim) => [claim.nodeName, claim]) : []);
  return {
    nodes: new Map(roster.map((node) => [node.name, { ...node, isReleased: isReleased(node) }])),
    restarts: restarted.flatMap((pod) => restartOf(pod, claimOn.get(pod.nodeName)) ?? []),
    suspects: findSuspects(roster),
    isDeleted: !domain || (isTerminating(domain) && !protectionOf(domain, settings.protectDomains)),
    blindness: [
      ...unwatched,
      ...(isAdopted ? (['AdoptedDaemons'] as const) : []),
      ...(flavor === 'stock' ? (['LinksUnchecked'] as const) : []),
    ],
  };
}

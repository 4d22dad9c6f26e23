import { isPreClique } from '@compute-domains/api/children';
import type { ComputeDomain } from '@compute-domains/api/domain';
import { findHindrance } from '@compute-domains/api/hindrance';
import { FINALIZER } from '@compute-domains/api/names';
import type { PeerReason } from '@compute-domains/api/reasons';
import { buildRoster, type Finding, type RosterNode } from '@compute-domains/api/roster';
import { firstFew, oneLine } from '@compute-domains/api/text';
import { countNodes, judgeNodes, judgePeerLinks, type NodeCounts, type Verdict } from '@compute-domains/api/verdict';
import { describeRef } from '@compute-domains/kube/client/resource';
import { type DomainView, daemonSetsOf } from '../cache/view.ts';
import type { SetUpState } from '../children/reconciler.ts';
import type { ControllerSettings } from '../flags.ts';

export interface Circumstances extends SetUpState {
  /** The labelled nodes that have waited too long for the DaemonSet to give them a pod. */
  readonly podless?: ReadonlySet<string>;
}

/** Messages quote names and errors that others wrote, which can be of any length and hold any character. */
const MAX_MESSAGE_LENGTH = 2048;

/** All that the controller has to say about a domain. */
export interface Assessment {
  readonly verdict: Verdict;
  readonly roster: readonly RosterNode[];
  readonly counts: NodeCounts;
  readonly peerLinks: Finding<PeerReason> | undefined;
  readonly outdated: SetUpState['outdated'];
  /** Its daemons predate cliques and write `status.nodes` themselves. */
  readonly preClique: boolean;
}

export function assessDomain(
  view: DomainView,
  domain: ComputeDomain,
  setUp: Circumstances,
  settings: ControllerSettings,
): Assessment {
  const hostManaged = settings.imexMode === 'hostManaged';
  const daemonSets = daemonSetsOf(view);
  const preClique = !hostManaged && isPreClique(view.cliques, daemonSets);
  const roster = hostManaged
    ? []
    : buildRoster({
        cliques: view.cliques,
        pods: view.pods,
        labelledNodes: view.nodes.map(({ metadata }) => metadata.name),
        selfReported: preClique ? (domain.status?.nodes ?? []) : [],
        maxNodes: daemonSets[0]?.maxNodes ?? settings.maxNodes,
      });
  const numNodes = domain.spec?.numNodes ?? 0;
  const hindrance = findHindrance(domain, {
    heldBy: foreignHolders(view, domain),
    obstacle: setUp.obstacle,
    missing: setUp.missing.map(describeRef),
  });
  let verdict: Verdict;
  if (hindrance) verdict = { ready: false, ...hindrance };
  else if (hostManaged) verdict = { ready: true, reason: 'HostManaged', message: 'the hosts run IMEX themselves' };
  else verdict = judgeNodes(roster, numNodes, setUp.podless);
  const peerLinks = judgePeerLinks(roster);
  return {
    verdict: withSafeMessage(verdict),
    roster,
    counts: countNodes(roster, numNodes),
    peerLinks: peerLinks && withSafeMessage(peerLinks),
    outdated: setUp.outdated,
    preClique,
  };
}

function withSafeMessage<T extends { readonly message: string }>(finding: T): T {
  return { ...finding, message: oneLine(finding.message, MAX_MESSAGE_LENGTH) };
}

function foreignHolders({ children }: DomainView, domain: ComputeDomain): string | undefined {
  const finalizers = new Set([...children, domain].flatMap(({ metadata }) => metadata.finalizers ?? []));
  const foreign = [...finalizers].filter((finalizer) => finalizer !== FINALIZER).sort();
  return foreign.length > 0 ? `it or its children are held by ${firstFew(foreign)}` : undefined;
}

import type { DomainDaemonSet } from '@compute-domains/api/daemon-set';
import type { ComputeDomain } from '@compute-domains/api/domain';
import { FINALIZER } from '@compute-domains/api/names';
import type { PeerReason, ReadyReason } from '@compute-domains/api/reasons';
import { buildRoster, type Finding, type Member } from '@compute-domains/api/roster';
import { firstFew, oneLine } from '@compute-domains/api/text';
import { countNodes, judgeNodes, judgePeerLinks, type NodeCounts, type Verdict } from '@compute-domains/api/verdict';
import type { ObjectRef } from '@compute-domains/kube/client/resource';
import { type DomainView, isTerminating } from '../cache/view.ts';
import type { ControllerSettings } from '../flags.ts';

/** How far the children have come. */
export interface SetUpState {
  readonly missing: readonly ObjectRef[];
  readonly outdated: readonly DomainDaemonSet[];
  readonly obstacle?: Finding<'TemplateNameConflict' | 'ChildRefused' | 'Provisioning'> | undefined;
  /** The labelled nodes that have waited too long for the DaemonSet to give them a pod. */
  readonly podless?: ReadonlySet<string>;
}

/** All that the controller has to say about a domain. */
export interface Assessment {
  readonly verdict: Verdict;
  readonly roster: readonly Member[];
  readonly counts: NodeCounts;
  readonly peerLinks: Finding<PeerReason> | undefined;
  readonly outdated: readonly DomainDaemonSet[];
  /** Its daemons predate cliques and write `status.nodes` themselves. */
  readonly preClique: boolean;
}

export function assessDomain(
  view: DomainView,
  domain: ComputeDomain,
  setUp: SetUpState,
  settings: ControllerSettings,
): Assessment {
  const hostManaged = settings.imexMode === 'hostManaged';
  const preClique =
    !hostManaged && view.cliques.length === 0 && view.daemonSets.some(({ usesCliques }) => !usesCliques);
  const roster = hostManaged
    ? []
    : buildRoster({
        cliques: view.cliques,
        pods: view.pods,
        labelledNodes: view.nodes.map(({ metadata }) => metadata.name),
        selfReported: preClique ? (domain.status?.nodes ?? []) : [],
        maxNodes: view.daemonSets[0]?.maxNodes ?? settings.maxNodes,
      });
  const numNodes = domain.spec?.numNodes ?? 0;
  const hindrance = findHindrance(view, domain, setUp);
  let verdict: Verdict;
  if (hindrance) verdict = { ready: false, reason: hindrance.reason, message: oneLine(hindrance.message, 1024) };
  else if (hostManaged) verdict = { ready: true, reason: 'HostManaged', message: 'the hosts run IMEX themselves' };
  else verdict = judgeNodes(roster, numNodes, setUp.podless);
  const counts = countNodes(roster, numNodes);
  return { verdict, roster, counts, peerLinks: judgePeerLinks(roster), outdated: setUp.outdated, preClique };
}

export function describeRef({ resource, namespace, name }: ObjectRef): string {
  return `${resource.kind} ${namespace ? `${namespace}/` : ''}${name}`;
}

/** What makes a domain NotReady whatever its nodes do. */
function findHindrance(view: DomainView, domain: ComputeDomain, setUp: SetUpState): Finding<ReadyReason> | undefined {
  if (isTerminating(domain)) {
    const finalizers = [...view.daemonSets, ...view.templates, domain].flatMap(
      ({ metadata }) => metadata.finalizers ?? [],
    );
    const foreign = [...new Set(finalizers)].filter((finalizer) => finalizer !== FINALIZER).sort();
    const held = foreign.length > 0 ? `; it or its children are held by ${firstFew(foreign)}` : '';
    return { reason: 'Deleting', message: `the domain is being deleted${held}` };
  }
  if (domain.specProblem) return { reason: 'InvalidSpec', message: domain.specProblem };
  if (setUp.missing.length === 0) return undefined;
  return (
    setUp.obstacle ?? { reason: 'Provisioning', message: `waiting for ${firstFew(setUp.missing.map(describeRef))}` }
  );
}

import { claimedNodesOf } from '@compute-domains/api/claim';
import { isTerminating } from '@compute-domains/api/meta';
import { type DomainView, daemonSetsOf, namesOf } from '../cache/view.ts';

/**
 * Whether the resident daemons should go on giving way to a domain's own DaemonSet. That DaemonSet also serves the nodes that
 * join later: the names and settings of its daemons depend on their version, and IMEX refuses a peer that has others.
 */
export function staysAdopted(view: DomainView, isRolledBack: boolean): boolean {
  const daemonSets = daemonSetsOf(view).filter((daemonSet) => !isTerminating(daemonSet));
  // Giving way evicts the resident daemons of the domain's nodes. After a rollback some may be serving it.
  if (!view.isAdopted || daemonSets.length === 0 || view.pods.some(({ resident }) => resident)) return false;
  const { pods, nodes, claims } = view;
  // The others there are about to, since a DaemonSet that was rolled back tells them of no domain to give way to.
  if (isRolledBack && namesOf(nodes).some((name) => view.residentOn(name)?.scheduled)) return false;
  return daemonSets.some(({ hasPods }) => hasPods) || pods.length + nodes.length + claimedNodesOf(claims).length > 0;
}

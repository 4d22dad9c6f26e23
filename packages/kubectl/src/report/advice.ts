/** What is worth knowing about a domain, and never affects Ready. */
import { findCondition } from '@compute-domains/api/domain';
import type { DomainRestart } from '@compute-domains/api/restarts';
import { type CauseInput, type Found, ofNodes, whole } from './found.ts';

export function adviceCauses(input: CauseInput): Found[] {
  const { snapshot, summary, nodes } = input;
  const { domain, split } = snapshot;
  const logged = summary.source === 'status' && findCondition(domain.status, 'IMEXErrorsLogged');
  const outdated = findCondition(domain.status, 'DaemonSetOutdated');
  const members = nodes.filter(({ role }) => role === 'Member');
  return [
    ...restartCauses(input),
    ...(logged ? [whole('ErrorWhileReady', false, logged.message)] : []),
    ...ofNodes('ErrorWhileReady', false, members, ({ advice }) => advice),
    ...(split === undefined ? [] : [whole('SplitOverRacks', false, split)]),
    ...(outdated ? [whole('PodsRunning', false, outdated.message)] : []),
  ];
}

/** Newest first. */
function restartCauses({ summary: { restarts, uid }, nodes, scene }: CauseInput): Found[] {
  // While IMEX is still down for the same cause, the node's own reason says it.
  const isSaid = ({ node, cause }: DomainRestart): boolean =>
    nodes.some(({ name, reason, message }) => name === node && reason === 'IMEXExited' && message === cause);
  const evidence = restarts
    .filter((restart) => !isSaid(restart))
    .toReversed()
    .map(({ time, node, cause }) => ({ message: `at ${time}, ${cause}`, nodes: [node], pods: [] }));
  const example = nodes.find(({ name }) => name === evidence[0]?.nodes[0]);
  if (restarts.length > 0)
    return evidence.length > 0 ? [{ reason: 'IMEXRestarted', blocking: false, evidence, example }] : [];
  // Older CRDs store no restarts, and a tenant cannot read the Nodes. The controller's Warnings are then all there is.
  const warnings = scene?.local.events?.get(uid)?.filter(({ reason }) => reason === 'IMEXRestarted') ?? [];
  return warnings.length > 0
    ? [whole('IMEXRestarted', false, ...warnings.map(({ message }) => message).reverse())]
    : [];
}

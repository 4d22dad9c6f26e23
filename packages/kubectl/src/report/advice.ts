/** What is worth knowing about a domain, and never affects Ready. */
import { type ComputeDomain, findCondition } from '@compute-domains/api/domain';
import { KEEP_WARM_ANNOTATION } from '@compute-domains/api/names';
import type { DomainRestart } from '@compute-domains/api/restarts';
import { parseDuration } from '@compute-domains/service/duration';
import { messageOf } from '@compute-domains/service/errors';
import { type CauseInput, type Found, ofNodes, whole } from './found.ts';
import { usersOfDomain } from './workload/selection.ts';
import type { Pod } from './workload/surroundings.ts';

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
    ...keepWarmCauses(domain),
    ...(outdated ? [whole('PodsRunning', false, outdated.message)] : []),
  ];
}

function keepWarmCauses({ metadata }: ComputeDomain): Found[] {
  const text = metadata.annotations?.[KEEP_WARM_ANNOTATION];
  try {
    if (text !== undefined) parseDuration(text.trim());
    return [];
  } catch (error) {
    return [whole('InvalidKeepWarm', false, `${KEEP_WARM_ANNOTATION} is ignored: ${messageOf(error)}`)];
  }
}

/** A pod that came after the last restart, or has succeeded, has lost nothing by it. */
export function mayHaveHarmed(restarts: readonly DomainRestart[], pods: readonly Pod[]): boolean {
  const last = restarts.at(-1);
  return !last || pods.some(({ createdAt, phase }) => phase !== 'Succeeded' && !(createdAt > Date.parse(last.time)));
}

/** Whether a container that ran at the last restart runs still. It has lost its memory exports for good. */
export function runsSince(restarts: readonly DomainRestart[], pods: readonly Pod[]): boolean {
  const last = Date.parse(restarts.at(-1)?.time ?? '');
  return pods.some(({ startedAt, terminating }) => !terminating && startedAt <= last);
}

const HARMLESS_NOW = "No pod from that time is left. If it happens again and again, check the node's GPUs and driver.";

/** Newest first. */
function restartCauses({ snapshot, summary: { restarts, uid }, nodes, scene }: CauseInput): Found[] {
  // While IMEX is still down for the same cause, the node's own reason says it.
  const isSaid = ({ node, cause }: DomainRestart): boolean =>
    nodes.some(({ name, reason, message }) => name === node && reason === 'IMEXExited' && message === cause);
  const evidence = restarts
    .filter((restart) => !isSaid(restart))
    .toReversed()
    .map(({ time, node, cause }) => ({ message: `at ${time}, ${cause}`, nodes: [node], pods: [] }));
  const example = nodes.find(({ name }) => name === evidence[0]?.nodes[0]);
  const pods = scene?.local.pods && usersOfDomain(snapshot.domain, scene.local).pods;
  const isOver = pods && !mayHaveHarmed(restarts, pods);
  const failsJob = runsSince(restarts, pods ?? []);
  const nextStep = isOver ? { text: HARMLESS_NOW } : {};
  if (restarts.length > 0)
    return evidence.length > 0
      ? [{ reason: 'IMEXRestarted', blocking: false, failsJob, evidence, example, nextStep }]
      : [];
  // NVIDIA's CRDs store no restarts, and a tenant cannot read the Nodes. The controller's Warnings are then all there is.
  const warnings = scene?.local.events?.get(uid)?.filter(({ reason }) => reason === 'IMEXRestarted') ?? [];
  return warnings.length > 0
    ? [whole('IMEXRestarted', false, ...warnings.map(({ message }) => message).reverse())]
    : [];
}

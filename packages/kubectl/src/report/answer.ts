/** The documents that `why`, `status` and `wait` print. */
import { DAEMON_CONTAINER, DOMAIN_LABEL, RACK_LABEL } from '@compute-domains/api/names';
import { countOf } from '@compute-domains/api/text';
import { type DomainList, type DomainReport, documentOf, type Explanation } from '../documents.ts';
import type { DomainState } from '../state/domain.ts';
import { describeChannelHolders, describeUsers, holdersOf, isGpuNode, publishes } from '../state/holders.ts';
import type { JobPod } from '../state/job-pod.ts';
import { hasEnded, isLive } from '../state/pod.ts';
import { subjectObject } from '../state/selection.ts';
import type { State } from '../state/state.ts';
import { analyze, causesOf, isHealthy, reportPods } from './causes.ts';
import { reportRecords } from './records.ts';

/** `kubectl` is how a suggested command starts. */
export function answer(state: State, kubectl: readonly string[]): DomainReport | Explanation {
  const { subject, local, domains, owners } = state;
  const findings = analyze(state);
  const causes = causesOf(findings, kubectl);
  const own = state.pods.filter(({ name }) => subject.kind !== 'pod' || name === subject.name);
  const pods = reportPods(own, findings);
  const unseen = [...new Set([...domains.flatMap((domain) => domain.unseen), ...state.unseen])];
  const [domain] = subject.kind === 'domain' ? domains : [];
  if (domain) {
    const { summary, controller, slots = null, nodesComplete, nodes } = domain;
    const ofNodes = { slotsPerClique: slots, nodesComplete, nodes };
    return documentOf('DomainReport', {
      ...summary,
      healthy: isHealthy(causes),
      causes,
      controller,
      unseen,
      ...ofNodes,
      pods: local.pods ? pods : null,
    });
  }
  // No pods at all is no start, unless they have been cleaned up after a success.
  const current = own.filter((pod) => isLive(pod) || pod.phase === 'Succeeded');
  const hasRun =
    current.length > 0 ? current.every(({ phase }) => phase !== 'Pending') : owners.some((owner) => owner.hasSucceeded);
  return documentOf('Explanation', {
    subject: { ...subject, namespace: subject.kind === 'node' ? null : local.namespace },
    uid: subjectObject(subject, local)?.uid ?? null,
    healthy: isHealthy(causes),
    started: hasRun && !owners.some(({ suspended }) => suspended),
    facts:
      subject.kind === 'node'
        ? nodeFacts(subject.name, state)
        : podFacts(
            own.filter((pod) => !hasEnded(pod)),
            state,
          ),
    causes,
    pods,
    domains: domains.map(({ summary }) => summary),
    records: reportRecords(state),
    unseen,
  });
}

export function reportList(domains: readonly DomainState[]): DomainList {
  const unseen = [...new Set(domains.flatMap((domain) => domain.unseen))];
  return documentOf('DomainList', {
    items: domains.map(({ summary }) => summary),
    controller: domains[0]?.controller ?? null,
    unseen,
  });
}

function podFacts(pods: readonly JobPod[], { local, domains }: State): string[] {
  const served = pods[0]?.labels[DOMAIN_LABEL];
  if (served && pods[0]?.claims.some(({ name }) => name === DAEMON_CONTAINER)) {
    return [`This concerns the daemons of a domain. Ask "why ${served}" about that domain.`];
  }
  const usesNone = pods.every(({ uses, channel }) => !channel && uses.every((use) => local.claims && !use.missing));
  return pods.length > 0 && domains.length === 0 && usesNone ? ['It uses no ComputeDomain.'] : [];
}

function nodeFacts(name: string, state: State): string[] {
  const { nodes, claims } = state.extras;
  const node = nodes?.get(name);
  const rack = node?.labels[RACK_LABEL];
  const holders = describeChannelHolders(holdersOf('channel', name, state), undefined, state);
  const daemons = holdersOf('daemon', name, state);
  const warm = state.domains.filter(({ nodesByName }) => nodesByName.get(name)?.role === 'Warm');
  const hasChannel = publishes('channel', name, state);
  return [
    rack && `It is in rack ${rack}.`,
    node && !isGpuNode(node) && hasChannel === false && 'It has neither GPU labels nor a channel.',
    node?.cordoned && 'It is cordoned.',
    ...holders.map(({ message }) => `${message.replace('the', 'Its')}.`),
    claims && holders.length === 0 && hasChannel && 'Its channel is free.',
    daemons.length > 0 && `Its daemon device is held by ${describeUsers(daemons, state)}.`,
    ...warm.map(({ summary }) => `Its daemon is kept warm for domain ${summary.namespace}/${summary.name}.`),
    !nodes && `You may not read the node, so this covers only your ${countOf(state.pods.length, 'pod')} on it.`,
  ].flatMap((fact) => fact || []);
}

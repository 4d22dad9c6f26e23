/** The answer of `why` about a pod, a workload, a node, or the UID of a domain that has gone. */
import { DAEMON_CONTAINER, DOMAIN_LABEL, GROUP_LABEL } from '@compute-domains/api/names';
import { meaningOf } from '@compute-domains/api/reasons';
import { mayHaveHarmed } from './advice.ts';
import {
  type Cause,
  type DomainReport,
  type DomainSummary,
  type Explanation,
  OUTPUT_VERSION,
  type Unseen,
  withCleanText,
} from './documents.ts';
import { inOrder, isFault, membersOf } from './domain-report.ts';
import { nodeFacts, nodeFindings, nodeRestarts, unseenAboutNode } from './node.ts';
import { isChannel } from './workload/channels.ts';
import type { Selected } from './workload/family.ts';
import { isWorkloadReason, type WorkloadFinding } from './workload/findings.ts';
import { reportWorkload, workloadCauses } from './workload/report.ts';
import { type Scene, sceneOf } from './workload/scene.ts';
import { domainsUsedBy } from './workload/selection.ts';
import { hasEnded, type Owned, type Surroundings } from './workload/surroundings.ts';

/** The subject's pods in one namespace. Only a node can have pods in more than one. */
export interface Part {
  readonly surroundings: Surroundings;
  readonly selected: Selected;
  /** Of the domains that they use. */
  readonly reports: readonly DomainReport[];
}

export interface Question {
  readonly subject: Explanation['subject'];
  readonly parts: readonly [Part, ...Part[]];
  readonly kubectl: readonly string[];
}

export function explain({ subject, parts, kubectl }: Question): Explanation {
  const sceneFor = ({ surroundings, reports }: Part): Scene =>
    sceneOf(surroundings, new Map(reports.map((report) => [report.uid, membersOf(report)])));
  const scene = sceneFor(parts[0]);
  const jobs = parts.map((part) => reportWorkload(part.selected, sceneFor(part), kubectl));
  const pods = jobs.flatMap((job) => job.pods);
  const reports = parts.flatMap((part) => part.reports);
  const ofPods = jobs.flatMap((job) => job.causes);

  const question = { subject, parts, kubectl };
  const own = [...ownFindings(question, scene), ...misplacedLabel(question, scene)];
  const isSaid = ({ reason }: WorkloadFinding): boolean =>
    ofPods.some(
      (cause) => cause.reason === reason || (reason === 'NodeLabelLeftOver' && cause.reason === 'NodeInOtherDomain'),
    );
  const ofSubject = workloadCauses(
    own.flatMap((finding) => (isSaid(finding) ? [] : { finding })),
    kubectl,
  );
  const isPlaced = pods.some(({ nodeName, status }) => nodeName && status !== 'Succeeded' && status !== 'Failed');
  const ofDomains = reports.flatMap((report) =>
    report.causes
      .filter(({ reason }) => reason !== 'IMEXRestarted' || mayHaveHarmed(report.restarts, parts[0].selected.pods))
      .flatMap((cause) => relevantPart(cause, subject, isPlaced)),
  );
  const ownCauses = inOrder([
    ...ofSubject,
    ...ofPods,
    ...ofDomains,
    ...(subject.kind === 'node' ? nodeRestarts(subject.name, scene) : restartsUnderFailed(parts[0], scene)),
  ]);

  const hasFailed = subject.kind === 'pod' && pods.some(({ status }) => status === 'Failed');
  // A pod that runs still hangs while the rest of its job cannot start.
  const hangsOnOthers = subject.kind === 'pod' && isPlaced && !ownCauses.some(isFault);
  const ofOthers = hangsOnOthers ? reports.flatMap((report) => report.causes.filter(({ holdsPods }) => holdsPods)) : [];
  const causes = [...ofOthers, ...ownCauses];
  const unseenOfNode: Unseen[] = subject.kind === 'node' ? unseenAboutNode(scene) : [];
  return withCleanText({
    apiVersion: OUTPUT_VERSION,
    kind: 'Explanation',
    subject,
    uid: itself(question)?.uid ?? null,
    healthy: !hasFailed && !causes.some(isFault),
    started: hasStarted(parts[0].selected),
    facts: subject.kind === 'node' ? nodeFacts(subject.name, scene, reports) : podFacts(parts[0], scene),
    causes,
    pods,
    domains: reports.map(summaryOf),
    unseen: [
      ...new Set([
        ...reports.flatMap(({ unseen }) => unseen),
        ...jobs.flatMap(({ unseen }) => unseen),
        ...unseenOfNode,
      ]),
    ],
  });
}

function summaryOf(report: DomainReport): DomainSummary {
  const {
    apiVersion,
    kind,
    healthy,
    causes,
    controller,
    unseen,
    slotsPerClique,
    nodesComplete,
    nodes,
    pods,
    ...summary
  } = report;
  return summary;
}

/** A domain's cause, as far as it concerns the subject. The subject's own pods are reported apart. */
function relevantPart(cause: Cause, { kind, name }: Explanation['subject'], isPlaced: boolean): Cause[] {
  if (isWorkloadReason(cause.reason)) return [];
  // While the subject has no pod on a node, a lack of nodes is an effect and not a cause. Nor is it a node's fault.
  if (meaningOf(cause.reason)?.about === 'nodeCount') return isPlaced && kind !== 'node' ? [cause] : [];
  if (kind !== 'node') return [cause];
  if (cause.reason === 'IMEXRestarted' || cause.reason === 'SplitOverRacks') return [];
  if (cause.evidence.every(({ nodes }) => nodes.length === 0)) return [cause];
  const evidence = cause.evidence
    .filter(({ nodes }) => nodes.includes(name))
    .map((line) => ({ ...line, nodes: [name] }));
  // The command was chosen for the first node of the evidence, and would mislead about any other.
  const command = cause.evidence[0]?.nodes[0] === name ? cause.nextStep.command : null;
  return evidence.length > 0 ? [{ ...cause, evidence, nextStep: { ...cause.nextStep, command } }] : [];
}

function itself({ subject, parts: [{ selected }] }: Question): Owned | undefined {
  if (subject.kind === 'pod') return selected.pods[0];
  const kinds = subject.kind === 'job' ? ['job', 'vcjob'] : [subject.kind];
  return selected.owners.find(({ kind, name }) => kinds.includes(kind.toLowerCase()) && name === subject.name);
}

/** No pods at all is no start, unless they have been cleaned up after a success. */
function hasStarted({ pods, owners }: Selected): boolean {
  const current = pods.filter(
    ({ phase, terminating }) => phase === 'Succeeded' || (phase !== 'Failed' && !terminating),
  );
  if (current.length === 0) return owners.some(({ hasSucceeded }) => hasSucceeded);
  return current.every(({ phase }) => phase === 'Running' || phase === 'Succeeded');
}

function ownFindings(question: Question, scene: Scene): WorkloadFinding[] {
  const { kind, name } = question.subject;
  if (kind === 'node') return nodeFindings(name, scene);
  const object = itself(question);
  const { pods, owners } = question.parts[0].selected;
  // Its pods outlast a workload for as long as they take to end.
  const isListed = [...scene.local.ownerKinds].some((listed) => listed.toLowerCase() === kind);
  const hasSucceeded = kind === 'pod' ? pods[0]?.phase === 'Succeeded' : owners[0]?.hasSucceeded;
  if (object ? !object.terminating || hasSucceeded : !isListed) return [];
  return [{ reason: 'WorkloadDeleted', message: `${kind} ${name} was deleted` }];
}

/** A job that has ended is not told its domain's present state. But a restart while it ran may be why it failed. */
function restartsUnderFailed({ selected, reports }: Part, scene: Scene): Cause[] {
  const failed = selected.pods.filter(({ phase }) => phase === 'Failed');
  const ranAt = (time: string): boolean =>
    failed.some(
      ({ createdAt, containers }) =>
        createdAt <= Date.parse(time) && containers.some(({ exit }) => exit && exit.finishedAt >= time),
    );
  const evidence = domainsUsedBy({ pods: failed, owners: [] }, scene.local)
    .filter(({ metadata }) => !reports.some(({ uid }) => uid === metadata.uid))
    .flatMap(({ status }) => status?.restarts?.filter(({ time }) => ranAt(time)) ?? [])
    .map(({ time, node, cause }) => ({ message: `at ${time}, ${cause}`, nodes: [node], pods: [] }));
  const nextStep = { text: "That ended the node's memory exports, which may be why the pods failed.", command: null };
  return evidence.length > 0
    ? [{ reason: 'IMEXRestarted', blocking: false, holdsPods: false, failsJob: false, evidence, nextStep }]
    : [];
}

function misplacedLabel({ subject, parts: [{ selected, reports }] }: Question, scene: Scene): WorkloadFinding[] {
  const { pods } = selected;
  const above = pods.flatMap((pod) => scene.family.above(pod).map(({ uid }) => scene.family.owner(uid)));
  const isUnlabelled = pods.length > 0 && pods.every(({ labels }) => !(GROUP_LABEL in labels));
  if (subject.kind === 'node' || reports.length > 0 || !isUnlabelled) return [];
  if (![...pods, ...above].some((each) => each?.mentionsGroup)) return [];
  const message = `${GROUP_LABEL} is an annotation, or is on the pods' owner, where it has no effect`;
  const nextStep = 'Put it among the labels of the pod template, and create the pods again.';
  return [{ reason: 'ChannelNotInjected', message, nextStep }];
}

function podFacts({ selected, reports }: Part, scene: Scene): string[] {
  const live = selected.pods.filter((pod) => !hasEnded(pod));
  const served = live[0]?.labels[DOMAIN_LABEL];
  if (served && live[0]?.claims.some(({ name }) => name === DAEMON_CONTAINER)) {
    return [`This concerns the daemons of a domain. Ask "why ${served}" about that domain.`];
  }
  const isCertain = (scene.local.claims && scene.local.domains) || live.every(({ claims }) => claims.length === 0);
  const usesNone = live.every((pod) => scene.resolve(pod).every((use) => !isChannel(use) && !use.missing));
  return live.length > 0 && reports.length === 0 && usesNone && isCertain ? ['It uses no ComputeDomain.'] : [];
}

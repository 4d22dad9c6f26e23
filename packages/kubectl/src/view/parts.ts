/** The pieces that several commands draw alike. */
import { meaningOf, nodeStateOf } from '@compute-domains/api/reasons';
import { countOf } from '@compute-domains/api/text';
import type { Cause, DomainReport, DomainSummary, NextStep, PodReport, Unseen } from '../report/documents.ts';
import { groupBy } from '../report/group.ts';
import { effectOf, isWorkloadReason } from '../report/workload/findings.ts';
import { hanging, shellLine } from './layout.ts';
import type { Mark, Style, Tone } from './style.ts';

const STATUS_TONES: Readonly<Record<DomainSummary['status'], Tone>> = {
  Ready: 'good',
  NotReady: 'bad',
  Unknown: 'warn',
};

export function drawStatusWord({ status }: DomainSummary, style: Style): string {
  return style.paint(STATUS_TONES[status], status);
}

export function drawHeadline(summary: DomainSummary, style: Style, lead = ''): string[] {
  const nodes = describeNodes(summary);
  const verdict = `${drawName(summary, style)} is ${drawStatusWord(summary, style)} (${summary.reason})`;
  return hanging('', `${lead}${verdict}${nodes && `: ${nodes}`}`, style.width);
}

function drawName({ namespace, name, owner }: DomainSummary, style: Style): string {
  return `${style.paint('strong', `${namespace}/${name}`)}${owner ? ` of ${owner}` : ''}`;
}

function describeNodes({ reason, readyNodes, expectedNodes, cliques, warmNodes }: DomainSummary): string {
  const where = cliques > 0 ? ` in ${countOf(cliques, 'clique')}` : '';
  return [
    ...(reason === 'HostManaged' || expectedNodes === 0
      ? []
      : [`${readyNodes} of ${countOf(expectedNodes, 'node')} ready${where}`]),
    ...(warmNodes > 0 ? [`${countOf(warmNodes, 'node')} warm`] : []),
  ].join(', ');
}

/** A domain can be Ready while its job hangs. The headline then speaks of the job, which is what the user asks about. */
export function drawReportHeadline(report: DomainReport, style: Style): string[] {
  const trouble = report.status === 'Ready' ? troubleIn(report.causes, style) : undefined;
  const pods = report.pods ? drawPodCount(report.pods, style) : [];
  const unplaced = !report.pods && report.pendingPods ? [`Pods: ${report.pendingPods} not placed yet`] : [];
  const risk = report.causes.find(({ failsJob }) => failsJob);
  const warning = risk ? [`Its job ${style.paint('bad', 'may fail')} (${risk.reason})`] : [];
  if (!trouble) return [...drawHeadline(report, style), ...warning, ...pods, ...unplaced];
  const daemons = report.reason === 'HostManaged' ? 'none; the hosts run IMEX' : describeNodes(report) || 'none yet';
  return [...hanging('', `${drawName(report, style)} is ${trouble}`, style.width), ...pods, `Daemons: ${daemons}`];
}

const ENDS: Partial<Record<Cause['reason'], string>> = { JobFailed: 'Failed', WorkloadDeleted: 'Deleted' };

/** Such as `Stuck (NoFreeChannel)`; undefined when nothing holds a pod. */
export function troubleIn(causes: readonly Cause[], style: Style): string | undefined {
  if (!causes.some(({ holdsPods }) => holdsPods)) return undefined;
  const ordered = inReadingOrder(causes);
  // A node that is on its way blocks its domain too, but is no reason to call a job stuck.
  const fault = ordered.find(({ reason, blocking, holdsPods }) => {
    if (holdsPods) return !isWaiting(reason);
    const state = nodeStateOf(reason);
    return blocking && (state ? state === 'failed' || state === 'blocked' : meaningOf(reason)?.kind === 'fault');
  });
  if (fault) return `${style.paint('bad', ENDS[fault.reason] ?? 'Stuck')} (${fault.reason})`;
  return `${style.paint('warn', 'Waiting')} (${ordered.find(({ holdsPods }) => holdsPods)?.reason})`;
}

const POD_ORDER = ['Stuck', 'Waiting', 'Gated', 'Starting', 'Running', 'Terminating', 'Failed', 'Succeeded'] as const;

export function drawPodCount(pods: readonly PodReport[], style: Style): string[] {
  const byStatus = groupBy(pods, ({ status }) => status);
  const counts = POD_ORDER.flatMap((status) =>
    byStatus.has(status) ? `${byStatus.get(status)?.length} ${status.toLowerCase()}` : [],
  );
  return counts.length > 0 ? hanging('Pods: ', counts.join(', '), style.width) : [];
}

export function markOfCause({ reason, blocking, holdsPods, failsJob }: Cause): Mark {
  if (!blocking && !holdsPods && !failsJob) return 'degraded';
  return isWaiting(reason) ? 'starting' : 'notReady';
}

function isWaiting(reason: Cause['reason']): boolean {
  if (isWorkloadReason(reason)) return effectOf(reason) === 'wait';
  return nodeStateOf(reason) === 'starting';
}

/** A pod's own fault is the root of whatever its domain then lacks, and a pod that only waits is the end of the chain. */
export function inReadingOrder(causes: readonly Cause[]): Cause[] {
  const rank = (cause: Cause): number => {
    if (cause.blocking) return 1;
    if (!cause.holdsPods) return cause.failsJob ? 2 : 3;
    return isWaiting(cause.reason) ? 2 : 0;
  };
  return causes.toSorted((a, b) => rank(a) - rank(b));
}

/** The command is never wrapped, so that it can be copied. */
export function drawNextStep({ text, command }: NextStep, indent: string, style: Style): string[] {
  return [
    ...hanging(`${indent}${style.paint('faint', 'Next:')} `, text, style.width),
    ...(command ? [`${indent}      ${style.paint('command', shellLine(command))}`] : []),
  ];
}

const UNSEEN_NAMES: Readonly<Record<Unseen, string>> = {
  cliques: 'cliques',
  pods: 'daemon pods',
  nodes: 'node labels',
  events: 'events',
  controller: 'the controller',
  workload: "the namespace's pods",
  claims: 'claims',
  domains: 'ComputeDomains',
  devices: "the nodes' devices",
  otherClaims: "other namespaces' claims",
};

export function drawUnseen(unseen: readonly Unseen[], style: Style): string[] {
  if (unseen.length === 0) return [];
  const names = new Intl.ListFormat('en-GB').format(unseen.map((part) => UNSEEN_NAMES[part]));
  const basis = unseen.includes('pods') ? " This rests on the domain's status as the controller last wrote it." : '';
  return drawNote(`Could not see ${names} with your permissions.${basis}`, style);
}

export function drawNote(text: string, style: Style): string[] {
  return hanging(`${style.paint('faint', 'Note:')} `, text, style.width);
}

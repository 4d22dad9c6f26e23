/** The pieces that several commands draw alike. */

import { countOf } from '@compute-domains/api/text';
import {
  type Cause,
  type DomainReport,
  type DomainSummary,
  type Effect,
  type NextStep,
  type PodReport,
  UNSEEN_PARTS,
  type Unseen,
} from '../documents.ts';
import { groupBy } from '../group.ts';
import { hanging, shellLine, wrap } from './layout.ts';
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

const ENDS: Readonly<Record<string, string>> = {
  FabricFault: 'Ended',
  JobFailed: 'Failed',
  PodFailed: 'Failed',
  WorkloadDeleted: 'Deleted',
  NotAdmitted: 'Queued',
};

/** Such as `Stuck (NoFreeChannel)`; undefined when nothing holds a pod. */
export function troubleIn(causes: readonly Cause[], style: Style): string | undefined {
  const ranked = inReadingOrder(causes);
  const held = ranked.find(({ holdsPods, reason }) => holdsPods || reason === 'NotAdmitted');
  if (!held) return undefined;
  const { reason, effect } = ranked[0]?.effect === 'fault' ? ranked[0] : held;
  return `${style.paint(effect === 'fault' ? 'bad' : 'warn', ENDS[reason] ?? (effect === 'fault' ? 'Stuck' : 'Waiting'))} (${reason})`;
}

const POD_ORDER = ['Stuck', 'Waiting', 'Gated', 'Starting', 'Running', 'Terminating', 'Failed', 'Succeeded'] as const;

export function drawPodCount(pods: readonly PodReport[], style: Style): string[] {
  const byStatus = groupBy(pods, ({ status }) => status);
  const counts = POD_ORDER.flatMap((status) =>
    byStatus.has(status) ? `${byStatus.get(status)?.length} ${status.toLowerCase()}` : [],
  );
  return counts.length > 0 ? hanging('Pods: ', counts.join(', '), style.width) : [];
}

export const MARKS_OF_EFFECTS: Readonly<Record<Effect, Mark>> = {
  fault: 'notReady',
  fatal: 'notReady',
  wait: 'starting',
  note: 'degraded',
};

export function inReadingOrder(causes: readonly Cause[]): Cause[] {
  return causes.toSorted((a, b) => a.rank - b.rank);
}

/** A command that is too long goes on after a backslash, so that it can still be copied. */
export function drawNextStep({ text, command }: NextStep, indent: string, style: Style): string[] {
  const lines = command
    ? wrap(
        command.map((word) => shellLine([word])),
        ' ',
        style.width - indent.length - 10,
      )
    : [];
  return [
    ...hanging(`${indent}${style.paint('faint', 'Next:')} `, text, style.width),
    ...lines.map(
      (line, n) =>
        `${indent}      ${n > 0 ? '  ' : ''}${style.paint('command', n < lines.length - 1 ? `${line} \\` : line)}`,
    ),
  ];
}

export function drawUnseen(unseen: readonly Unseen[], style: Style): string[] {
  const basis = unseen.includes('pods') && "This rests on the domain's status as the controller last wrote it.";
  return drawUnseenNames(
    unseen.map((part) => UNSEEN_PARTS[part]),
    basis,
    style,
  );
}

export function drawUnseenNames(names: readonly string[], consequence: string | false, style: Style): string[] {
  const text = `Could not see ${new Intl.ListFormat('en-GB').format(names)} with your permissions. ${consequence || ''}`;
  return names.length > 0 ? drawNote(text.trim(), style) : [];
}

export function drawNote(text: string, style: Style): string[] {
  return hanging(`${style.paint('faint', 'Note:')} `, text, style.width);
}

export function headings(titles: readonly string[], style: Style): string[] {
  return titles.map((title) => style.paint('faint', title));
}

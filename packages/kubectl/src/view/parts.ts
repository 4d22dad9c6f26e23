/** The pieces that several commands draw alike. */
import { countOf } from '@compute-domains/api/text';
import type { DomainSummary, NextStep, Unseen } from '../report/documents.ts';
import { hanging, shellLine } from './layout.ts';
import type { Style, Tone } from './style.ts';

const STATUS_TONES: Readonly<Record<DomainSummary['status'], Tone>> = {
  Ready: 'good',
  NotReady: 'bad',
  Unknown: 'warn',
};

export function drawStatusWord({ status }: DomainSummary, style: Style): string {
  return style.paint(STATUS_TONES[status], status);
}

export function drawHeadline(summary: DomainSummary, style: Style): string[] {
  const { namespace, name, reason, readyNodes, expectedNodes, cliques } = summary;
  const verdict = `${style.paint('strong', `${namespace}/${name}`)} is ${drawStatusWord(summary, style)} (${reason})`;
  if (reason === 'HostManaged' || expectedNodes === 0) return [verdict];
  const where = cliques > 0 ? ` in ${countOf(cliques, 'clique')}` : '';
  return hanging('', `${verdict}: ${readyNodes} of ${countOf(expectedNodes, 'node')} ready${where}`, style.width);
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

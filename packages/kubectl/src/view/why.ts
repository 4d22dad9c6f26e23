import { countOf, firstFew } from '@compute-domains/api/text';
import type { Cause, DomainReport } from '../report/documents.ts';
import { hanging, paragraphs } from './layout.ts';
import { drawHeadline, drawNextStep, drawUnseen } from './parts.ts';
import type { Style } from './style.ts';

const MOST_EVIDENCE = 5;

export function drawWhy(report: DomainReport, style: Style): string[] {
  return paragraphs(
    drawHeadline(report, style),
    ...report.causes.map((cause) => drawCause(cause, style)),
    drawUnseen(report.unseen, style),
  );
}

function drawCause({ reason, blocking, evidence, nextStep }: Cause, style: Style): string[] {
  const nodeCount = (from: number): number => evidence.slice(from).reduce((sum, { nodes }) => sum + nodes.length, 0);
  const title = [
    style.mark(blocking ? 'notReady' : 'degraded'),
    style.paint('strong', reason),
    ...(nodeCount(0) > 0 ? [`on ${countOf(nodeCount(0), 'node')}`] : []),
    ...(blocking ? [] : [style.paint('faint', '(does not affect Ready)')]),
  ];
  const shown = style.wide ? evidence : evidence.slice(0, MOST_EVIDENCE);
  const lines = shown.map(({ message, nodes }) =>
    nodes.length > 0 ? `${firstFew(nodes, style.wide ? nodes.length : 3)}: ${message}` : message,
  );
  if (shown.length < evidence.length) {
    const more = countOf(evidence.length - shown.length, 'other message');
    const from = nodeCount(shown.length) > 0 ? ` from ${countOf(nodeCount(shown.length), 'node')}` : '';
    lines.push(`and ${more}${from}; -o wide shows all`);
  }
  return [
    title.join(' '),
    ...lines.flatMap((line) => hanging('  - ', line, style.width)),
    ...drawNextStep(nextStep, '  ', style),
  ];
}

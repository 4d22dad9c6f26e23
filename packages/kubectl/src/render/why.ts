import { countOf, firstFew } from '@compute-domains/api/text';
import type { Cause, DomainReport, Evidence, Explanation } from '../documents.ts';
import { hanging, paragraphs } from './layout.ts';
import {
  drawHeadline,
  drawNextStep,
  drawPodCount,
  drawReportHeadline,
  drawUnseen,
  inReadingOrder,
  MARKS_OF_EFFECTS,
  troubleIn,
} from './parts.ts';
import { drawRecords } from './records.ts';
import type { Style } from './style.ts';

const MOST_EVIDENCE = 5;
const MOST_DOMAINS = 5;

export function drawWhy(document: DomainReport | Explanation, style: Style): string[] {
  return paragraphs(
    document.kind === 'Explanation' ? drawSubject(document, style) : drawDomain(document, style),
    ...inReadingOrder(document.causes).map((cause) => drawCause(cause, style)),
    document.kind === 'Explanation' ? drawRecords(document.records, style) : [],
    drawUnseen(document.unseen, style),
  );
}

function drawDomain(report: DomainReport, style: Style): string[] {
  const isUnused = report.pods?.length === 0 && report.reason === 'NoNodesRequired';
  return [
    ...drawReportHeadline(report, style),
    ...(isUnused ? [`No pod in namespace ${report.namespace} uses it.`] : []),
  ];
}

function drawSubject({ subject, healthy, facts, causes, pods, domains }: Explanation, style: Style): string[] {
  const { kind, namespace, name } = subject;
  const [only] = kind === 'pod' ? pods : [];
  const title = `${kind === 'uid' ? 'UID' : kind} ${style.paint('strong', namespace && kind !== 'uid' ? `${namespace}/${name}` : name)}`;
  const [first] = inReadingOrder(causes);
  let verdict =
    healthy || !first
      ? `has ${style.paint('good', 'no fault')}`
      : `has ${style.paint('bad', 'a fault')} (${first.reason})`;
  const trouble = kind === 'node' || kind === 'uid' ? undefined : troubleIn(causes, style);
  const risk = kind === 'node' ? undefined : causes.find(({ failsJob }) => failsJob);
  const isUnderWay = only?.status === 'Running' || only?.status === 'Starting';
  if (trouble) verdict = isUnderWay ? `is ${only.status}, but its job is ${trouble}` : `is ${trouble}`;
  else if (risk && risk === first) verdict = `is not held up, but ${style.paint('bad', 'may fail')} (${risk.reason})`;
  else if (only && healthy) verdict = `is ${style.paint('good', only.status)}`;
  else if (only) verdict = `is ${only.status} and ${verdict}`;
  const shown = style.wide ? domains : domains.slice(0, MOST_DOMAINS);
  return [
    ...hanging('', `${title}${only?.nodeName ? ` on ${only.nodeName}` : ''} ${verdict}`, style.width),
    ...(only ? [] : drawPodCount(pods, style)),
    ...shown.flatMap((domain) => drawHeadline(domain, style, 'Domain ')),
    ...(shown.length < domains.length ? [`and ${countOf(domains.length - shown.length, 'more domain')}`] : []),
    ...facts.flatMap((fact) => hanging('', fact, style.width)),
  ];
}

/** How many pods the lines are about or, if none, how many nodes. */
function extentOf(evidence: readonly Evidence[]): string | undefined {
  const pods = new Set(evidence.flatMap((line) => line.pods.map(({ name }) => name))).size;
  const nodes = new Set(evidence.flatMap((line) => line.nodes)).size;
  if (pods > 0) return countOf(pods, 'pod');
  return nodes > 0 ? countOf(nodes, 'node') : undefined;
}

function drawCause(cause: Cause, style: Style): string[] {
  const { reason, effect, evidence, nextStep } = cause;
  const ofPods = evidence.filter(({ pods }) => pods.length > 0);
  const others = evidence.filter(({ pods }) => pods.length === 0);
  const extent = extentOf(evidence);
  const title = [
    style.mark(MARKS_OF_EFFECTS[effect]),
    style.paint('strong', reason),
    ...(extent ? [`${ofPods.length > 0 ? 'for' : 'on'} ${extent}`] : []),
    ...(effect === 'note' ? [style.paint('faint', '(no fault in itself)')] : []),
  ];
  // The two are shortened apart, so that many pods cannot push out the line that says who holds what they need.
  const lines = [...drawEvidence(ofPods, style), ...drawEvidence(others, style)];
  return [
    title.join(' '),
    ...lines.flatMap((line) => hanging('  - ', line, style.width)),
    ...drawNextStep(nextStep, '  ', style),
  ];
}

function drawEvidence(evidence: readonly Evidence[], style: Style): string[] {
  const shown = style.wide ? evidence : evidence.slice(0, MOST_EVIDENCE);
  const lines = shown.map(({ message, nodes, pods }) => {
    const names =
      pods.length > 0 ? pods.map(({ name, nodeName }) => (nodeName ? `${name} on ${nodeName}` : name)) : nodes;
    return names.length > 0 ? `${firstFew(names, style.wide ? names.length : 3)}: ${message}` : message;
  });
  const hidden = evidence.slice(shown.length);
  const extent = extentOf(hidden);
  const more = `and ${countOf(hidden.length, 'other message')}${extent ? ` from ${extent}` : ''}; -o wide shows all`;
  return hidden.length > 0 ? [...lines, more] : lines;
}

/** From findings to causes: the one ranking, and the one rule for what is healthy. */
import { ANALYZERS, MEANINGS } from '../analyzers/all.ts';
import type { Finding } from '../analyzers/analyzer.ts';
import type { Cause, Effect, NextStep, PodReport } from '../documents.ts';
import { groupBy } from '../group.ts';
import type { JobPod, Stage } from '../state/job-pod.ts';
import { isLive } from '../state/pod.ts';
import type { State } from '../state/state.ts';

type Judged = Finding & { readonly effect: Effect };

const EFFECTS: readonly Effect[] = ['fault', 'fatal', 'wait', 'note'];
const REASONS = [...MEANINGS.keys()];

/** Runs every analyzer. A pod stops at the first step that it has not passed, so only the first finding about it counts. */
export function analyze(state: State): Judged[] {
  const seen = new Set<JobPod>();
  const findings = ANALYZERS.flatMap(({ run }) => run(state)).flatMap((finding) => {
    if (finding.pod && seen.has(finding.pod)) return [];
    if (finding.pod) seen.add(finding.pod);
    return { ...finding, effect: finding.effect ?? MEANINGS.get(finding.reason)?.[0] ?? 'fault' };
  });
  const { kind, name } = state.subject;
  if (kind === 'node') return findings.filter(({ nodes }) => !nodes || nodes.includes(name));
  if (kind !== 'pod') return findings;
  const isOwn = ({ pod, owner }: Finding): boolean => !owner && (!pod || pod.name === name);
  // A pod that runs still hangs while the rest of its job cannot start.
  const isPlaced = state.pods.some((pod) => pod.name === name && pod.nodeName && isLive(pod));
  const hangsOnOthers = isPlaced && isHealthy(findings.filter(isOwn));
  return findings.filter((finding) => isOwn(finding) || (hangsOnOthers && holdsUp(finding)));
}

/** `why` exits with 0 exactly when this holds, and `wait` only when it holds for all but the nodes' marks. */
export function isHealthy(found: readonly { readonly effect: Effect }[]): boolean {
  return found.every(({ effect }) => effect === 'note');
}

function holdsUp({ effect }: Judged): boolean {
  return effect === 'fault' || effect === 'wait';
}

/** One cause for each reason. The document lists blocking ones first, as it always has; `rank` is the order to read them in. */
export function causesOf(findings: readonly Judged[], kubectl: readonly string[]): Cause[] {
  const causes = [...groupBy(findings, ({ reason }) => reason).values()].flatMap((alike) => causeOf(alike, kubectl));
  // A pod's own fault is the root of whatever its domain then lacks, and a pod that only waits is the end of the chain.
  const isLastInChain = ({ effect, reason, blocking }: Omit<Cause, 'rank'>): number =>
    Number(effect === 'wait' && !blocking && reason !== 'NotAdmitted');
  return causes
    .sort(
      (a, b) =>
        byEffect(a, b) || isLastInChain(a) - isLastInChain(b) || REASONS.indexOf(a.reason) - REASONS.indexOf(b.reason),
    )
    .map((cause, position) => ({ ...cause, rank: position + 1 }))
    .sort((a, b) => Number(b.blocking) - Number(a.blocking));
}

function byEffect(a: { readonly effect: Effect }, b: { readonly effect: Effect }): number {
  return EFFECTS.indexOf(a.effect) - EFFECTS.indexOf(b.effect);
}

/** Findings with the same words share one line of evidence. The gravest and commonest come first, and give the next step. */
function causeOf(alike: readonly Judged[], kubectl: readonly string[]): Omit<Cause, 'rank'>[] {
  const lines = [...groupBy(alike, ({ message }) => message).values()].sort((a, b) => b.length - a.length);
  const ordered = lines.flat().sort(byEffect);
  const [first] = ordered;
  if (!first) return [];
  const { reason, effect, pod, owner, nextStep = MEANINGS.get(reason)?.[2] ?? '' } = first;
  // Pods of one template share their details, which may list thousands of nodes.
  const details = [...new Set(ordered.flatMap((finding) => finding.details ?? []))];
  const evidence = [
    ...groupBy<Omit<Finding, 'reason'>, string>([...ordered, ...details], ({ message }) => message),
  ].map(([message, same]) => ({
    message,
    nodes: [...new Set(same.flatMap((each) => each.nodes ?? each.pod?.nodeName ?? []))],
    pods: same.flatMap((each) => (each.pod ? { name: each.pod.name, nodeName: each.pod.nodeName ?? null } : [])),
  }));
  const object = pod ? { ...pod, kind: 'pod' } : owner;
  const args =
    first.command ?? (object && ['describe', '-n', object.namespace, `${object.kind.toLowerCase()}/${object.name}`]);
  const step = first.needsNewPod && pod ? deletionOf(ordered, pod.namespace, nextStep) : { text: nextStep, args };
  const flags = {
    blocking: alike.some((finding) => holdsUp(finding) && finding.domain && finding.domain.summary.status !== 'Ready'),
    holdsPods: alike.some((finding) => holdsUp(finding) && !finding.domain),
    failsJob: alike.some((finding) => finding.effect === 'fatal'),
    final: alike.some((finding) => finding.final),
  };
  return [{ reason, effect, ...flags, evidence, nextStep: nextStepOf(step.text, step.args, kubectl) }];
}

/** A rack's worth. A longer command would fill the screen. */
const MOST_PODS_IN_A_COMMAND = 18;

function deletionOf(findings: readonly Finding[], namespace: string, text: string): { text: string; args: string[] } {
  const pods = findings.flatMap(({ pod }) => (pod?.namespace === namespace ? `pod/${pod.name}` : []));
  const named = pods.slice(0, MOST_PODS_IN_A_COMMAND);
  const rest = named.length < findings.length ? ` The command names ${named.length} of the ${findings.length}.` : '';
  return { text: text + rest, args: ['delete', '-n', namespace, ...named] };
}

/** kubectl finds a plugin only by its first argument, and gives whatever follows `--` to the container. */
export function nextStepOf(
  text: string,
  args: readonly string[] | undefined,
  [program = 'kubectl', ...flags]: readonly string[],
): NextStep {
  if (!args) return { text, command: null };
  const end = args.includes('--') ? args.indexOf('--') : args.length;
  return { text, command: [program, ...args.slice(0, end), ...flags, ...args.slice(end)] };
}

const STATUSES: Readonly<Partial<Record<Stage, PodReport['status']>>> = {
  gated: 'Gated',
  failed: 'Failed',
  succeeded: 'Succeeded',
  terminating: 'Terminating',
};

export function reportPods(pods: readonly JobPod[], findings: readonly Judged[]): PodReport[] {
  const findingOf = new Map(findings.map((finding) => [finding.pod, finding]));
  return pods.map((pod) => {
    const { namespace, name, nodeName = null, stage, phase } = pod;
    const { reason = null, message = null, effect } = findingOf.get(pod) ?? {};
    const held = effect === 'fault' ? 'Stuck' : effect === 'wait' ? 'Waiting' : undefined;
    return {
      namespace,
      name,
      nodeName,
      status: STATUSES[stage] ?? held ?? (phase === 'Running' ? phase : 'Starting'),
      reason,
      message,
    };
  });
}

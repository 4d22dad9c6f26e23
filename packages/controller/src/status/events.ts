import type { ComputeDomain } from '@compute-domains/api/domain';
import { CONTROLLER_NAME, DOMAINS } from '@compute-domains/api/names';
import type { NodeReason, ReadyReason } from '@compute-domains/api/reasons';
import type { Finding } from '@compute-domains/api/roster';
import { EVENTS } from '@compute-domains/kube/client/resource';
import type { Write } from '@compute-domains/kube/client/write';
import type { Assessment } from './assessment.ts';

export interface Notice {
  readonly type: 'Normal' | 'Warning';
  readonly reason: string;
  readonly message: string;
}

/** What was last said about a domain: the reason for each condition type, and how much more may be said. */
export interface EventLedger {
  readonly said: ReadonlyMap<string, string>;
  /** Whether the last word on Ready was a Warning. */
  readonly warned: boolean;
  readonly tokens: number;
  readonly at: number;
}

const BURST = 8;
const TOKEN_MS = 60_000;
const ROUTINE: readonly ReadyReason[] = ['Deleting', 'Provisioning', 'NoNodesJoined', 'WaitingForNodes'];
const FORMING: readonly ReadyReason[] = ['Provisioning', 'NoNodesJoined', 'WaitingForNodes', 'NoNodesRequired'];
/** How both a start and a fault look when NVIDIA's CRD has dropped the reason, or the kubelet has yet to probe. */
const UNEXPLAINED: readonly NodeReason[] = ['DaemonNotReady', 'DaemonPodNotReady'];
const FAILURES: readonly NodeReason[] = ['IMEXExited', 'ProbeFailed', 'DaemonDown', 'InvalidEntry'];

/** A start and a failure share the reason NodesNotReady, so a start that fails is news although the reason stays. */
function hasFailedNode({ verdict, roster }: Assessment): boolean {
  return (
    verdict.reason === 'NodesNotReady' && roster.some(({ problem }) => problem && FAILURES.includes(problem.reason))
  );
}

/** Starts from what the status shows, so that a new leader does not repeat its predecessor. */
export function openLedger(domain: ComputeDomain, assessment: Assessment, now: number): EventLedger {
  const { verdict } = assessment;
  const { status } = domain;
  const said = new Map(status?.conditions?.map(({ type, reason }) => [type, reason]));
  // NVIDIA's CRD stores no reason. An unchanged status is then taken for no news, unless it needs an operator.
  const unchanged = status?.status === (verdict.ready ? 'Ready' : 'NotReady');
  if (!said.has('Ready') && unchanged && (verdict.ready || ROUTINE.includes(verdict.reason)))
    said.set('Ready', verdict.reason);
  return { said, warned: hasFailedNode(assessment), tokens: BURST, at: now };
}

export interface EventPlan {
  readonly notices: readonly Notice[];
  readonly ledger: EventLedger;
  /** Something is left unsaid. Only its latest state is said then, so the last event is always true. */
  readonly requeueAfterMs: number | undefined;
}

export function planEvents(ledger: EventLedger, assessment: Assessment, now: number): EventPlan {
  const said = new Map(ledger.said);
  const notices: Notice[] = [];
  let tokens = Math.min(BURST, ledger.tokens + (now - ledger.at) / TOKEN_MS);
  let { warned } = ledger;
  let requeueAfterMs: number | undefined;
  for (const [type, notice] of currentNotices(assessment, said)) {
    const hasWorsened = type === 'Ready' && !warned && hasFailedNode(assessment);
    if (notice.reason === said.get(type) && !hasWorsened) continue;
    if (tokens < 1) {
      requeueAfterMs = (1 - tokens) * TOKEN_MS;
      break;
    }
    tokens--;
    said.set(type, notice.reason);
    if (type === 'Ready') warned = notice.type === 'Warning';
    notices.push(notice);
  }
  return { notices, ledger: { said, warned, tokens, at: now }, requeueAfterMs };
}

function currentNotices(
  { verdict, peerLinks, outdated, roster }: Assessment,
  said: ReadonlyMap<string, string>,
): Map<string, Notice> {
  const { ready, reason, message } = verdict;
  const isForming = FORMING.some((earlier) => earlier === said.get('Ready'));
  const isStarting = ({ reason }: Finding<NodeReason>): boolean =>
    reason.endsWith('Starting') || (isForming && UNEXPLAINED.includes(reason));
  const isStartup = reason === 'NodesNotReady' && roster.every(({ problem }) => !problem || isStarting(problem));
  const type = ready || isStartup || ROUTINE.includes(reason) ? 'Normal' : 'Warning';
  const notices = new Map<string, Notice>([['Ready', { type, reason, message }]]);
  if (peerLinks) notices.set('PeerLinksDegraded', { type: 'Warning', ...peerLinks });
  else if (said.has('PeerLinksDegraded')) {
    notices.set('PeerLinksDegraded', {
      type: 'Normal',
      reason: 'PeerLinksRestored',
      message: 'no daemon reports a faulty link',
    });
  }
  if (outdated.length > 0) {
    const waits = "the DaemonSet has other settings than this controller's, and is updated once it has no pods";
    notices.set('DaemonSetOutdated', { type: 'Normal', reason: 'PodsRunning', message: waits });
  }
  return notices;
}

export function recordEvent(domain: ComputeDomain, notice: Notice, instance: string, time: string): Write {
  const { name, namespace, uid } = domain.metadata;
  const body = {
    metadata: { generateName: `${name.slice(0, 50).replace(/[.-]+$/, '')}-` },
    involvedObject: { apiVersion: DOMAINS.apiVersion, kind: DOMAINS.kind, name, namespace, uid },
    ...notice,
    source: { component: CONTROLLER_NAME },
    reportingComponent: CONTROLLER_NAME,
    reportingInstance: instance,
    firstTimestamp: time,
    lastTimestamp: time,
    count: 1,
  };
  return { verb: 'create', target: { resource: EVENTS, namespace }, body };
}

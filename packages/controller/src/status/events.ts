import type { ComputeDomain } from '@compute-domains/api/domain';
import { meaningOf, nodeStateOf, READY_REASON_MEANINGS } from '@compute-domains/api/reasons';
import type { RosterNode } from '@compute-domains/api/roster';
import type { EventContent } from '@compute-domains/kube/runtime/event-recorder';
import type { Assessment } from './assessment.ts';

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

/** A domain is NodesNotReady both while its nodes start and when one fails. A start that fails needs a new event. */
function hasFailedNode({ verdict, roster }: Assessment): boolean {
  return verdict.reason === 'NodesNotReady' && roster.some(({ problem }) => nodeStateOf(problem?.reason) === 'failed');
}

/** Starts from what the status shows, so that a new leader does not repeat its predecessor. */
export function openLedger(domain: ComputeDomain, assessment: Assessment, now: number): EventLedger {
  const { verdict } = assessment;
  const { status } = domain;
  const said = new Map(status?.conditions?.map(({ type, reason }) => [type, reason]));
  // NVIDIA's CRD stores no reason. An unchanged status is then taken for no news, unless it needs an operator.
  const unchanged = status?.status === (verdict.ready ? 'Ready' : 'NotReady');
  if (!said.has('Ready') && unchanged && READY_REASON_MEANINGS[verdict.reason].kind !== 'fault')
    said.set('Ready', verdict.reason);
  return { said, warned: hasFailedNode(assessment), tokens: BURST, at: now };
}

export interface EventPlan {
  readonly notices: readonly EventContent[];
  readonly ledger: EventLedger;
  /** Set when the rate limit held an event back. Only the state at that later time is recorded, so it is always true. */
  readonly requeueAfterMs: number | undefined;
}

export function planEvents(ledger: EventLedger, assessment: Assessment, now: number): EventPlan {
  const said = new Map(ledger.said);
  const notices: EventContent[] = [];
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
): Map<string, EventContent> {
  const { reason, message } = verdict;
  const isForming = meaningOf(said.get('Ready'))?.isForming;
  const isReadyOrStarting = ({ problem }: RosterNode): boolean => {
    const state = nodeStateOf(problem?.reason);
    return state === undefined || state === 'starting' || (state === 'unexplained' && isForming === true);
  };
  const isStartup = reason === 'NodesNotReady' && roster.every(isReadyOrStarting);
  const type = READY_REASON_MEANINGS[reason].kind === 'fault' && !isStartup ? 'Warning' : 'Normal';
  const notices = new Map<string, EventContent>([['Ready', { type, reason, message }]]);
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

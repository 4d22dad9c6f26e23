import type { ChannelClaim } from '@compute-domains/api/claim';
import type { ComputeDomain } from '@compute-domains/api/domain';
import { PROTECT_ANNOTATION } from '@compute-domains/api/names';
import { podsUsing, protectionOf } from '@compute-domains/api/protection';
import { nodeStateOf, READY_REASON_MEANINGS } from '@compute-domains/api/reasons';
import { isMember, type RosterNode } from '@compute-domains/api/roster';
import { countOf, firstFew } from '@compute-domains/api/text';
import { hasFailed } from '@compute-domains/api/verdict';
import type { EventContent } from '@compute-domains/kube/runtime/event-recorder';
import type { Assessment } from './assessment.ts';

/** What was last said about a domain: the reason for each condition type, and how much more may be said. */
export interface EventLedger {
  readonly said: ReadonlyMap<string, string>;
  /** Whether the last word on Ready was a Warning. */
  readonly warned: boolean;
  /** Each type has a budget of its own, so that jobs which come and go leave room for a Warning. */
  readonly tokens: Readonly<Record<EventContent['type'], number>>;
  readonly at: number;
}

const BURST = 8;
const TOKEN_MS = 60_000;

/** The scheduler's words for a node whose one daemon device is taken. */
const DEVICE_IS_TAKEN = 'cannot allocate all claims';

/** Two reasons can be routine too: nodes are not ready while they start, and a daemon waits for its predecessor's device. */
function isFault({ verdict, roster, overdue }: Assessment): boolean {
  if (verdict.reason === 'DaemonPodUnschedulable') {
    const isStuck = ({ name, problem }: RosterNode): boolean =>
      problem?.reason === 'DaemonPodUnschedulable'
        ? overdue.has(name) || !problem.message.includes(DEVICE_IS_TAKEN)
        : nodeStateOf(problem?.reason) === 'blocked';
    return roster.some((node) => isMember(node) && (isStuck(node) || hasFailed(node, overdue)));
  }
  if (verdict.reason !== 'NodesNotReady') return READY_REASON_MEANINGS[verdict.reason].kind === 'fault';
  const isTroubled = (node: RosterNode): boolean =>
    hasFailed(node, overdue) || nodeStateOf(node.problem?.reason) === 'waiting';
  return roster.some((node) => node.row && isMember(node) && isTroubled(node));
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
  return { said, warned: isFault(assessment), tokens: { Normal: BURST, Warning: BURST }, at: now };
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
  const refill = (left: number): number => Math.min(BURST, left + (now - ledger.at) / TOKEN_MS);
  const tokens = { Normal: refill(ledger.tokens.Normal), Warning: refill(ledger.tokens.Warning) };
  let { warned } = ledger;
  let requeueAfterMs: number | undefined;
  for (const [type, notice] of currentNotices(assessment, said)) {
    const isWarning = notice.type === 'Warning';
    // A fault that comes back is news, even if the budget has kept its end from being told.
    if (type === 'Ready' && READY_REASON_MEANINGS[assessment.verdict.reason].kind !== 'fault') warned = false;
    const hasWorsened = type === 'Ready' && isWarning && !warned;
    if (notice.reason === said.get(type) && !hasWorsened) continue;
    if (tokens[notice.type] < 1) {
      requeueAfterMs = Math.min(requeueAfterMs ?? Infinity, (1 - tokens[notice.type]) * TOKEN_MS);
      continue;
    }
    tokens[notice.type]--;
    said.set(type, notice.reason);
    if (type === 'Ready') warned = isWarning;
    notices.push(notice);
  }
  return { notices, ledger: { said, warned, tokens, at: now }, requeueAfterMs };
}

/** For a domain that has been deleted. Undefined when no pod loses anything by that. */
export function deletionWarning(
  domain: ComputeDomain,
  claims: readonly ChannelClaim[],
  protectAll: boolean,
): EventContent | undefined {
  const pods = protectionOf(domain, protectAll) ? [] : podsUsing(claims);
  if (pods.length === 0) return undefined;
  const loss = `the domain was deleted while ${countOf(pods.length, 'pod')} used it, and IMEX stops under ${firstFew(pods)}`;
  const message = `${loss}; the annotation ${PROTECT_ANNOTATION}: "true" makes a deletion wait`;
  return { type: 'Warning', reason: 'DeletedInUse', message };
}

function currentNotices(assessment: Assessment, said: ReadonlyMap<string, string>): Map<string, EventContent> {
  const { verdict, peerLinks, outdated, deletionWait } = assessment;
  const { reason, message } = verdict;
  const type = isFault(assessment) ? 'Warning' : 'Normal';
  const notices = new Map<string, EventContent>([['Ready', { type, reason, message }]]);
  if (peerLinks) notices.set('PeerLinksDegraded', { type: 'Warning', ...peerLinks });
  else if (said.has('PeerLinksDegraded')) {
    notices.set('PeerLinksDegraded', {
      type: 'Normal',
      reason: 'PeerLinksRestored',
      message: 'no daemon reports a faulty link',
    });
  }
  // A wait for pods needs no event of its own, because the one for Ready names them.
  if (deletionWait?.reason === 'ClaimsUnknown') {
    notices.set('DeletionWaiting', {
      type: 'Warning',
      reason: deletionWait.reason,
      message: `the deletion waits: ${deletionWait.message}`,
    });
  }
  if (outdated.length > 0) {
    const waits = "some daemons have other settings than this controller's; they are replaced after their jobs";
    notices.set('DaemonSetOutdated', { type: 'Normal', reason: 'PodsRunning', message: waits });
  }
  return notices;
}

import type { ComputeDomain } from '@compute-domains/api/domain';
import { isMember } from '@compute-domains/api/roster';
import type { NodeCounts, Verdict } from '@compute-domains/api/verdict';
import type { Assessment } from './assessment.ts';

/** What the metrics say about one domain. */
export interface DomainSummary {
  readonly namespace: string;
  readonly name: string;
  readonly verdict: Verdict;
  readonly counts: NodeCounts;
  /** Nodes that have asked to join and have no entry yet. */
  readonly joining: number;
  readonly warmNodes: number;
  /** Nodes that report a link as down. One that cannot check its links is not counted. */
  readonly linkFaults: number;
  readonly stuckPods: number;
  readonly isDeletionWaitingForPods: boolean;
}

export function summarize({ metadata }: ComputeDomain, assessment: Assessment, stuckPods: number): DomainSummary {
  const { verdict, counts, roster, warmNodes } = assessment;
  const members = roster.filter(isMember);
  const faulty = members.filter(({ peerProblem }) => peerProblem && peerProblem.reason !== 'PeerLinksUnknown');
  return {
    namespace: metadata.namespace ?? '',
    name: metadata.name,
    verdict,
    counts,
    joining: members.length - counts.joinedNodes,
    warmNodes,
    linkFaults: faulty.length,
    stuckPods,
    isDeletionWaitingForPods: assessment.deletionWait?.reason === 'InUse',
  };
}

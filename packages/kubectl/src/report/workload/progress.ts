/** How far a job has come, for someone who waits for it. */
import type { Cause, DomainSummary, Explanation } from '../documents.ts';

export interface WorkloadProgress extends Pick<DomainSummary, 'readyNodes' | 'joinedNodes' | 'expectedNodes'> {
  readonly reason: string;
  /** Undefined while waiting makes sense. */
  readonly end: 'done' | 'hopeless' | undefined;
}

/** A link that is down may come back. No other fault of a job that runs passes by itself. */
export function isForGood({ failsJob, reason }: Cause): boolean {
  return failsJob && reason !== 'PeersDisconnected';
}

/** A job that is suspended or gated has no fault, and has not started either. */
export function progressOf(
  { subject, healthy, started, causes, pods, domains }: Explanation,
  minNodes: number,
): WorkloadProgress {
  const total = (count: 'readyNodes' | 'joinedNodes' | 'expectedNodes'): number =>
    domains.reduce((sum, domain) => sum + domain[count], 0);
  const has = (wanted: string): boolean => causes.some(({ reason }) => reason === wanted);
  const live = pods.filter(({ status }) => !['Terminating', 'Succeeded', 'Failed'].includes(status));
  const readyNodes = total('readyNodes');
  const isRunning = healthy && started && !has('Suspended');
  const isEnough = readyNodes >= minNodes || domains.some(({ reason }) => reason === 'HostManaged');
  const hasFailed =
    has('JobFailed') ||
    has('WorkloadDeleted') ||
    causes.some(isForGood) ||
    (subject.kind === 'pod' && has('PodFailed'));
  return {
    readyNodes,
    joinedNodes: total('joinedNodes'),
    expectedNodes: Math.max(total('expectedNodes'), live.length, minNodes),
    reason: causes[0]?.reason ?? (isRunning ? 'WaitingForNodes' : 'PodStarting'),
    end: hasFailed ? 'hopeless' : isRunning && isEnough ? 'done' : undefined,
  };
}

import { findCondition } from '@compute-domains/api/domain';
import { type Analyzer, eachDomain, onDaemonPod } from './analyzer.ts';

/** The conditions that never affect Ready. */
export const notices: Analyzer<'ErrorWhileReady' | 'PodsRunning'> = {
  order: 900,
  reasons: {
    ErrorWhileReady: [
      'note',
      'IMEX logged an error in the last hour. In its text, "node 3" is an index.',
      'IMEX still answers READY. If the job fails, start from this error.',
    ],
    PodsRunning: [
      'note',
      "Some daemons have other settings than the controller's, as after an upgrade.",
      'Nothing to do: a daemon is brought up to date when the workload has left its node.',
    ],
  },
  run: eachDomain(({ domain, summary, nodes }) => {
    const logged = summary.source === 'status' && findCondition(domain.status, 'IMEXErrorsLogged');
    const outdated = findCondition(domain.status, 'DaemonSetOutdated');
    const reason = 'ErrorWhileReady' as const;
    return [
      ...(logged ? [{ reason, message: logged.message }] : []),
      ...nodes.flatMap((node) =>
        node.advice && node.role === 'Member'
          ? { reason, message: node.advice, nodes: [node.name], command: onDaemonPod('logs', node) }
          : [],
      ),
      ...(outdated ? [{ reason: 'PodsRunning' as const, message: outdated.message }] : []),
    ];
  }),
};

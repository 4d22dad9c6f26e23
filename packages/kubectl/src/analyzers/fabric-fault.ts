import { firstFaultOf } from '@compute-domains/api/job-record';
import { formatDuration } from '@compute-domains/service/duration';
import { isLive } from '../state/pod.ts';
import { sortRecords } from '../state/records.ts';
import { subjectObject } from '../state/selection.ts';
import { type Analyzer, describeNode } from './analyzer.ts';

const WORDS: Readonly<Record<string, string>> = {
  IMEXRestarted: 'IMEX restarted',
  NodeLost: 'the node was lost',
  LinkLost: 'a link was lost',
  NodeUnhealthy: "the node's GPUs had a fault",
  DomainDeleted: 'IMEX was told to stop',
};

export const fabricFault: Analyzer<'FabricFault'> = {
  order: 90,
  reasons: {
    FabricFault: [
      'fault',
      "The job's record has a fault of the fabric. It is a note if the job has succeeded or will try again.",
      'Such a fault usually ends a job: compare its time with the first error in the logs, and run the job again.',
    ],
  },
  run(state) {
    // While pods run, the other analyzers speak of the present.
    if (state.pods.some(isLive)) return [];
    const object = subjectObject(state.subject, state.local);
    const hasFailed = !object || ('phase' in object ? object.phase !== 'Succeeded' : object.failure !== undefined);
    return sortRecords(state).own.flatMap(({ job }) => {
      const fault = firstFaultOf(job);
      if (!fault) return [];
      const { time, type, node, message } = fault;
      const ranOnMs = Date.parse(job.endedAt ?? '') - Date.parse(time);
      const when = ranOnMs >= 0 ? `, ${formatDuration(ranOnMs)} before the job ended` : '';
      return {
        reason: 'FabricFault',
        message: `${WORDS[type] ?? type} at ${time}${when}: ${message}`,
        nodes: node ? [node] : [],
        command: node ? describeNode(node) : undefined,
        ...(hasFailed ? { final: true } : { effect: 'note', nextStep: 'The job has outlasted it.' }),
      };
    });
  },
};

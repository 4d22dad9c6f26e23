import { firstFaultOf, type JobRecord } from '@compute-domains/api/job-record';
import type { RecordReport } from '../documents.ts';
import { sortRecords } from '../state/records.ts';
import type { State } from '../state/state.ts';

export function reportRecords(state: State): RecordReport[] {
  const { own, earlier } = sortRecords(state);
  return [...own.map((record) => reportOf(record, false)), ...earlier.map((record) => reportOf(record, true))];
}

function reportOf({ metadata, job }: JobRecord, earlier: boolean): RecordReport {
  const [first, [owner]] = [firstFaultOf(job), job.owners];
  let fabric: RecordReport['fabric'] = 'NoFault';
  if (first) fabric = 'Fault';
  // A record that is still open says nothing of the time since its last write.
  else if (job.gaps.length > 0 || !job.endedAt) fabric = 'Unknown';
  else if (!job.startedAt) fabric = 'NotStarted';
  return {
    name: metadata.name,
    owner: owner ? `${owner.kind}/${owner.name}` : null,
    domain: job.domain.name,
    earlier,
    fabric,
    queuedAt: job.queuedAt,
    startedAt: job.startedAt ?? null,
    endedAt: job.endedAt ?? null,
    waits: job.waits.map(({ reason, seconds, message = null }) => ({ reason, seconds, message })),
    nodeCount: job.nodeCount,
    nodes: job.nodes.map(({ name, rack = null }) => ({ name, rack })),
    rackCount: job.rackCount,
    racks: job.racks,
    timeline: job.timeline.map((entry) => {
      const { time, type, node = null, pod = null, message } = entry;
      return { time, type, node, pod, message, firstFault: entry === first };
    }),
    omittedEntries: job.omittedEntries,
    gaps: job.gaps.map(({ reason, from, to = null }) => ({ reason, from, to })),
  };
}

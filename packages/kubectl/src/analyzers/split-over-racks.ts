import { MAX_NODES_LIMIT, SEGMENT_ANNOTATION } from '@compute-domains/api/names';
import { partOf } from '@compute-domains/api/rack-choice';
import type { DomainState } from '../state/domain.ts';
import { type Analyzer, eachDomain, RACKS } from './analyzer.ts';

/** NVLink ends at the rack, so a job that is split over racks talks through the slower network. */
export const splitOverRacks: Analyzer<'SplitOverRacks'> = {
  order: 910,
  reasons: {
    SplitOverRacks: [
      'note',
      "The job's nodes are in several racks, and one of those is large enough for all.",
      'Traffic between racks does not use NVLink. Annotate labelled pods with compute-domains/same-rack; give others an affinity for each other on nvidia.com/gpu.clique.',
    ],
  },
  needs: ({ subject, domains }) =>
    subject.kind !== 'node' && domains.some((domain) => racksOfJob(domain).length > 0) && 'rackSizes',
  run: eachDomain((domain, { pods, extras: { rackSizes } }) => {
    // A job that is placed in segments or in replicas is meant to span racks.
    if (pods.some(({ annotations, labels }) => SEGMENT_ANNOTATION in annotations || partOf(labels))) return [];
    const [racks, size] = [racksOfJob(domain), domain.summary.readyNodes];
    const large = racks.find((id) => (rackSizes?.get(id) ?? 0) >= size);
    const message = `the job's ${size} nodes are split over ${racks.length} racks, although rack ${large} has ${rackSizes?.get(large)} nodes`;
    return large ? [{ reason: 'SplitOverRacks', message, command: RACKS }] : [];
  }),
};

/** None unless the job has all its nodes, has them in several racks, and could be no larger than one. */
export function racksOfJob({ summary, nodes, nodesComplete, slots = MAX_NODES_LIMIT }: DomainState): string[] {
  const isWhole = summary.status === 'Ready' && !summary.pendingPods && nodesComplete && summary.readyNodes <= slots;
  const racks = new Set(nodes.flatMap(({ cliqueID, role }) => (role === 'Member' && cliqueID) || []));
  return isWhole && racks.size > 1 ? [...racks] : [];
}

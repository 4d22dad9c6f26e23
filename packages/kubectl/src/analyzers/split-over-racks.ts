import { MAX_NODES_LIMIT, RACK_LABEL, SEGMENT_ANNOTATION } from '@compute-domains/api/names';
import { partOf } from '@compute-domains/api/rack-choice';
import type { DomainState } from '../state/domain.ts';
import type { Pod } from '../state/pod.ts';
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
    if (pods.some(isMeantToSpanRacks)) return [];
    const [racks, size] = [racksOfJob(domain), domain.summary.readyNodes];
    const large = racks.find((id) => (rackSizes?.get(id) ?? 0) >= size);
    const message = `the job's ${size} nodes are split over ${racks.length} racks, although rack ${large} has ${rackSizes?.get(large)} nodes`;
    return large ? [{ reason: 'SplitOverRacks', message, command: RACKS }] : [];
  }),
};

/** It was placed in a segment or a replica. A pod whose gate was lifted by hand has the annotation too, but selects no rack. */
function isMeantToSpanRacks({ annotations, labels, placement: { nodeSelector, terms } }: Pod): boolean {
  const selectsRack =
    RACK_LABEL in nodeSelector || terms.some((term) => term.matchExpressions.some(({ key }) => key === RACK_LABEL));
  return (SEGMENT_ANNOTATION in annotations && selectsRack) || partOf(labels) !== '';
}

/** None unless the job has all its nodes, has them in several racks, and could be no larger than one. */
export function racksOfJob({ summary, nodes, nodesComplete, slots = MAX_NODES_LIMIT }: DomainState): string[] {
  const isWhole = summary.status === 'Ready' && !summary.pendingPods && nodesComplete && summary.readyNodes <= slots;
  const racks = new Set(nodes.flatMap(({ cliqueID, role }) => (role === 'Member' && cliqueID) || []));
  return isWhole && racks.size > 1 ? [...racks] : [];
}

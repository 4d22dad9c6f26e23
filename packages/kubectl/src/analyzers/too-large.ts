import { countGpus } from '@compute-domains/api/gpus';
import { RACK_LABEL } from '@compute-domains/api/names';
import { selects } from '@compute-domains/api/placement';
import { groupBy } from '../group.ts';
import { roomsOf } from '../state/holders.ts';
import { type Analyzer, eachRefusal, type Finding, fleetIfRefused, RACKS } from './analyzer.ts';

/** No waiting helps such a pod, so who holds what is beside the point. */
export const tooLarge: Analyzer<'Unschedulable'> = {
  order: 330,
  needs: fleetIfRefused,
  run: eachRefusal(({ pod, message, gpus, mates }, { extras }) => {
    const found = (fact: string): Finding<'Unschedulable'> => ({
      reason: 'Unschedulable',
      message,
      details: [{ message: fact, nodes: [] }],
    });
    // A node that is cordoned or down may come back, so it counts.
    const rooms = roomsOf(extras).filter(({ node }) => selects(pod.placement, node));
    const most = rooms.reduce((max, room) => Math.max(max, room.gpus, countGpus(room.node.allocatable)), 0);
    // With none at all it is the device plugin that is at fault, and not the pod.
    if (
      most > 0 &&
      gpus > most &&
      !rooms.some(({ problems }) => problems.some(({ reason }) => reason.startsWith('GPUs')))
    ) {
      const fact = `it asks for ${gpus} GPUs, and no node that it may use has more than ${most}`;
      return { ...found(fact), nextStep: 'Ask for fewer GPUs in each pod, and run more pods.' };
    }
    const racks = groupBy(rooms, ({ node }) => node.labels[RACK_LABEL]);
    const largest = Math.max(0, ...[...racks].map(([id, { length }]) => (id ? length : 0)));
    const fact = `the job needs ${mates.length} nodes in one rack, and the largest that it may use has ${largest}`;
    const nextStep = 'Run fewer pods, or let them span racks, as with compute-domains/same-rack: preferred.';
    return largest > 0 && mates.length > largest && { ...found(fact), nextStep, command: RACKS };
  }),
};

import { RACK_LABEL } from '@compute-domains/api/names';
import { groupBy } from '../group.ts';
import { type Analyzer, describeNode, eachRefusal, fleetIfRefused } from './analyzer.ts';

export const nodeCordoned: Analyzer<'NodeCordoned'> = {
  order: 340,
  reasons: {
    NodeCordoned: [
      'fault',
      'The pods would fit, if nodes that are otherwise free were not cordoned.',
      'Find out why it was cordoned. Uncordon it if that is over, or create the job again where there is room.',
    ],
  },
  needs: fleetIfRefused,
  run: eachRefusal(({ pod, pods, message, survey, racks }) => {
    const cordoned = (survey?.closed ?? []).flatMap(({ room: { node, usesGpus, problems }, exclusion }) =>
      exclusion?.by === 'cordon' && !usesGpus && problems.every(({ reason }) => reason === 'Cordoned') ? node : [],
    );
    // A job that has no rack yet needs all of those nodes in one.
    const byRack = groupBy(cordoned, ({ labels }) => pod.rackMates && racks.length === 0 && labels[RACK_LABEL]);
    const nodes = [...byRack.values()].find(({ length }) => length >= pods.length)?.map(({ name }) => name);
    // While the scheduler passes a free node over, it would pass these over too.
    if (!pod.channel || !nodes?.[0] || survey?.usable.some(({ isFree }) => isFree)) return undefined;
    const details = [{ message: 'the node is cordoned, and would otherwise take one of these pods', nodes }];
    return { reason: 'NodeCordoned', message, details, command: describeNode(nodes[0]) };
  }),
};

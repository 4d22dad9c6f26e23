import { RACK_LABEL } from '@compute-domains/api/names';
import { meets, selects } from '@compute-domains/api/placement';
import { type Analyzer, DOCTOR, eachRefusal, fleetIfRefused } from './analyzer.ts';

export const rackLabelMissing: Analyzer<'RackLabelMissing'> = {
  order: 320,
  reasons: {
    RackLabelMissing: [
      'fault',
      `The pod must share a rack, and no node that it may use has the label ${RACK_LABEL}.`,
      "NVIDIA's GPU feature discovery sets the label: see that it runs there. Or drop the pod's affinity on that label.",
    ],
  },
  needs: fleetIfRefused,
  run: eachRefusal(({ pod, message, racks }, { extras: { nodes } }) => {
    if (!pod.rackMates || racks.length > 0) return undefined;
    const allowed = [...(nodes?.values() ?? [])].filter((node) => selects(pod.placement, node));
    const needs = `its affinity needs the node label ${RACK_LABEL}`;
    // A job's first pod meets its own affinity on any node that has the label. So this verdict alone shows that some lack it.
    const everyNode = /0\/(\d+) nodes are available: \1 node\(s\) didn't match pod affinity rules/.test(message);
    const isFirst = pod.rackMates.every((each) => meets(pod.labels, each));
    const isMissing = nodes
      ? allowed.length > 0 && allowed.every(({ labels }) => !labels[RACK_LABEL])
      : everyNode && isFirst;
    const details = [{ message: `${needs}, which no node that it may use has`, nodes: [] }];
    return isMissing && { reason: 'RackLabelMissing', message, details, command: DOCTOR };
  }),
};

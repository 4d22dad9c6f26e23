import { isGpuNode, PUBLISHES_NOTHING, publishes } from '../state/holders.ts';
import { describeChannels } from '../state/refusals.ts';
import { type Analyzer, DOCTOR, eachPod, eachRefusal, type Finding, fleetIfRefused, podsOnNode } from './analyzer.ts';

export const noDevicesToScheduleOn: Analyzer<'NoDevices'> = {
  order: 360,
  reasons: {
    NoDevices: [
      'fault',
      "NVIDIA's kubelet plugin publishes no devices on a node that is needed.",
      "See why NVIDIA's kubelet plugin does not run there, or read its log.",
    ],
  },
  needs: fleetIfRefused,
  run: eachRefusal((refusal, state) => {
    const { pod, message, survey, held, lacksChannel } = refusal;
    const { devices } = state.extras;
    if (pod.channel && devices && ![...devices.keys()].some((name) => publishes('channel', name, state))) {
      const details = [{ message: "NVIDIA's kubelet plugin publishes devices on no node of the cluster", nodes: [] }];
      return { reason: 'NoDevices', message, details, command: DOCTOR };
    }
    const [bare] = survey?.bare ?? [];
    if (!lacksChannel || !bare || held.some(({ domainUID }) => domainUID !== pod.channel?.domainUID)) return undefined;
    return { reason: 'NoDevices', message, details: describeChannels(refusal, state), command: podsOnNode(bare) };
  }),
};

export const noDevicesOnNode: Analyzer<'NoDevices'> = {
  order: 440,
  run(state) {
    const found = (name: string): Finding<'NoDevices'> | false =>
      publishes('channel', name, state) === false && {
        reason: 'NoDevices',
        message: PUBLISHES_NOTHING,
        command: podsOnNode(name),
      };
    const node = state.subject.kind === 'node' ? state.extras.nodes?.get(state.subject.name) : undefined;
    const ofNode = node && isGpuNode(node) && found(node.name);
    return ofNode
      ? [{ ...ofNode, nodes: [node.name] }]
      : eachPod(['placed'], (pod) => pod.channel && found(pod.nodeName ?? ''))(state);
  },
};

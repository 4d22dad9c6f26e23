import { describeChannels } from '../state/refusals.ts';
import { type Analyzer, eachRefusal, fleetIfRefused, RACKS } from './analyzer.ts';

export const noFreeChannel: Analyzer<'NoFreeChannel'> = {
  order: 370,
  reasons: {
    NoFreeChannel: [
      'fault',
      'No node that the pod may use has a channel to give. The holders are named.',
      'A node has one channel, so each pod needs a node of its own. Wait for the holders to end, run fewer pods, or add nodes.',
    ],
  },
  needs: fleetIfRefused,
  run: eachRefusal((refusal, state) => {
    const { lacksChannel, message, racks } = refusal;
    const advice = racks.length > 0 && { nextStep: RACK_IS_FULL, command: RACKS };
    return lacksChannel && { reason: 'NoFreeChannel', message, details: describeChannels(refusal, state), ...advice };
  }),
};

const RACK_IS_FULL =
  'The pods must share a rack, and the one that the first picked has no room for the rest. Wait for other jobs to leave it, or create the job again: smaller, or with a node selector for a rack that has room.';

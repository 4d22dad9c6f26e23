import { RACK_GATE, SIZE_ANNOTATION } from '@compute-domains/api/names';
import {
  asksForRack,
  describeIgnoredWish,
  type Obstacle,
  otherPlacerOf,
  partOf,
  rackChoicesOf,
} from '@compute-domains/api/rack-choice';
import { isLive } from '../state/pod.ts';
import { type Analyzer, eachPod, RACKS } from './analyzer.ts';

/** The controller stores why a gang waits on its domain, so this needs no right to list nodes. */
export const rackChoice: Analyzer<Obstacle['reason']> = {
  order: 115,
  reasons: {
    WaitingForRack: [
      'wait',
      'No rack has room for the whole gang, or the scheduler refuses it in those that have. It holds no node meanwhile.',
      'It starts when a rack has room. To start sooner, return a node that is named as out of service, run fewer pods, or let them span racks.',
    ],
    CannotBePlaced: [
      'fault',
      'The gang is larger than every rack, or cannot be split into its segments.',
      `Correct what the message names, such as the number of pods, compute-domains/segment or ${SIZE_ANNOTATION}, and create the job again.`,
    ],
    RackTooFull: [
      'wait',
      "Some of the gang's pods are held to a rack that has no node for the rest.",
      'Free or return a node in that rack, or create the job again, so that a rack is chosen anew. A rolling update in a full rack needs a maxUnavailable of 1 or more.',
    ],
  },
  run: eachPod(['gated', 'unplaced'], ({ domain, labels, annotations, gates }) => {
    if (!domain || !asksForRack(annotations) || gates.some((gate) => gate !== RACK_GATE)) return undefined;
    const obstacle = rackChoicesOf(domain.domain.metadata).get(partOf(labels))?.obstacle;
    return obstacle && { reason: obstacle.reason, message: `its gang waits: ${obstacle.message}`, command: RACKS };
  }),
};

export const otherPlacer: Analyzer<'PlacedByOther'> = {
  order: 915,
  reasons: {
    PlacedByOther: [
      'note',
      'The pod asks for a rack, but Kueue, exclusive placement, KAI or Volcano places it.',
      "Ask for the rack in that scheduler's own terms, and drop the annotation.",
    ],
  },
  run: ({ pods }) =>
    pods.flatMap((pod) => {
      const placer = isLive(pod) && asksForRack(pod.annotations) && otherPlacerOf(pod);
      return placer
        ? { reason: 'PlacedByOther', message: describeIgnoredWish(pod.annotations, `${placer} places the pods`) }
        : [];
    }),
};

import { isLive } from '../state/pod.ts';
import { eventsOf } from '../state/state.ts';
import type { Analyzer } from './analyzer.ts';

export const gangSplit: Analyzer<'GangSplit'> = {
  order: 190,
  reasons: {
    GangSplit: [
      'fault',
      'Pods of one gang are in two domains, as after their workload has adopted some of them.',
      'Delete the older pods. Their replacements join the newer domain.',
    ],
  },
  run(state) {
    // The controller's Warning outlasts the restart that ends the split.
    const pods = state.pods.filter(isLive);
    if (new Set(pods.flatMap(({ domain }) => domain ?? [])).size < 2) return [];
    const warning = pods.flatMap((pod) => eventsOf(state, pod)).find(({ reason }) => reason === 'GangSplit');
    return warning ? [{ reason: 'GangSplit', message: warning.message }] : [];
  },
};

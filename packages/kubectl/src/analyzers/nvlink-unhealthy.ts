import { isQuarantined, isUnhealthy } from '@compute-domains/api/node-health';
import { oneLine } from '@compute-domains/api/text';
import { nodeNamesOf } from '../state/state.ts';
import type { Analyzer } from './analyzer.ts';

export const nvlinkUnhealthy: Analyzer<'NVLinkUnhealthy'> = {
  order: 805,
  reasons: {
    NVLinkUnhealthy: [
      'fatal',
      "The node's condition NVLinkHealthy is False, so a job there is likely to hang or crash.",
      'Repair the node as the message says, then test its rack. Until then, run the job elsewhere.',
    ],
  },
  needs: (state) => nodeNamesOf(state).length > 0 && 'unhealthyNodes',
  run: (state) =>
    nodeNamesOf(state).flatMap((name) => {
      const node = state.extras.nodes?.get(name) ?? state.extras.unhealthyNodes?.get(name);
      if (!node?.health || !isUnhealthy(node.health)) return [];
      const aside = isQuarantined(node) ? ' (in quarantine)' : '';
      const message = oneLine(`${node.health.reason}${aside}: ${node.health.message}`, 600);
      return { reason: 'NVLinkUnhealthy', message, nodes: [name], command: ['computedomain', 'check', name] };
    }),
};

import { firstFew } from '@compute-domains/api/text';
import type { DomainState } from '../state/domain.ts';
import { holdersOf } from '../state/holders.ts';
import { hasEnded } from '../state/pod.ts';
import type { State } from '../state/state.ts';
import type { Analyzer } from './analyzer.ts';

const RELEASE = ['--subresource=status', '--type=merge', '--patch={"status":{"allocation":null,"reservedFor":null}}'];

/** A node has one daemon device, and kube-controller-manager gives a claim back only once it has seen its pod end. */
export const claimLeftOver: Analyzer<'ClaimLeftOver'> = {
  order: 690,
  reasons: {
    ClaimLeftOver: [
      'fault',
      "A claim whose pod has ended or gone still holds the node's daemon device.",
      'kube-controller-manager should release it within seconds: check that it runs. If it stays, release the claim by hand.',
    ],
  },
  needs: (state) => blockedNodes(state).length > 0 && 'holders',
  run: (state) =>
    blockedNodes(state).flatMap(({ name: node, domain }) =>
      holdersOf('daemon', node, state).flatMap(({ metadata: { namespace = '', name }, pods }) => {
        const users = pods.map(({ uid }) => state.podsByUID.get(uid));
        if (!state.extras.pods || users.some((pod) => pod && !hasEnded(pod))) return [];
        const whose =
          pods.length > 0 ? `whose pod ${firstFew(pods.map((pod) => pod.name))} is dead` : 'which no pod uses';
        const message = `the daemon device is held by claim ${namespace}/${name}, ${whose}`;
        const command = ['patch', '-n', namespace, `resourceclaim/${name}`, ...RELEASE];
        return { reason: 'ClaimLeftOver', message, nodes: [node], domain, command };
      }),
    ),
};

function blockedNodes({ subject, domains }: State): { name: string; domain?: DomainState }[] {
  if (subject.kind === 'node') return [{ name: subject.name }];
  return domains.flatMap((domain) =>
    domain.nodes.flatMap(({ name, reason }) => (reason === 'DaemonPodUnschedulable' ? { name, domain } : [])),
  );
}

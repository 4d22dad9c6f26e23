import type { ChannelClaim } from '@compute-domains/api/claim';
import { DOMAIN_UID } from '../../api/test/fixtures.ts';

/** A claim that one pod uses. */
export function claimOn(nodeName: string | undefined, podName = 'job-0'): ChannelClaim {
  const metadata = { name: `${podName}-channel`, namespace: 'team', uid: `claim-of-${podName}`, resourceVersion: '1' };
  return { metadata, domainUID: DOMAIN_UID, nodeName, pods: [{ name: podName, uid: `uid-of-${podName}` }] };
}

/** Who holds a node's devices. Every name comes from an object that the user has read, so none can leak. */
import { DOMAIN_LABEL } from '@compute-domains/api/names';
import { firstFew } from '@compute-domains/api/text';
import { groupBy } from '../group.ts';
import type { Detail } from './findings.ts';
import type { Scene } from './scene.ts';
import type { Claim, DeviceType } from './surroundings.ts';

export const PUBLISHES_NOTHING = "NVIDIA's kubelet plugin publishes no devices there";

export function describeDomain(uid: string, { domains, cluster }: Scene): string {
  const metadata = domains.get(uid)?.metadata;
  if (metadata) return `domain ${metadata.namespace}/${metadata.name}`;
  return cluster.domains ? `a deleted domain (${uid})` : 'a domain that you cannot see';
}

/** The pods that use the claims, or the claims themselves where no pod does. */
export function describeUsers(claims: readonly Claim[], { family }: Scene): string {
  const users = claims.flatMap(({ metadata: { namespace, name }, pods }) =>
    pods.length === 0
      ? [`claim ${namespace}/${name}`]
      : pods.map((pod) => `pod ${namespace}/${pod.name}${family.pod(pod.uid)?.terminating ? ' (terminating)' : ''}`),
  );
  return firstFew([...new Set(users)]);
}

export function holdersOf(type: DeviceType, nodeName: string, { claimsByNode }: Scene): Claim[] {
  return claimsByNode.get(nodeName)?.filter(({ devices }) => devices.includes(type)) ?? [];
}

/** One detail for each domain that holds some of these channels. */
export function describeChannelHolders(claims: readonly Claim[], ownUID: string | undefined, scene: Scene): Detail[] {
  return [...groupBy(claims, ({ domainUID }) => domainUID)].map(([uid, alike]) => {
    let holder = '';
    if (uid !== undefined) holder = uid === ownUID ? 'this domain: ' : `${describeDomain(uid, scene)}: `;
    return {
      message: `the channel is held by ${holder}${describeUsers(alike, scene)}`,
      nodes: alike.flatMap(({ nodeName }) => nodeName ?? []),
    };
  });
}

export interface NodeLabel {
  readonly domainUID: string;
  /** Undefined when the user cannot tell. */
  readonly isLeftOver: boolean | undefined;
  readonly message: string;
}

/** The domain that a node is labelled for, and whether that domain still uses the node. */
export function labelOn(nodeName: string, scene: Scene): NodeLabel | undefined {
  const { cluster, local, domains, claimsByNode } = scene;
  const domainUID = cluster.nodes?.get(nodeName)?.labels[DOMAIN_LABEL];
  if (domainUID === undefined) return undefined;
  const claims = claimsByNode.get(nodeName)?.filter((claim) => claim.domainUID === domainUID) ?? [];
  const seesItsClaims =
    cluster.claims ?? (domains.get(domainUID)?.metadata.namespace === local.namespace && local.claims);
  const isLeftOver = seesItsClaims ? claims.length === 0 : undefined;
  let use = isLeftOver ? ', which has no claim there' : '';
  if (claims.length > 0) use = `, which uses it for ${describeUsers(claims, scene)}`;
  return { domainUID, isLeftOver, message: `the node has the label of ${describeDomain(domainUID, scene)}${use}` };
}

/** Removing a label that is in use would stop IMEX under a job, so that is suggested only for one known to be unused. */
export function labelCommand(nodeName: string, { isLeftOver }: NodeLabel): string[] {
  return isLeftOver ? ['label', `node/${nodeName}`, `${DOMAIN_LABEL}-`] : ['describe', `node/${nodeName}`];
}

/** Who holds a node's devices. Every name comes from an object that the user has read, so none can leak. */

import { isDevice } from '@compute-domains/api/devices';
import { countGpus } from '@compute-domains/api/gpus';
import { DOMAIN_LABEL, RACK_LABEL } from '@compute-domains/api/names';
import { type Node, type NodeRoom, nodeRoom } from '@compute-domains/api/room';
import { firstFew } from '@compute-domains/api/text';
import { groupBy } from '../group.ts';
import type { Claim } from './claim.ts';
import { hasEnded } from './pod.ts';
import type { Extras, State } from './state.ts';

/** A fact about some nodes, or about the cluster. */
export interface Detail {
  readonly message: string;
  readonly nodes: readonly string[];
}

export const PUBLISHES_NOTHING = "NVIDIA's kubelet plugin publishes no devices there";

/** Undefined when the user cannot tell. */
export function publishes(type: 'channel' | 'daemon', nodeName: string, { extras }: State): boolean | undefined {
  return extras.devices && (extras.devices.get(nodeName) ?? []).some((device) => isDevice(type, device));
}

/** Other nodes, such as those without GPUs, are not expected to run the kubelet plugin. */
export function isGpuNode({ labels }: Node): boolean {
  return RACK_LABEL in labels || DOMAIN_LABEL in labels || labels['nvidia.com/gpu.present'] === 'true';
}

function describeDomain(uid: string, { knownDomains, extras }: State): string {
  const metadata = knownDomains.get(uid)?.metadata;
  if (metadata) return `domain ${metadata.namespace}/${metadata.name}`;
  return extras.domains ? `a deleted domain (${uid})` : 'a domain that you cannot see';
}

/** The pods that use the claims, or the claims themselves where no pod does. */
export function describeUsers(claims: readonly Claim[], { podsByUID }: State): string {
  const users = claims.flatMap(({ metadata: { namespace, name }, pods }) =>
    pods.length === 0
      ? [`claim ${namespace}/${name}`]
      : pods.map((pod) => `pod ${namespace}/${pod.name}${podsByUID.get(pod.uid)?.terminating ? ' (terminating)' : ''}`),
  );
  return firstFew([...new Set(users)]);
}

export function holdersOf(type: 'channel' | 'daemon', nodeName: string | undefined, { claimsByNode }: State): Claim[] {
  return claimsByNode.get(nodeName)?.filter(({ devices }) => devices.some((device) => isDevice(type, device))) ?? [];
}

/** One detail for each domain that holds some of these channels. */
export function describeChannelHolders(claims: readonly Claim[], ownUID: string | undefined, state: State): Detail[] {
  return [...groupBy(claims, ({ domainUID }) => domainUID)].map(([uid, alike]) => {
    const holder = uid === undefined ? '' : `${uid === ownUID ? 'this domain' : describeDomain(uid, state)}: `;
    const nodes = alike.flatMap(({ nodeName }) => nodeName ?? []);
    return { message: `the channel is held by ${holder}${describeUsers(alike, state)}`, nodes };
  });
}

export interface NodeLabel {
  readonly domainUID: string;
  /** False also when the user cannot tell. */
  readonly isLeftOver: boolean;
  readonly message: string;
}

/** The domain that a node is labelled for, and whether that domain still uses the node. */
export function labelOn(nodeName: string, state: State): NodeLabel | undefined {
  const { extras, claimsByNode } = state;
  const domainUID = extras.nodes?.get(nodeName)?.labels[DOMAIN_LABEL];
  if (domainUID === undefined) return undefined;
  const claims = claimsByNode.get(nodeName)?.filter((claim) => claim.domainUID === domainUID) ?? [];
  // Only these claims were read after the node. With older ones, a node that has just been claimed would look unused.
  const isLeftOver = extras.claims !== undefined && claims.length === 0;
  let use = isLeftOver ? ', which has no claim there' : '';
  if (claims.length > 0) use = `, which uses it for ${describeUsers(claims, state)}`;
  return { domainUID, isLeftOver, message: `the node has the label of ${describeDomain(domainUID, state)}${use}` };
}

/** What could not be read counts as absent here, so the caller must say that it was not seen. */
export function roomsOf({ nodes, devices, claims, pods, deviceClasses }: Extras): NodeRoom[] {
  const claimsOn = groupBy(claims ?? [], ({ nodeName }) => nodeName);
  const podsOn = groupBy(pods?.filter((pod) => !hasEnded(pod)) ?? [], ({ nodeName }) => nodeName);
  return [...(nodes?.values() ?? [])].map((node) =>
    nodeRoom({
      node,
      devices: devices && (devices.get(node.name) ?? []),
      held: claimsOn.get(node.name)?.flatMap((claim) => claim.devices) ?? [],
      requestedGpus: podsOn.get(node.name)?.reduce((sum, pod) => sum + countGpus(pod.requests, deviceClasses), 0) ?? 0,
    }),
  );
}

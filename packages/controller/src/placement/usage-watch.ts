import { type ChannelClaim, parseChannelClaim } from '@compute-domains/api/claim';
import {
  type DeviceID,
  devicesByNode,
  devicesHeldBy,
  isDevice,
  parseSlice,
  type Slice,
} from '@compute-domains/api/devices';
import { countGpus, GPU_DRIVER } from '@compute-domains/api/gpus';
import { DOMAIN_LABEL, DRIVER_NAME } from '@compute-domains/api/names';
import { sumOf } from '@compute-domains/api/requests';
import { nodeRoom } from '@compute-domains/api/room';
import type { Selection } from '@compute-domains/kube/client/client';
import { type KubeObject, PODS } from '@compute-domains/kube/client/resource';
import { Informer } from '@compute-domains/kube/informer/informer';
import type { CachedNode } from '../cache/all-nodes.ts';
import { parseMetadata } from '../cache/projections.ts';
import { resourceClaims } from '../cache/resources.ts';
import type { Context } from '../context.ts';
import { Fleet, type Host } from './fleet.ts';
import { type ClusterPod, heldRackOf, podProjection } from './pod.ts';

interface HeldClaim extends ChannelClaim {
  readonly held: readonly DeviceID[];
}

interface CachedSlice extends KubeObject {
  readonly slice: Slice;
}

export const NOT_ENDED = 'status.phase!=Succeeded,status.phase!=Failed';
const UNBOUND = '';

function projectClaim(raw: unknown): HeldClaim {
  const held = devicesHeldBy(raw).filter((device) => device.driver === GPU_DRIVER || isDevice('channel', device));
  return { ...parseChannelClaim(raw), held };
}

function projectSlice(raw: unknown): CachedSlice {
  const { name, uid, resourceVersion } = parseMetadata(raw).metadata;
  return { metadata: { name, uid, resourceVersion }, slice: parseSlice(raw) };
}

/**
 * What takes up each node: all pods, claims and published devices. That is much to keep, so a leader runs this only while gangs
 * ask for racks. Its lists are newer than the leader's term, so they show every pod that an earlier leader has released.
 */
export class UsageWatch {
  readonly pods: Informer<ClusterPod>;
  /** The pods that ask for a rack, by UID. */
  readonly members = new Map<string, ClusterPod>();
  readonly #context: Context;
  readonly #claims: Informer<HeldClaim>;
  readonly #slices: Informer<CachedSlice>;
  readonly #claimedNodes = new Map<string, string>();
  /** An entry is dropped when anything on its node changes. */
  readonly #hosts = new Map<string, Host>();
  readonly #stopped = new AbortController();

  constructor(context: Context, claimApiVersion: string, onChange: () => void) {
    this.#context = context;
    const watch = <T extends KubeObject>(
      selection: Selection,
      parse: (raw: unknown) => T,
      nodeOf: (item: T) => string | undefined,
      note?: (before: T | undefined, after: T | undefined) => void,
    ): Informer<T> =>
      new Informer({
        ...context,
        selection,
        parse,
        indexBy: nodeOf,
        onChange: (nodeName, before, after) => {
          this.#hosts.delete(nodeName);
          note?.(before, after);
          onChange();
        },
        onSync: onChange,
      });
    this.pods = watch(
      { resource: PODS, fieldSelector: NOT_ENDED },
      podProjection(),
      ({ nodeName, shape }) => nodeName ?? (shape && UNBOUND),
      (before, after) => {
        if (before) this.members.delete(before.metadata.uid);
        if (after?.member) this.members.set(after.metadata.uid, after);
      },
    );
    this.#claims = watch(
      { resource: resourceClaims(claimApiVersion) },
      projectClaim,
      ({ nodeName, held }) => (held.length > 0 ? nodeName : undefined),
      (before, after) => {
        for (const { uid } of before?.pods ?? []) this.#claimedNodes.delete(uid);
        for (const { uid } of after?.pods ?? []) this.#claimedNodes.set(uid, after?.nodeName ?? '');
      },
    );
    this.#slices = watch(
      { resource: { apiVersion: claimApiVersion, kind: 'ResourceSlice', plural: 'resourceslices' } },
      projectSlice,
      ({ slice }) => ([GPU_DRIVER, DRIVER_NAME].includes(slice.driver) ? slice.nodeName : undefined),
    );
  }

  /** While a watch is broken, a node that looks free may be taken. */
  get isCurrent(): boolean {
    return [this.pods, this.#claims, this.#slices, this.#context.cache.allNodes.informer].every(
      (each) => each.isWatching,
    );
  }

  start(term: AbortSignal | undefined): void {
    const signal = AbortSignal.any([this.#stopped.signal, ...(term ? [term] : [])]);
    for (const informer of [this.pods, this.#claims, this.#slices]) void informer.run(signal);
  }

  stop(): void {
    this.#stopped.abort(new Error('no gang waits for a rack'));
  }

  /** The scheduler allocates a pod's claims before it binds the pod. In between, the pod must not be counted twice. */
  nodeOf({ nodeName, metadata }: ClusterPod): string | undefined {
    return nodeName ?? this.#claimedNodes.get(metadata.uid);
  }

  /** The pods that the scheduler may put into any rack. */
  get unheld(): ClusterPod[] {
    const isUnheld = ({ member }: ClusterPod): boolean => !member || (member.gates === 'none' && !heldRackOf(member));
    return this.pods.byIndex(UNBOUND).filter((pod) => isUnheld(pod) && !this.nodeOf(pod));
  }

  fleet(): Fleet {
    return new Fleet(
      this.#context.cache.allNodes.all.map((node) => {
        const known = this.#hosts.get(node.name);
        const host = known?.room.node === node ? known : this.#hostOf(node);
        this.#hosts.set(node.name, host);
        return host;
      }),
    );
  }

  #hostOf(node: CachedNode): Host {
    const pods = this.pods.byIndex(node.name);
    const claims = this.#claims.byIndex(node.name);
    const requested = sumOf(pods.map(({ requests }) => requests));
    const room = nodeRoom({
      node,
      devices: devicesByNode(this.#slices.byIndex(node.name).map(({ slice }) => slice)).get(node.name) ?? [],
      held: claims.flatMap(({ held }) => held),
      requestedGpus: countGpus(requested) / 1000,
    });
    const channel = claims.find(({ domainUID }) => domainUID);
    const users = [
      ...pods.filter(({ hasChannel }) => hasChannel),
      ...(channel?.pods.flatMap(({ name, uid }) => {
        const pod = this.pods.get({ namespace: channel.metadata.namespace, name });
        return pod?.metadata.uid === uid ? pod : [];
      }) ?? []),
    ];
    const isLeft = users.every(({ isTerminating }) => isTerminating);
    return {
      // The watch of the claims may be behind that of the pods.
      room: { ...room, isHeld: room.isHeld || users.length > 0 },
      requested,
      pods,
      leftBy: isLeft ? (channel?.domainUID ?? node.labels[DOMAIN_LABEL]) : undefined,
    };
  }
}

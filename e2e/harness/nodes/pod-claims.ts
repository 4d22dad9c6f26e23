import { randomUUID } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import { DRIVER_NAME } from '@compute-domains/api/names';
import { EVENTS, type KubeObject } from '@compute-domains/kube/client/resource';
import { systemClock, timestamp } from '@compute-domains/service/clock';
import { Wakeup } from '@compute-domains/service/wakeup';
import type { V1Pod } from '@kubernetes/client-node';
import * as v from 'valibot';
import { keepTrying } from './keep-trying.ts';
import type { SimNode } from './sim-node.ts';
import type { DeviceClaim, NodeSurroundings } from './sim-plugin.ts';

export type Pod = V1Pod & KubeObject;

export const PREPARE_FAILED = 'FailedPrepareDynamicResources';

const configSchema = v.object({
  opaque: v.object({ driver: v.literal(DRIVER_NAME), parameters: v.object({ domainID: v.string() }) }),
});
const devicesSchema = v.object({
  results: v.optional(v.array(v.object({ driver: v.string(), device: v.string() })), []),
  config: v.optional(v.array(v.unknown()), []),
});
const claimSchema = v.object({
  metadata: v.object({ name: v.string(), namespace: v.string(), uid: v.string() }),
  status: v.optional(
    v.object({
      allocation: v.optional(v.object({ devices: devicesSchema })),
      reservedFor: v.optional(v.array(v.object({ uid: v.string() })), []),
    }),
    {},
  ),
});

/** What a kubelet does about one pod's ResourceClaims. Devices of other drivers count as prepared. */
export class PodClaims {
  /** The calls that have failed, each with its event. */
  failures = 0;
  readonly #node: SimNode;
  readonly #cluster: NodeSurroundings;
  readonly #podChanged = new Wakeup(systemClock);
  readonly #asked = new Map<string, DeviceClaim>();
  readonly #events = new Map<string, { name: string; count: number }>();
  #pod: Pod;

  constructor(pod: Pod, node: SimNode, cluster: NodeSurroundings) {
    this.#pod = pod;
    this.#node = node;
    this.#cluster = cluster;
  }

  /** The domain whose channel the pod has asked the plugin for. */
  get domainUID(): string | undefined {
    return [...this.#asked.values()].find(({ type }) => type === 'channel')?.domainUID;
  }

  /** The domain that the pod's claim for the daemon device names. For a resident daemon that is the holder. */
  get daemonDomainUID(): string | undefined {
    return [...this.#asked.values()].find(({ type }) => type === 'daemon')?.domainUID;
  }

  /** A kubelet syncs a pod again when its spec, labels or annotations change, but not for its status. */
  update(pod: Pod): void {
    const wanted = ({ spec, metadata }: Pod): unknown => [spec, metadata.labels, metadata.annotations];
    if (!isDeepStrictEqual(wanted(pod), wanted(this.#pod))) this.#podChanged.ring();
    this.#pod = pod;
  }

  /** Resolves once all claims are prepared, or when the signal is aborted. */
  async prepare(signal: AbortSignal, onFailure?: () => void): Promise<void> {
    while (await this.#node.untilKubeletIsUp(signal)) {
      this.#podChanged.clear();
      const error = await keepTrying(signal, () => this.#prepareAll(signal));
      if (error === undefined || signal.aborted) return;
      onFailure?.();
      await keepTrying(signal, () =>
        this.#warn(`Failed to prepare dynamic resources: prepare dynamic resources: ${error}`),
      );
      this.failures++;
      await this.#podChanged.wait(this.#cluster.timing.kubeletRetryMs, signal);
    }
  }

  async unprepare(signal: AbortSignal): Promise<void> {
    for (const claim of this.#asked.values())
      await keepTrying(signal, () => this.#node.plugin.unprepare(claim, this.#pod.metadata.uid, signal));
  }

  async #prepareAll(signal: AbortSignal): Promise<string | undefined> {
    const { metadata, spec, status } = this.#pod;
    const { api, dra } = this.#cluster;
    for (const wanted of spec?.resourceClaims ?? []) {
      const generated = status?.resourceClaimStatuses?.find(({ name }) => name === wanted.name);
      const name = wanted.resourceClaimName ?? generated?.resourceClaimName;
      if (!name) return `pod "${metadata.namespace}/${metadata.name}": ResourceClaim not created yet`;
      const raw = await api.get({ resource: dra.claims, namespace: metadata.namespace, name });
      if (!raw) return `fetch ResourceClaim ${name}: not found`;
      const { metadata: identity, status: state } = v.parse(claimSchema, raw);
      if (!state.reservedFor.some(({ uid }) => uid === metadata.uid))
        return `pod ${metadata.name} (${metadata.uid}) is not allowed to use ResourceClaim ${name} (${identity.uid})`;
      const { results = [], config = [] } = state.allocation?.devices ?? {};
      const device = results.find(({ driver }) => driver === DRIVER_NAME)?.device;
      if (device === undefined) continue;
      const domainUID = config.find((each) => v.is(configSchema, each))?.opaque.parameters.domainID ?? '';
      const claim: DeviceClaim = { ...identity, domainUID, type: device.startsWith('daemon') ? 'daemon' : 'channel' };
      this.#asked.set(claim.uid, claim);
      const error = await this.#node.plugin.prepare(claim, metadata.uid, signal);
      if (error !== undefined) return error;
    }
    return undefined;
  }

  /** A repeat of a message counts its event up. */
  async #warn(message: string): Promise<void> {
    const { api } = this.#cluster;
    const { name, namespace, uid } = this.#pod.metadata;
    const now = timestamp(new Date());
    const earlier = this.#events.get(message);
    if (earlier) {
      await api.merge(
        { resource: EVENTS, namespace, name: earlier.name },
        { count: ++earlier.count, lastTimestamp: now },
      );
      return;
    }
    const event = {
      metadata: { name: `${name}.${randomUUID().slice(0, 8)}` },
      involvedObject: { apiVersion: 'v1', kind: 'Pod', name, namespace, uid },
      type: 'Warning',
      reason: PREPARE_FAILED,
      message,
      count: 1,
      firstTimestamp: now,
      lastTimestamp: now,
      source: { component: 'kubelet', host: this.#node.name },
      reportingComponent: 'kubelet',
      reportingInstance: this.#node.name,
    };
    await api.create({ resource: EVENTS, namespace }, event);
    this.#events.set(message, { name: event.metadata.name, count: 1 });
  }
}

import { randomUUID } from 'node:crypto';
import { parseClique } from '@compute-domains/api/clique';
import type { ComputeDomain } from '@compute-domains/api/domain';
import { CLIQUES, cliqueName, DOMAIN_LABEL, DRIVER_NAME } from '@compute-domains/api/names';
import { NODES, type ObjectRef } from '@compute-domains/kube/client/resource';
import { sleep, systemClock } from '@compute-domains/service/clock';
import {
  CALL_LIMIT_MS,
  type Decision,
  decideChannel,
  decideDaemon,
  isNodeReady,
  pauseBeforeAttemptMs,
  removesLabel,
} from '../../real-nodes/plugin/rules.ts';
import type { Api } from '../control-plane/api.ts';
import { DRIVER_NAMESPACE } from '../control-plane/cluster.ts';
import { DEVICE_TYPES, type DeviceType, type Dra } from '../control-plane/dra.ts';
import { parseMeta } from '../history/recorder.ts';
import { sinceBoot } from '../processes/proc.ts';
import { ignoreAbsent } from './keep-trying.ts';

export interface Timing {
  /** The plugin's pause before its first attempt. It doubles from there. */
  firstPauseMs: number;
  longestPauseMs: number;
  /** How long one call of the plugin lasts at most. */
  limitMs: number;
  /** How long the kubelet waits after a failed call, unless the pod changes. */
  kubeletRetryMs: number;
}

/** As seen with NVIDIA's plugin on a real kubelet. */
export const REAL_TIMING: Readonly<Timing> = {
  firstPauseMs: pauseBeforeAttemptMs(0),
  longestPauseMs: pauseBeforeAttemptMs(Infinity),
  limitMs: CALL_LIMIT_MS,
  kubeletRetryMs: 70_000,
};

/** What the kubelets and plugins of all simulated nodes share. */
export interface NodeSurroundings {
  readonly api: Api;
  readonly dra: Dra;
  readonly timing: Readonly<Timing>;
  readonly hostManaged: boolean;
  /** From a watch, as the real plugin has it. */
  domain(uid: string): ComputeDomain | undefined;
}

/** An allocated claim for a device of the plugin. */
export interface DeviceClaim {
  readonly name: string;
  readonly namespace: string;
  readonly uid: string;
  readonly type: DeviceType;
  readonly domainUID: string;
}

/** The part of NVIDIA's kubelet plugin that decides when a pod may start. */
export class SimPlugin {
  /** A pod that is held already meets a change at the kubelet's next try. */
  fault: 'not-registered' | 'channel-allocated' | undefined;
  /** When it last put a domain's label on its node. */
  labelledAt: number | undefined;
  readonly #node: { readonly name: string; readonly cliqueID: string };
  readonly #cluster: NodeSurroundings;
  /** The claims that it has been asked for, by UID, with the pods that asked. */
  readonly #checkpoint = new Map<string, { type: DeviceType; pods: Set<string>; isPrepared: boolean }>();
  #lock: Promise<unknown> = Promise.resolve();

  constructor(node: { readonly name: string; readonly cliqueID: string }, cluster: NodeSurroundings) {
    this.#node = node;
    this.#cluster = cluster;
  }

  async publish(): Promise<void> {
    const { api, dra, hostManaged } = this.#cluster;
    const slice = dra.slice(this.#sliceRef.name, this.#node.name, hostManaged ? ['channel'] : DEVICE_TYPES);
    await api.create({ resource: dra.slices }, slice);
  }

  unpublish(): Promise<void> {
    return this.#cluster.api.delete(this.#sliceRef);
  }

  /** One call from the kubelet. It resolves with the error that the kubelet gets, or with nothing on success. */
  async prepare(claim: DeviceClaim, podUID: string, signal: AbortSignal): Promise<string | undefined> {
    const { timing } = this.#cluster;
    if (this.fault === 'not-registered') return `DRA driver ${DRIVER_NAME} is not registered`;
    const deadline = sinceBoot() + timing.limitMs;
    let pauseMs = timing.firstPauseMs;
    await sleep(systemClock, pauseMs, signal);
    while (!signal.aborted) {
      const decision = await this.#locked(() => this.#attempt(claim, podUID)).catch(() => undefined);
      if (decision?.action === 'release') return undefined;
      if (decision?.action === 'refuse')
        return `NodePrepareResources failed for ResourceClaim ${claim.name}: error preparing devices for claim '${claim.namespace}/${claim.name}:${claim.uid}': ${decision.reason}`;
      pauseMs = Math.min(2 * pauseMs, timing.longestPauseMs);
      const leftMs = Math.max(0, deadline - sinceBoot());
      await sleep(systemClock, Math.min(pauseMs, leftMs), signal);
      if (leftMs <= pauseMs) break;
    }
    return 'NodePrepareResources: rpc error: code = DeadlineExceeded desc = context deadline exceeded';
  }

  /** The label goes with the last pod of a channel's claim, whether or not that pod was ever released. */
  async unprepare({ uid, type, domainUID }: DeviceClaim, podUID: string, signal: AbortSignal): Promise<void> {
    await sleep(systemClock, this.#cluster.timing.firstPauseMs, signal);
    await this.#locked(async () => {
      const pods = this.#checkpoint.get(uid)?.pods;
      pods?.delete(podUID);
      if (pods?.size !== 0) return;
      if (type === 'channel' && !this.#cluster.hostManaged) await this.#unlabel(domainUID).catch(ignoreAbsent);
      this.#checkpoint.delete(uid);
    });
  }

  get #sliceRef(): ObjectRef {
    return { resource: this.#cluster.dra.slices, name: `${this.#node.name}-${DRIVER_NAME}` };
  }

  #locked<T>(work: () => Promise<T>): Promise<T> {
    const result = this.#lock.then(work);
    this.#lock = result.catch(() => undefined);
    return result;
  }

  async #attempt(claim: DeviceClaim, podUID: string): Promise<Decision> {
    const { uid, type } = claim;
    const record = this.#checkpoint.get(uid) ?? { type, pods: new Set(), isPrepared: false };
    const [deviceHolder] = [...this.#checkpoint].find(([, other]) => other.type === type && other.isPrepared) ?? [];
    record.pods.add(podUID);
    this.#checkpoint.set(uid, record);
    const decision: Decision = record.isPrepared ? { action: 'release' } : await this.#decide(claim, deviceHolder);
    record.isPrepared = decision.action === 'release';
    return decision;
  }

  async #decide({ type, namespace, domainUID }: DeviceClaim, deviceHolder: string | undefined): Promise<Decision> {
    const domainNamespace = this.#cluster.domain(domainUID)?.metadata.namespace;
    const facts = { claimNamespace: namespace, domainUID, domainNamespace, deviceHolder };
    if (type === 'daemon') return decideDaemon(facts);
    if (this.fault === 'channel-allocated')
      return { action: 'refuse', reason: `allocation failed: channel 0 already allocated by claim ${randomUUID()}` };
    if (this.#cluster.hostManaged) return decideChannel({ ...facts, nodeLabel: domainUID, nodeReady: true });
    const [{ current, set }, nodeReady] = await Promise.all([this.#readLabel(), this.#isReady(domainUID)]);
    const decision = decideChannel({ ...facts, nodeLabel: current, nodeReady });
    if (decision.action !== 'label') return decision;
    await set(domainUID);
    this.labelledAt = sinceBoot();
    return decideChannel({ ...facts, nodeLabel: domainUID, nodeReady: await this.#isReady(domainUID) });
  }

  async #unlabel(domainUID: string): Promise<void> {
    const { current, set } = await this.#readLabel();
    if (removesLabel(current, domainUID)) await set(null);
  }

  /** The real plugin updates the whole Node, so its write too conflicts with any other since its read. */
  async #readLabel(): Promise<{ current: string | undefined; set: (value: string | null) => Promise<unknown> }> {
    const { api } = this.#cluster;
    const ref = { resource: NODES, name: this.#node.name };
    const { labels, resourceVersion } = parseMeta(await api.client.getOrThrow(ref)).metadata;
    return {
      current: labels?.[DOMAIN_LABEL],
      set: (value) => api.merge(ref, { metadata: { resourceVersion, labels: { [DOMAIN_LABEL]: value } } }),
    };
  }

  async #isReady(domainUID: string): Promise<boolean> {
    const { name, cliqueID } = this.#node;
    const ref = { resource: CLIQUES, namespace: DRIVER_NAMESPACE, name: cliqueName(domainUID, cliqueID) };
    const clique = await this.#cluster.api.get(ref);
    const daemons = clique ? parseClique(clique).daemons : [];
    return isNodeReady(name, daemons, this.#cluster.domain(domainUID)?.status?.nodes);
  }
}

import { isDeepStrictEqual } from 'node:util';
import type { Annotations } from '@compute-domains/api/annotations';
import { RACK_LABEL } from '@compute-domains/api/names';
import { HEALTH_CONDITION } from '@compute-domains/api/node-health';
import { type Node, parseNode } from '@compute-domains/api/room';
import type { Client } from '@compute-domains/kube/client/client';
import { type KubeObject, NODES } from '@compute-domains/kube/client/resource';
import { Informer } from '@compute-domains/kube/informer/informer';
import type { Dependencies } from '@compute-domains/service/dependencies';
import * as v from 'valibot';
import { onlyOurs, parseMetadata } from './projections.ts';

/** A Node's labels, taints, cordon, extended resources, and its conditions Ready and NVLinkHealthy. */
export interface CachedNode extends Node, KubeObject {
  /** Only ours. */
  readonly annotations: Annotations;
  /** Where NVLinkHealthy is among its conditions. */
  readonly healthIndex: number;
}

const conditionsSchema = v.object({
  status: v.optional(v.object({ conditions: v.optional(v.array(v.object({ type: v.string() })), []) }), {}),
});

export function projectWholeNode(raw: unknown): CachedNode {
  const { name, uid, resourceVersion, annotations } = parseMetadata(raw).metadata;
  const healthIndex = v
    .parse(conditionsSchema, raw)
    .status.conditions.findIndex(({ type }) => type === HEALTH_CONDITION);
  return {
    ...parseNode(raw),
    metadata: { name, uid, resourceVersion },
    annotations: onlyOurs(annotations),
    healthIndex,
  };
}

/** Empty for a node without a rack label. */
export function rackOf({ labels }: Node): string {
  return labels[RACK_LABEL] ?? '';
}

/** A node that moves to another rack is reported as gone, and then as new. Both are undefined when the first list has come. */
export type NodeListener = (before: CachedNode | undefined, after: CachedNode | undefined) => void;

/** Every Node of the cluster, by rack. */
export class AllNodes {
  readonly informer: Informer<CachedNode>;
  readonly #listeners = new Set<NodeListener>();

  constructor(options: Dependencies & { readonly client: Client }) {
    this.informer = new Informer({
      ...options,
      selection: { resource: NODES },
      parse: projectWholeNode,
      indexBy: rackOf,
      onChange: (_, before, after) => {
        if (!isHeartbeat(before, after)) this.#announce(before, after);
      },
      onSync: (fault) => {
        if (!fault && this.informer.lists === 1) this.#announce(undefined, undefined);
      },
    });
  }

  /** Whether the first list has arrived. Until then, an absent node means nothing. */
  get synced(): boolean {
    return this.informer.synced;
  }

  get(name: string): CachedNode | undefined {
    return this.informer.get({ name });
  }

  inRack(rack: string): CachedNode[] {
    return this.informer.byIndex(rack);
  }

  get all(): CachedNode[] {
    return this.informer.indexKeys().flatMap((rack) => this.inRack(rack));
  }

  /** Calls back when anything that is kept of a node changes, until the function that it returns is called. */
  onChange(listener: NodeListener): () => void {
    this.#listeners.add(listener);
    return () => this.#listeners.delete(listener);
  }

  run(signal: AbortSignal): Promise<void> {
    return this.informer.run(signal);
  }

  #announce(before: CachedNode | undefined, after: CachedNode | undefined): void {
    for (const listener of this.#listeners) listener(before, after);
  }
}

/** Kubelets rewrite their Node's status every few minutes, and that is no news to anyone here. */
function isHeartbeat(before: CachedNode | undefined, after: CachedNode | undefined): boolean {
  if (!before || before.metadata.uid !== after?.metadata.uid) return false;
  return isDeepStrictEqual({ ...before, metadata: undefined }, { ...after, metadata: undefined });
}

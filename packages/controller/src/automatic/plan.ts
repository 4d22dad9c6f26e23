/** The lifetime of an automatic domain. */
import { isTerminating } from '@compute-domains/api/meta';
import {
  AUTOMATIC_LABEL,
  DOMAINS,
  GROUP_LABEL,
  KEEP_WARM_ANNOTATION,
  OWNER_ANNOTATION,
  PROTECT_ANNOTATION,
} from '@compute-domains/api/names';
import type { CachedDomain } from '../cache/projections.ts';
import { CLOSING_MS, isClosing } from './closing.ts';
import type { Owner } from './labelled-pod.ts';
import type { MemberPod } from './member-pod.ts';

const WARM = '30s';
const COLD = '0s';
/** A Job keeps its failed pods, and waits up to ten minutes before it replaces them. */
const JOB_BACKOFF_MS = 630_000;

export interface GangView {
  readonly domain: CachedDomain | undefined;
  readonly pods: readonly MemberPod[];
  /** Whether the job itself says so. It is asked only when `isOutcomeInDoubt`. */
  readonly hasJobSucceeded: boolean;
  /** How long no pod has been running or waiting, as far as this leader has seen. */
  readonly idleMs: number;
  readonly lingerMs: number;
  /** How long this leader has seen the domain marked as closing. */
  readonly closingMs: number;
}

export type Plan =
  | { readonly action: 'create'; readonly pods: readonly MemberPod[] }
  | { readonly action: 'warn'; readonly pods: readonly MemberPod[]; readonly message: string }
  | { readonly action: 'setKeepWarm'; readonly domain: CachedDomain; readonly value: string }
  | { readonly action: 'close' | 'reopen' | 'delete'; readonly domain: CachedDomain }
  | { readonly action: 'wait'; readonly ms: number };

const NOTHING: Plan = { action: 'wait', ms: Infinity };

export function isIdle(pods: readonly MemberPod[]): boolean {
  return pods.every(({ state }) => state === 'succeeded' || state === 'failed');
}

/** No pod runs or waits, and those that are left do not show a success. */
export function isOutcomeInDoubt(domain: CachedDomain, pods: readonly MemberPod[]): boolean {
  return domain.isOurs && !isTerminating(domain) && (outcomeOf(pods) ?? 'failed') === 'failed';
}

export function planDomain({ domain, pods, hasJobSucceeded, idleMs, lingerMs, closingMs }: GangView): Plan {
  const active = pods.filter(({ state }) => state === 'active');
  const [pod] = active;
  if (!domain) return pod ? { action: 'create', pods: active } : NOTHING;
  if (!domain.isOurs) {
    const message = `ComputeDomain ${domain.metadata.name} exists and is not an automatic one, so it is left as it is`;
    return pod ? { action: 'warn', pods: active, message } : NOTHING;
  }
  if (isTerminating(domain)) return NOTHING;

  const outcome = hasJobSucceeded ? 'succeeded' : outcomeOf(pods);
  const stayMs = outcome === 'failed' ? Math.max(lingerMs, JOB_BACKOFF_MS) : lingerMs;
  const leftMs = isIdle(pods) ? stayMs - idleMs : Infinity;
  if (leftMs > 0 && isClosing(domain)) return { action: 'reopen', domain };
  // Once the pods are gone, the annotation is all that remembers how they ended.
  const value = outcome && (outcome === 'succeeded' ? COLD : WARM);
  if (value && domain.metadata.annotations?.[KEEP_WARM_ANNOTATION] !== value) {
    return { action: 'setKeepWarm', domain, value };
  }
  if (leftMs > 0) return { action: 'wait', ms: leftMs };
  if (!isClosing(domain)) return { action: 'close', domain };
  return closingMs < CLOSING_MS ? { action: 'wait', ms: CLOSING_MS - closingMs } : { action: 'delete', domain };
}

/** A job has succeeded when each pod that failed was followed by a newer one that did not. */
function outcomeOf(pods: readonly MemberPod[]): 'active' | 'succeeded' | 'failed' | undefined {
  if (pods.some(({ state }) => state === 'active')) return 'active';
  const newest = (state: MemberPod['state']): string | undefined =>
    pods
      .flatMap((pod) => (pod.state === state ? [pod.createdAt] : []))
      .sort()
      .at(-1);
  const [succeeded, failed] = [newest('succeeded'), newest('failed')];
  if (failed !== undefined && failed >= (succeeded ?? '')) return 'failed';
  return succeeded === undefined ? undefined : 'succeeded';
}

export function domainManifest(name: string, group: string, owner: Owner | undefined): object {
  return {
    apiVersion: DOMAINS.apiVersion,
    kind: DOMAINS.kind,
    metadata: {
      name,
      labels: { [AUTOMATIC_LABEL]: name, [GROUP_LABEL]: group },
      annotations: {
        [PROTECT_ANNOTATION]: 'true',
        [KEEP_WARM_ANNOTATION]: WARM,
        ...(owner && { [OWNER_ANNOTATION]: `${owner.kind}/${owner.name}` }),
      },
      // The garbage collector deletes the domain with its job, so the controller need not watch every kind of job.
      ownerReferences: owner && [owner],
    },
    spec: { numNodes: 0, channel: { resourceClaimTemplate: { name } } },
  };
}

/** Tearing a domain down stops IMEX under its pods, so the teardown of a protected domain waits for them. */
import { hasFinalizer } from './children.ts';
import { type ChannelClaim, countPendingPods } from './claim.ts';
import { isAutomatic } from './gangs.ts';
import { parseBoolean } from './gates.ts';
import { isTerminating, type Meta } from './meta.ts';
import { FINALIZER, PROTECT_ANNOTATION } from './names.ts';
import { compareText, countOf, firstFew } from './text.ts';

interface WithMeta {
  readonly metadata: Meta;
}

/** Why a domain is protected. */
export type Protection =
  { readonly by: 'annotation' | 'setting' } | { readonly by: 'finalizer'; readonly finalizers: readonly string[] };

export interface TeardownHold {
  readonly protection: Protection;
  /** The names of the pods that it waits for, sorted. They are in the domain's namespace. */
  readonly pods: readonly string[];
  /** How many pods that are not placed yet it waits for too. */
  readonly pendingPods: number;
}

export interface ClaimInUse extends ChannelClaim {
  readonly nodeName: string;
}

/** The garbage collector's finalizers go by themselves, and do not mean that anyone still wants the domain. */
const NOT_AN_OPERATOR = [FINALIZER, 'foregroundDeletion', 'orphan'];

/** Whether a pod that has been placed, and has not ended, uses a claim. */
export function isInUse(claim: ChannelClaim): claim is ClaimInUse {
  return claim.nodeName !== undefined && claim.pods.length > 0;
}

export function podsUsing(claims: readonly ChannelClaim[]): string[] {
  const names = claims.filter(isInUse).flatMap(({ pods }) => pods.map(({ name }) => name));
  return [...new Set(names)].sort(compareText);
}

/**
 * The annotation decides when it is there, so `"false"` always lets a domain go. A value that is neither true nor false
 * protects, because that mistake can be put right and the other cannot.
 */
export function protectionOf({ metadata }: WithMeta, protectAll: boolean): Protection | undefined {
  const annotation = metadata.annotations?.[PROTECT_ANNOTATION];
  if (annotation !== undefined) return meansFalse(annotation) ? undefined : { by: 'annotation' };
  const finalizers = metadata.finalizers?.filter((finalizer) => !NOT_AN_OPERATOR.includes(finalizer)) ?? [];
  if (finalizers.length > 0) return { by: 'finalizer', finalizers };
  return protectAll ? { by: 'setting' } : undefined;
}

function meansFalse(text: string): boolean {
  try {
    return !parseBoolean(text.trim());
  } catch {
    return false;
  }
}

/**
 * What holds the teardown of a deleted domain, given its own claims and the controller's `--protect-domains`. `unplacedPods` names
 * the pods that have it as their automatic domain and have no node, whether or not they have a claim yet.
 */
export function teardownHold(
  domain: WithMeta,
  claims: readonly ChannelClaim[],
  protectAll: boolean,
  unplacedPods: readonly string[] = [],
): TeardownHold | undefined {
  // Without our finalizer the teardown is over, or nothing was ever set up.
  const protection = isTerminating(domain) && hasFinalizer(domain) ? protectionOf(domain, protectAll) : undefined;
  if (!protection) return undefined;
  const pods = podsUsing(claims);
  const placed = new Set(pods);
  const waiting = unplacedPods.filter((name) => !placed.has(name));
  // An automatic domain would be made again for a pod that waits, but that pod's claim would name the old UID for good.
  // A pod without a claim could still get such a one, from a template whose creation lands late.
  const pendingPods = isAutomatic(domain) ? Math.max(countPendingPods(claims), waiting.length) : 0;
  return pods.length + pendingPods > 0 ? { protection, pods, pendingPods } : undefined;
}

/** As the end of a sentence that begins "the domain is being deleted; ". */
export function describeHold({ protection, pods, pendingPods }: TeardownHold): string {
  const using = pods.length === 1 ? `pod ${firstFew(pods)} uses it` : `pods ${firstFew(pods)} use it`;
  const waiting = `${countOf(pendingPods, 'pod')} ${pendingPods === 1 ? 'waits' : 'wait'} to be placed`;
  const holders = [...(pods.length > 0 ? [using] : []), ...(pendingPods > 0 ? [waiting] : [])].join(' and ');
  return `it keeps running while ${holders}, because ${describeProtection(protection)}`;
}

/** Like `describeHold`, for a protected domain whose claims cannot be read. */
export function describeUnknownClaims(fault: string): string {
  const wayOut = `the annotation ${PROTECT_ANNOTATION}: "false" lets it go`;
  return `it is protected, and waits until the controller can read ResourceClaims to see whether pods use it (${fault}); ${wayOut}`;
}

function describeProtection(protection: Protection): string {
  switch (protection.by) {
    case 'annotation':
      return `it has the annotation ${PROTECT_ANNOTATION}`;
    case 'finalizer':
      return `it is also held by ${firstFew(protection.finalizers)}`;
    case 'setting':
      return `domains are protected unless they have the annotation ${PROTECT_ANNOTATION}: "false"`;
  }
}

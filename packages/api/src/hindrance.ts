import type { ComputeDomain } from './domain.ts';
import { isTerminating } from './meta.ts';
import type { ReadyReason } from './reasons.ts';
import type { Finding } from './roster.ts';
import { firstFew } from './text.ts';

/** What the controller, or the kubectl plugin, has found out about a domain's children. */
export interface ChildFindings {
  /** Who holds the domain, should it be terminating, as the end of a sentence. */
  readonly heldBy: string | undefined;
  /** Why a child cannot be created. */
  readonly obstacle: Finding<ReadyReason> | undefined;
  /** The children that do not exist, in words. */
  readonly missing: readonly string[];
}

/** What makes a domain NotReady whatever its nodes do. */
export function findHindrance(
  domain: ComputeDomain,
  { heldBy, obstacle, missing }: ChildFindings,
): Finding<ReadyReason> | undefined {
  if (isTerminating(domain)) {
    return { reason: 'Deleting', message: `the domain is being deleted${heldBy ? `; ${heldBy}` : ''}` };
  }
  if (domain.unsupported) return { reason: 'UnsupportedSpec', message: domain.unsupported };
  if (!domain.spec) return { reason: 'InvalidSpec', message: domain.specProblem ?? 'spec: missing' };
  if (obstacle || missing.length === 0) return obstacle;
  return { reason: 'Provisioning', message: `waiting for ${firstFew(missing)}` };
}

export function nameTakenMessage(child: string): string {
  return `${child} exists and does not belong to this domain`;
}

/** Statuses that say less than the desired one, for when that one cannot be written yet or at all. */
import { isAddress } from '@compute-domains/api/clique';
import { type DomainStatus, findCondition, type StatusNode } from '@compute-domains/api/domain';
import { isDnsSubdomain } from '@compute-domains/api/names';
import { stampConditions } from '@compute-domains/kube/runtime/conditions';
import { type DesiredStatus, withdrawnRows } from './plan.ts';

type Status = DesiredStatus['status'];

/**
 * The stored status with every withdrawal of the desired one, and nothing else of it. It is written when the rest has to
 * wait, and is undefined when there is nothing to withdraw.
 */
export function withdrawalOnly(
  current: DomainStatus | undefined,
  desired: DesiredStatus,
  now: string,
): DesiredStatus | undefined {
  const withdrawn = new Set(withdrawnRows(current, desired.status));
  const domainIsWithdrawn = current?.status === 'Ready' && desired.status.status === 'NotReady';
  if (!current || (withdrawn.size === 0 && !domainIsWithdrawn)) return undefined;
  const nodes = (current.nodes ?? []).map(
    (row): StatusNode => (withdrawn.has(row) ? { ...row, status: 'NotReady' } : row),
  );
  const status: Status = { ...desired.status, status: 'NotReady', nodes };
  if (status.conditions) {
    const unconfirmed = {
      status: 'False',
      reason: 'NodesNotReady',
      message: 'its nodes have changed, and are being read again',
    } as const;
    const claims = status.conditions.map((each) =>
      each.type === 'Ready' && each.status === 'True' ? { ...each, ...unconfirmed } : each,
    );
    status.conditions = stampConditions(claims, current.conditions ?? [], now);
    status.readyNodes = Math.min(status.readyNodes ?? 0, Math.max(0, (current.readyNodes ?? 0) - withdrawn.size));
  }
  return { ...desired, status };
}

const MINIMAL_MESSAGE = "the API server refused the full status; the controller's log says why";

/**
 * What to try, in this order, when the API server refuses a status. The first has no text that others wrote, beyond valid
 * names and addresses. The second has no rows, and so can be neither too large nor wrongly Ready about a node.
 */
export function fallbacksFor(full: Status): Status[] {
  const ready = findCondition(full, 'Ready');
  const conditions = full.conditions && (ready ? [{ ...ready, message: MINIMAL_MESSAGE }] : []);
  const isPlain = ({ name, ipAddress, cliqueID }: StatusNode): boolean =>
    isDnsSubdomain(name) && isAddress(ipAddress) && /^[\w.-]{0,63}$/.test(cliqueID);
  // A fallback is a merge patch, so the stored restarts stay.
  const minimal = { ...full, conditions, restarts: undefined, nodes: full.nodes.filter(isPlain) };
  return [minimal, { ...minimal, nodes: [] }];
}

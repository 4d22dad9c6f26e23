import { HEALTH_CONDITION, hasFabric, isQuarantined, isUnhealthy } from '@compute-domains/api/node-health';
import type { Node } from '@compute-domains/api/room';
import { countOf, firstFew, oneLine } from '@compute-domains/api/text';
import { groupBy } from '../group.ts';
import type { Outcome } from './outcome.ts';

/** A fleet always has some node out of order, and the installation is sound all the same. So that is only a warning. */
export function checkNodeHealth(nodes: readonly Node[] | undefined): Outcome {
  if (!nodes) return ['Unknown', 'you may not list nodes'];
  if (!nodes.some(({ health }) => health))
    return ['Pass', `no node has the condition ${HEALTH_CONDITION}: the checks are off, or have yet to run`];
  const fleet = nodes.filter(hasFabric);
  const unhealthy = fleet.filter(({ health }) => isUnhealthy(health));
  const unknown = fleet.filter(({ health }) => health?.status !== 'True' && !isUnhealthy(health));
  const [tainted, spared] = [nodes.filter(isQuarantined), nodes.filter(({ isSpared }) => isSpared)];
  const named = (some: readonly Node[]): string => firstFew(some.map(({ name }) => name));
  const byReason = [...groupBy(unhealthy, ({ health }) => health?.reason)].sort(([, a], [, b]) => b.length - a.length);
  const message = [
    `${fleet.length - unhealthy.length - unknown.length} of ${countOf(fleet.length, 'node')} with a fabric healthy`,
    ...byReason.map(([reason = '', alike]) => `${oneLine(reason, 64)}: ${named(alike)}`),
    ...(unknown.length > 0 ? [`not checked: ${named(unknown)}`] : []),
    ...(tainted.length > 0 ? [`${tainted.length} in quarantine`] : []),
  ].join('; ');
  const [first] = [...unhealthy, ...unknown];
  if (!first) return ['Pass', message];
  const why = ['computedomain', 'why', `node/${first.name}`];
  if (spared.length > 0) {
    const nextStep =
      'So many faults at once usually have one cause. If they are real, raise health.quarantine.maxPercent.';
    return [
      'Fail',
      `${message}; quarantine has stopped at its limit, and leaves out ${countOf(spared.length, 'node')}`,
      nextStep,
      why,
    ];
  }
  if (unhealthy.length > 0) return ['Warn', message, 'Repair those nodes.', why];
  return ['Warn', message, `The condition ${HEALTH_CONDITION} says why.`, ['describe', `node/${first.name}`]];
}

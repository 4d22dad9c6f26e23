/** Which nodes have the taint. */
import { hasFabric, isQuarantined, isUnhealthy, QUARANTINE_LABEL } from '@compute-domains/api/node-health';
import type { Node } from '@compute-domains/api/room';
import type { ControllerSettings } from '../flags.ts';

export type QuarantineSettings = Pick<
  ControllerSettings,
  'quarantine' | 'quarantineAfterMs' | 'quarantineLiftAfterMs' | 'quarantineMaxPercent'
>;

export interface Fleet {
  /** The nodes with a fabric. */
  readonly size: number;
  /** Those that are in quarantine, or are on their way there. */
  readonly out: number;
}

function isExempt({ labels }: Node): boolean {
  return labels[QUARANTINE_LABEL] === 'false';
}

export function fleetOf(nodes: readonly Node[]): Fleet {
  const isOut = (node: Node): boolean => !isExempt(node) && (isUnhealthy(node.health) || isQuarantined(node));
  return { size: nodes.filter(hasFabric).length, out: nodes.filter(isOut).length };
}

export function mostInQuarantine({ size }: Fleet, { quarantineMaxPercent }: QuarantineSettings): number {
  return Math.max(1, Math.floor((size * quarantineMaxPercent) / 100));
}

export interface QuarantinePlan {
  /** `spared` is a node that is due, while too many are. */
  readonly state: 'free' | 'tainted' | 'spared';
  /** When time alone will change that. */
  readonly changesInMs?: number;
}

export interface QuarantineInput {
  readonly node: Node;
  /** How long its condition has been False, or has been anything else. */
  readonly standingMs: number;
  readonly settings: QuarantineSettings;
  readonly fleet: () => Fleet;
}

export function planQuarantine({ node, standingMs, settings, fleet }: QuarantineInput): QuarantinePlan {
  if (!settings.quarantine || isExempt(node) || !node.health) return { state: 'free' };
  const isTainted = isQuarantined(node);
  if (isTainted === isUnhealthy(node.health)) return { state: isTainted ? 'tainted' : 'free' };
  // Unknown lifts it too. The taint may be what keeps the driver's own pods, and so the daemon, from coming back.
  const changesInMs = (isTainted ? settings.quarantineLiftAfterMs : settings.quarantineAfterMs) - standingMs;
  if (changesInMs > 0) return { state: isTainted ? 'tainted' : 'free', changesInMs };
  if (isTainted) return { state: 'free' };
  return { state: fleet().out > mostInQuarantine(fleet(), settings) ? 'spared' : 'tainted' };
}

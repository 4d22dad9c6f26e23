import { parseBoolean } from '@compute-domains/api/gates';
import { parseCheckInterval } from '@compute-domains/api/health-report';
import { HEALTH_CONDITION, QUARANTINE_TAINT } from '@compute-domains/api/node-health';
import { type FlagTable, integerIn, positiveDuration } from '@compute-domains/service/flags';

export const HEALTH_FLAGS = {
  healthCheckIntervalMs: {
    name: 'health-check-interval',
    description: `How often each daemon reads nvidia-smi. With 0 nothing is checked, and Nodes have no condition ${HEALTH_CONDITION}.`,
    default: '5m',
    parse: parseCheckInterval,
  },
  selfTestIntervalMs: {
    name: 'self-test-interval',
    description: 'How often an idle daemon tries IMEX. With 0 it never does, and no failure of IMEX marks a node.',
    default: '1h',
    parse: parseCheckInterval,
  },
  preferHealthyNodes: {
    name: 'prefer-healthy-nodes',
    description: 'Give the pods of automatic domains a preference for nodes that are not marked unhealthy.',
    default: 'true',
    kind: 'switch',
    parse: parseBoolean,
  },
  quarantine: {
    name: 'quarantine',
    description: `Give unhealthy nodes the taint ${QUARANTINE_TAINT}:NoSchedule.`,
    default: 'false',
    kind: 'switch',
    parse: parseBoolean,
  },
  quarantineAfterMs: {
    name: 'quarantine-after',
    description: 'How long a node must have been unhealthy before it gets the taint.',
    default: '1m',
    parse: positiveDuration,
  },
  quarantineLiftAfterMs: {
    name: 'quarantine-lift-after',
    description: 'How long a node must have been without a fault before it loses the taint.',
    default: '5m',
    parse: positiveDuration,
  },
  quarantineMaxPercent: {
    name: 'quarantine-max-percent',
    description:
      'No further node is tainted while more than this share of the nodes with a fabric would be. One node always may be.',
    default: '10',
    parse: integerIn(1, 100),
  },
} as const satisfies FlagTable;

export function checksHealth(settings: { readonly healthCheckIntervalMs: number; readonly imexMode: string }): boolean {
  return settings.healthCheckIntervalMs > 0 && settings.imexMode !== 'hostManaged';
}

import { parseBoolean } from '@compute-domains/api/gates';
import { type FlagTable, integerIn, positiveDuration } from '@compute-domains/service/flags';

export const RECORD_FLAGS = {
  jobRecords: {
    name: 'job-records',
    description: "Keep a JobRecord of each job's nodes, waits and faults. It needs the chart's CRD.",
    default: 'false',
    kind: 'switch',
    parse: parseBoolean,
  },
  recordRetentionMs: {
    name: 'job-records-retention',
    description: 'How long a record stays after its job has ended.',
    default: '24h',
    parse: positiveDuration,
  },
  maxRecords: {
    name: 'job-records-per-namespace',
    description: 'The most records of ended jobs that a namespace keeps. The oldest without a fault go first.',
    default: '25000',
    parse: integerIn(1, 1_000_000),
  },
} as const satisfies FlagTable;

import type { BlockedReason } from '@compute-domains/api/reasons';
import { newest } from '@compute-domains/api/roster';
import type { Analyzer } from './analyzer.ts';

/** A node that no domain has yet is no use to the next job if its daemon cannot run. */
export const idleDaemon: Analyzer<BlockedReason> = {
  order: 710,
  needs: ({ subject, domains }) => subject.kind === 'node' && domains.length === 0 && 'nodeDaemon',
  run({ subject, extras }) {
    const pod = newest(
      extras.nodeDaemon?.filter(({ nodeName, finished }) => nodeName === subject.name && !finished) ?? [],
    );
    if (!pod?.blocked) return [];
    const { namespace = '', name } = pod.metadata;
    return [{ ...pod.blocked, nodes: [subject.name], command: ['describe', '-n', namespace, `pod/${name}`] }];
  },
};

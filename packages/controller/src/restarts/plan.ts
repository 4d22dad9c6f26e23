import type { Meta } from '@compute-domains/api/meta';
import { RESTARTS_ANNOTATION } from '@compute-domains/api/names';
import {
  type DomainRestart,
  mergeRestarts,
  type NodeRestart,
  nodeRestartsOf,
  RESTART_EVENT_REASON,
  restartKey,
} from '@compute-domains/api/restarts';
import { NODES } from '@compute-domains/kube/client/resource';
import type { Write } from '@compute-domains/kube/client/write';
import type { EventContent } from '@compute-domains/kube/runtime/event-recorder';

export function restartWarning({ time, node, cause }: DomainRestart): EventContent {
  const message = `IMEX on ${node} restarted at ${time} while a job used the node, which ends any memory that it had exported: ${cause}`;
  return { type: 'Warning', reason: RESTART_EVENT_REASON, message };
}

/** Undefined when the Node has the record already. The version guards the records that another domain has just added. */
export function recordOnNode(node: Meta, domain: Meta, { time, cause }: DomainRestart): Write | undefined {
  const record: NodeRestart = { time, domain: `${domain.namespace}/${domain.name}`, cause };
  const stored = nodeRestartsOf(node.annotations);
  if (stored.some((each) => restartKey(each) === restartKey(record))) return undefined;
  const annotations = { [RESTARTS_ANNOTATION]: JSON.stringify(mergeRestarts(stored, [record])) };
  const body = { metadata: { resourceVersion: node.resourceVersion, annotations } };
  return { verb: 'merge', target: { resource: NODES, name: node.name }, body };
}

import type { ChannelClaim } from '@compute-domains/api/claim';
import type { Meta } from '@compute-domains/api/meta';
import { RESTARTS_ANNOTATION } from '@compute-domains/api/names';
import type { DaemonPod } from '@compute-domains/api/pod';
import {
  type DomainRestart,
  isRecordedOnNode,
  MAX_RESTART_RECORDS,
  nodeRestartsOf,
  type PodRestarts,
  RESTART_EVENT_REASON,
} from '@compute-domains/api/restarts';
import { NODES } from '@compute-domains/kube/client/resource';
import type { Write } from '@compute-domains/kube/client/write';
import type { EventContent } from '@compute-domains/kube/runtime/event-recorder';

export interface Restart extends PodRestarts {
  readonly node: string;
  readonly domainUID: string;
}

/**
 * The latest restart of IMEX under a job that a pod has recorded. A resident daemon records no others. An adopted daemon
 * cannot see its job, so its restart counts only if it came after the node's claim was allocated.
 */
export function restartOf(
  { imexRestart, domainUID, nodeName: node }: DaemonPod,
  claim: ChannelClaim | undefined,
): Restart | undefined {
  if (!imexRestart) return undefined;
  if (imexRestart.domainUID !== undefined) return { ...imexRestart, node, domainUID: imexRestart.domainUID };
  if (domainUID === undefined || claim?.domainUID !== domainUID) return undefined;
  // Admission can erase the record of the allocation.
  const jobStart = claim.allocatedAt ?? claim.metadata.creationTimestamp ?? '';
  return imexRestart.time > jobStart ? { ...imexRestart, node, domainUID } : undefined;
}

export function restartWarning({ time, node, cause }: DomainRestart): EventContent {
  const message = `IMEX on ${node} restarted at ${time} while a job used the node, which ends any memory that it had exported: ${cause}`;
  return { type: 'Warning', reason: RESTART_EVENT_REASON, message };
}

/** Undefined when the Node has the record already. The list is in the order of arrival, which no clock can upset. */
export function recordOnNode(node: Meta, domain: string, restart: Restart): Write | undefined {
  if (isRecordedOnNode(restart, node.annotations)) return undefined;
  const records = [...nodeRestartsOf(node.annotations), { time: restart.time, domain, cause: restart.cause }];
  const annotations = { [RESTARTS_ANNOTATION]: JSON.stringify(records.slice(-MAX_RESTART_RECORDS)) };
  const body = { metadata: { resourceVersion: node.resourceVersion, annotations } };
  return { verb: 'merge', target: { resource: NODES, name: node.name }, body };
}

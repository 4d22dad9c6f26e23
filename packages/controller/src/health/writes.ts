import { HEALTH_ANNOTATION, type HealthMemory, type HealthVerdict } from '@compute-domains/api/health-report';
import { HEALTH_CONDITION, isUnhealthy, QUARANTINE_TAINT, UNHEALTHY_LABEL } from '@compute-domains/api/node-health';
import { NODES, refTo } from '@compute-domains/kube/client/resource';
import { type PatchOperation, pointer } from '@compute-domains/kube/client/write';
import type { CachedNode } from '../cache/all-nodes.ts';
import type { Step } from '../executor.ts';

/** The server merges conditions by type, so those of the kubelet are left alone. */
export function writeCondition(node: CachedNode, verdict: HealthVerdict | undefined, now: string): Step {
  if (!verdict) return removeCondition(node);
  const { name, uid } = node.metadata;
  const lastTransitionTime = (node.health?.status === verdict.status && node.health?.lastTransitionTime) || now;
  const conditions = [{ type: HEALTH_CONDITION, ...verdict, lastTransitionTime }];
  const body = { apiVersion: NODES.apiVersion, kind: NODES.kind, metadata: { name, uid }, status: { conditions } };
  return {
    action: `write the condition ${HEALTH_CONDITION} of`,
    content: JSON.stringify(verdict),
    subject: refTo(NODES, node),
    write: { verb: 'apply', target: refTo(NODES, node, 'status'), body },
  };
}

/** An apply without the condition would remove it too, and with it any part of the status that no other manager owns. */
function removeCondition(node: CachedNode): Step {
  const path = ['status', 'conditions', node.healthIndex];
  const body: PatchOperation[] = [
    { op: 'test', path: pointer(...path, 'type'), value: HEALTH_CONDITION },
    { op: 'remove', path: pointer(...path) },
  ];
  const write = { verb: 'patch', target: refTo(NODES, node, 'status'), body } as const;
  return { action: `remove the condition ${HEALTH_CONDITION} from`, subject: refTo(NODES, node), write };
}

/** The label follows the stored condition. Undefined when the Node has both marks already. */
export function writeMarks(node: CachedNode, { cleared, imexFault, isSpared }: HealthMemory): Step | undefined {
  const label = isUnhealthy(node.health) ? node.health?.reason : undefined;
  const memory = cleared || imexFault || isSpared ? JSON.stringify({ cleared, imexFault, isSpared }) : undefined;
  if (node.labels[UNHEALTHY_LABEL] === label && node.annotations?.[HEALTH_ANNOTATION] === memory) return undefined;
  const subject = refTo(NODES, node);
  const metadata = {
    resourceVersion: node.metadata.resourceVersion,
    labels: { [UNHEALTHY_LABEL]: label ?? null },
    annotations: { [HEALTH_ANNOTATION]: memory ?? null },
  };
  return {
    action: 'mark the health of',
    content: `${label} ${memory}`,
    subject,
    write: { verb: 'merge', target: subject, body: { metadata } },
  };
}

/** Taints are one list with many writers, so the patch names the version whose list it changes. */
export function writeTaint(node: CachedNode, isTainted: boolean): Step {
  const { taints, metadata } = node;
  const taint = { key: QUARANTINE_TAINT, effect: 'NoSchedule' };
  const add: PatchOperation =
    taints.length > 0
      ? { op: 'add', path: pointer('spec', 'taints', '-'), value: taint }
      : { op: 'add', path: pointer('spec', 'taints'), value: [taint] };
  const index = taints.findIndex(({ key, effect }) => key === taint.key && effect === taint.effect);
  const body: PatchOperation[] = [
    { op: 'test', path: pointer('metadata', 'resourceVersion'), value: metadata.resourceVersion },
    isTainted ? add : { op: 'remove', path: pointer('spec', 'taints', index) },
  ];
  const subject = refTo(NODES, node);
  const action = isTainted ? 'quarantine' : 'lift the quarantine of';
  return { action, subject, write: { verb: 'patch', target: subject, body } };
}

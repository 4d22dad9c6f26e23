import type { ComputeDomain, Condition, CrdFlavor, DomainStatus, StatusNode } from '@compute-domains/api/domain';
import { DOMAINS } from '@compute-domains/api/names';
import {
  CONDITION_TYPES,
  type ConditionType,
  type DeletionReason,
  type NoticeReason,
  type PeerReason,
  type ReadyReason,
} from '@compute-domains/api/reasons';
import { type DomainRestart, mergeRestarts, restartKey } from '@compute-domains/api/restarts';
import { rowsOf } from '@compute-domains/api/roster';
import { firstFew } from '@compute-domains/api/text';
import { refTo } from '@compute-domains/kube/client/resource';
import type { Write } from '@compute-domains/kube/client/write';
import { type ConditionClaim, sameConditions, stampConditions } from '@compute-domains/kube/runtime/conditions';
import type { Assessment } from './assessment.ts';

/** etcd takes 1.5 MiB by default, and every GPU node receives every write. */
export const MAX_STATUS_BYTES = 1024 * 1024;
const BYTES_BESIDE_NODES = 64 * 1024;
const ROW_OVERHEAD = '{"name":"","ipAddress":"","cliqueID":"","index":,"status":""},'.length;

export interface DesiredStatus {
  /** Only the controller's own conditions. */
  readonly status: DomainStatus & { readonly nodes: StatusNode[] };
  readonly nodeBytes: number;
}

/** What goes into a status beside the assessment. */
export interface StatusExtras {
  /** The restarts that this leader has seen. */
  readonly restarts?: readonly DomainRestart[] | undefined;
}

export function desiredStatus(
  domain: ComputeDomain,
  assessment: Assessment,
  flavor: CrdFlavor,
  now: string,
  { restarts: seen = [] }: StatusExtras = {},
): DesiredStatus {
  const { verdict, roster, keepsRows, counts, warmNodes, pendingPods } = assessment;
  const rows = keepsRows ? (domain.status?.nodes ?? []) : rowsOf(roster);
  const nodes = keepsRows ? rows : fitRows(rows, MAX_STATUS_BYTES - BYTES_BESIDE_NODES);
  const nodeBytes = bytesOf(nodes);
  const stock = { status: verdict.ready ? 'Ready' : 'NotReady', nodes } as const;
  if (flavor === 'stock') return { status: stock, nodeBytes };

  const observedGeneration = domain.metadata.generation;
  const claims = conditionsOf(assessment, nodes.length, rows.length).map((claim) => ({ ...claim, observedGeneration }));
  const conditions = stampConditions(claims, domain.status?.conditions ?? [], now);
  if (keepsRows) return { status: { ...stock, observedGeneration, conditions }, nodeBytes };

  const restarts = mergeRestarts(domain.status?.restarts ?? [], seen);
  const ofJob = { warmNodes, pendingPods, ...(restarts.length > 0 && { restarts }) };
  return { status: { ...stock, ...counts, ...ofJob, observedGeneration, conditions }, nodeBytes };
}

/** An entry's fields are free text, and the server stores some characters as six bytes. */
function jsonBytes(text: string): number {
  return /^[\w.:-]*$/.test(text) ? text.length : 6 * text.length;
}

function rowBytes({ name, ipAddress, cliqueID, index, status }: StatusNode): number {
  return (
    ROW_OVERHEAD + jsonBytes(name) + jsonBytes(ipAddress) + jsonBytes(cliqueID) + String(index).length + status.length
  );
}

function bytesOf(rows: readonly StatusNode[]): number {
  return rows.reduce((sum, row) => sum + rowBytes(row), 0);
}

/** NVIDIA's plugin finds a fabric node in its clique, but a node without a fabric only here; so those come first. */
export function fitRows(rows: StatusNode[], budget: number): StatusNode[] {
  if (bytesOf(rows) <= budget) return rows;
  const withoutClique = rows.filter(({ cliqueID }) => cliqueID === '');
  const notReady = rows.filter(({ cliqueID, status }) => cliqueID !== '' && status !== 'Ready');
  const kept = new Set<StatusNode>();
  let left = budget;
  for (const row of [...withoutClique, ...notReady]) {
    if (rowBytes(row) > left) continue;
    left -= rowBytes(row);
    kept.add(row);
  }
  return rows.filter((row) => kept.has(row));
}

type ConditionReason = ReadyReason | PeerReason | NoticeReason | DeletionReason;

function conditionsOf(
  { verdict, peerLinks, advice, outdated, deletionWait }: Assessment,
  listed: number,
  rows: number,
): ConditionClaim[] {
  const claims: (ConditionClaim & { type: ConditionType; reason: ConditionReason })[] = [
    { type: 'Ready', status: verdict.ready ? 'True' : 'False', reason: verdict.reason, message: verdict.message },
  ];
  if (peerLinks) {
    claims.push({
      type: 'PeerLinksDegraded',
      status: peerLinks.reason === 'PeerLinksUnknown' ? 'Unknown' : 'True',
      ...peerLinks,
    });
  }
  if (deletionWait) claims.push({ type: 'DeletionWaiting', status: 'True', ...deletionWait });
  if (advice) claims.push({ type: 'IMEXErrorsLogged', status: 'True', reason: 'ErrorWhileReady', message: advice });
  if (outdated.length > 0) {
    const names = firstFew(outdated.map(({ metadata }) => `${metadata.namespace}/${metadata.name}`).sort());
    const message = `DaemonSet ${names} runs daemons with other settings than this controller's; they are replaced after their jobs`;
    claims.push({ type: 'DaemonSetOutdated', status: 'True', reason: 'PodsRunning', message });
  }
  if (listed < rows) {
    const message = `status.nodes lists ${listed} of ${rows} nodes: those without a clique, then those not ready`;
    claims.push({ type: 'NodeListTruncated', status: 'True', reason: 'StatusTooLarge', message });
  }
  return claims;
}

function isOurs({ type }: Condition): boolean {
  return CONDITION_TYPES.some((ours) => ours === type);
}

/** Compares only the fields that the desired status has, so a stock status ignores what an extended one left. */
export function isCurrent(current: DomainStatus | undefined, desired: DesiredStatus['status']): boolean {
  if (!current) return false;
  const { nodes, conditions, restarts, ...scalars } = desired;
  const stored: Readonly<Record<string, unknown>> = current;
  return (
    Object.entries(scalars).every(([field, value]) => stored[field] === value) &&
    (!conditions || sameConditions(current.conditions?.filter(isOurs) ?? [], conditions)) &&
    (!restarts || restarts.map(restartKey).join() === current.restarts?.map(restartKey).join()) &&
    sameRows(current.nodes ?? [], nodes)
  );
}

/** Claims wait for the scheduler for a moment in every start, and for their deletion in every end. */
export function differsOnlyInPendingPods(current: DomainStatus | undefined, desired: DesiredStatus['status']): boolean {
  const { pendingPods, ...rest } = desired;
  return pendingPods !== undefined && pendingPods !== current?.pendingPods && isCurrent(current, rest);
}

export function sameRows(a: readonly StatusNode[], b: readonly StatusNode[]): boolean {
  const same = (x: StatusNode, y: StatusNode | undefined): boolean =>
    x.name === y?.name &&
    x.status === y.status &&
    x.ipAddress === y.ipAddress &&
    x.cliqueID === y.cliqueID &&
    x.index === y.index;
  return a.length === b.length && a.every((row, position) => same(row, b[position]));
}

export function sameReadiness(a: DomainStatus, b: DomainStatus | undefined): boolean {
  return a.status === b?.status && sameRows(a.nodes ?? [], b.nodes ?? []);
}

/** Whether a write would call the domain, or any node, Ready that the stored status does not. */
export function grantsReady(current: DomainStatus | undefined, desired: DesiredStatus['status']): boolean {
  if (desired.status === 'Ready' && current?.status !== 'Ready') return true;
  const ready = new Map(current?.nodes?.filter(({ status }) => status === 'Ready').map((row) => [row.name, row]));
  return desired.nodes.some((row) => row.status === 'Ready' && ready.get(row.name)?.ipAddress !== row.ipAddress);
}

/** The rows that the stored status calls Ready, and the desired one does not. */
export function withdrawnRows(current: DomainStatus | undefined, desired: DesiredStatus['status']): StatusNode[] {
  const ready = new Map(desired.nodes.filter(({ status }) => status === 'Ready').map((row) => [row.name, row]));
  const stays = ({ name, ipAddress, index }: StatusNode): boolean =>
    ready.get(name)?.ipAddress === ipAddress && ready.get(name)?.index === index;
  return current?.nodes?.filter((row) => row.status === 'Ready' && !stays(row)) ?? [];
}

export function withdrawsReady(current: DomainStatus | undefined, desired: DesiredStatus['status']): boolean {
  return (current?.status === 'Ready' && desired.status !== 'Ready') || withdrawnRows(current, desired).length > 0;
}

/**
 * An apply leaves the conditions of others alone, and meets no conflict unless it is guarded. It names the UID, so that it
 * cannot land on a new domain with the same name.
 */
export function applyStatus(domain: ComputeDomain, status: DomainStatus, guarded = false): Write {
  const { name, namespace, uid, resourceVersion } = domain.metadata;
  const metadata = { name, namespace, uid, ...(guarded && { resourceVersion }) };
  const body = { apiVersion: DOMAINS.apiVersion, kind: DOMAINS.kind, metadata, status };
  return { verb: 'apply', target: refTo(DOMAINS, domain, 'status'), body };
}

/** A merge patch, for where an apply cannot serve. An apply never removes a list entry that another field manager owns. */
export function updateStatus(domain: ComputeDomain, status: DomainStatus): Write {
  const foreign = domain.status?.conditions?.filter((condition) => !isOurs(condition)) ?? [];
  const conditions = status.conditions && [...status.conditions, ...foreign];
  // Rows that are kept as they are belong to other programs, and may have fields that parsing has dropped.
  const nodes = status.nodes === domain.status?.nodes ? undefined : status.nodes;
  const body = {
    metadata: { resourceVersion: domain.metadata.resourceVersion },
    status: { ...status, nodes, conditions },
  };
  return { verb: 'merge', target: refTo(DOMAINS, domain, 'status'), body };
}

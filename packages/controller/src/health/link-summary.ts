import type { ComputeDomain } from '@compute-domains/api/domain';
import { CONNECTED } from '@compute-domains/api/health-report';
import { type LinkSummary, membersDigest } from '@compute-domains/api/link-check';
import { oneLine } from '@compute-domains/api/text';
import type { DomainView } from '../cache/view.ts';

type View = Pick<DomainView, 'uid' | 'pods' | 'isAdopted'>;

/** Sums up the daemons' reports of their links, for the nodes in a domain's stored status. */
export function summarizeLinks(domain: ComputeDomain, view: View): LinkSummary {
  return { members: membersDigest(domain), missing: oneLine(firstMissing(domain, view) ?? '') };
}

function firstMissing({ status }: ComputeDomain, { uid, pods, isAdopted }: View): string | undefined {
  if (isAdopted) return 'the domain has daemons of an earlier release, which do not report their links';
  const reports = new Map(
    pods.filter(({ terminating }) => !terminating).map(({ nodeName, health }) => [nodeName, health?.links]),
  );
  const racks = new Map<string, string[]>();
  for (const row of status?.nodes ?? []) {
    if (row.status !== 'Ready') return `${row.name} is not Ready`;
    if (row.cliqueID) racks.set(row.cliqueID, [...(racks.get(row.cliqueID) ?? []), row.name]);
  }
  for (const rack of racks.values()) {
    for (const node of rack.length > 1 ? rack : []) {
      const report = reports.get(node);
      if (report?.domainUID !== uid) return `${node} has not reported its links yet`;
      const peer = rack.find((other) => other !== node && report.peers[other] !== CONNECTED);
      if (peer) return `the link from ${node} to ${peer} is ${report.peers[peer] ?? 'not reported yet'}`;
    }
  }
  return undefined;
}

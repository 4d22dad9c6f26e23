/** What the modules that find a domain's causes have in common. */
import type { Suspect } from '@compute-domains/api/link-suspects';
import type { DomainReason, DomainSummary, Evidence, NextStep, NodeReport, PodReport } from './documents.ts';
import { groupBy } from './group.ts';
import type { Snapshot } from './snapshot.ts';
import type { Scene } from './workload/scene.ts';

export interface CauseInput {
  readonly snapshot: Snapshot;
  readonly summary: DomainSummary;
  readonly nodes: readonly NodeReport[];
  readonly suspects: readonly Suspect[];
  readonly scene: Scene | undefined;
  readonly pods: readonly PodReport[] | null;
  readonly hasWorkloadCauses: boolean;
  readonly kubectl: readonly string[];
  readonly minNodes: number;
}

export interface Found {
  readonly reason: DomainReason;
  readonly blocking: boolean;
  readonly failsJob?: boolean;
  readonly evidence: readonly Evidence[];
  /** The node that the suggested command looks at. */
  readonly example?: NodeReport | undefined;
  /** Takes the place of the reason's usual next step, where more is known. */
  readonly nextStep?: Partial<NextStep>;
}

export function whole(reason: DomainReason, blocking: boolean, ...messages: readonly string[]): Found {
  return { reason, blocking, evidence: messages.map((message) => ({ message, nodes: [], pods: [] })) };
}

/** Nodes with the same words share one line of evidence, the commonest first. A node without words has none. */
export function evidenceOf<T extends { readonly name: string }>(
  nodes: readonly T[],
  messageOf: (node: T) => string | null | undefined,
): Evidence[] {
  return [...groupBy(nodes, messageOf)]
    .sort(([, a], [, b]) => b.length - a.length)
    .flatMap(([message, alike]) =>
      typeof message === 'string' ? { message, nodes: alike.map(({ name }) => name), pods: [] } : [],
    );
}

export function ofNodes(
  reason: DomainReason,
  blocking: boolean,
  nodes: readonly NodeReport[],
  messageOf: (node: NodeReport) => string | null,
): Found[] {
  const evidence = evidenceOf(nodes, messageOf);
  const example = nodes.find(({ name }) => name === evidence[0]?.nodes[0]);
  return example ? [{ reason, blocking, evidence, example }] : [];
}

import type { DaemonPod } from '@compute-domains/api/pod';
import { podsByNode } from '@compute-domains/api/roster';
import type { DomainView } from '../cache/view.ts';
import type { Step } from '../children/steps.ts';
import { type Doubts, findRepairs, type Repairs, repairClique, suspectNodes } from '../cliques/plan.ts';

export interface ConfirmedRepair {
  readonly step: Step;
  readonly repairs: Repairs;
}

/** A suspicion from the caches. No write to an entry exists until a live read of the pods has answered it. */
export interface Inquiry {
  /** The node whose pods to read, or undefined for all of the domain's. */
  readonly nodeName: string | undefined;
  /** The writes are guarded by the cliques as they were before the read, so a daemon that joins later fails them. */
  confirm(livePods: readonly DaemonPod[]): ConfirmedRepair[];
}

export interface RepairPass {
  /** What to remember until the next pass. */
  readonly doubts: Doubts;
  readonly recheckAt: number | undefined;
  readonly inquiry: Inquiry | undefined;
  /** Empty while there is an inquiry: they would change the versions that its writes are guarded by. */
  readonly annotations: readonly Step[];
}

/** Annotations are cosmetic, so a pass mends only a few and the status never waits long behind them. */
const ANNOTATIONS_PER_PASS = 16;

/** One pass over a domain's cliques. With a domain name it also keeps their printer columns right. */
export function planRepairPass(view: DomainView, earlier: Doubts, now: number, domainName?: string): RepairPass {
  const pods = podsByNode(view.pods);
  const found = view.cliques.map((clique) => {
    const suspicion = findRepairs({ clique, pods, doubts: earlier, now });
    return { clique, suspicion, suspects: suspectNodes(suspicion) };
  });
  const doubts = new Map(found.flatMap(({ suspicion }) => [...suspicion.doubts]));
  const soonest = Math.min(...found.map(({ suspicion }) => suspicion.recheckAt ?? Infinity));
  const recheckAt = Number.isFinite(soonest) ? soonest : undefined;

  const nodes = found.flatMap(({ suspects }) => suspects);
  if (nodes.length === 0) {
    const steps = view.cliques.flatMap((clique) => repairClique(clique, { prune: [], demote: [] }, domainName) ?? []);
    return { doubts, recheckAt, inquiry: undefined, annotations: steps.slice(0, ANNOTATIONS_PER_PASS) };
  }
  const confirm = (livePods: readonly DaemonPod[]): ConfirmedRepair[] => {
    const live = podsByNode(livePods);
    return found.flatMap(({ clique, suspects }) => {
      // The read may have covered only the suspects' nodes.
      const daemons = clique.daemons.filter(({ nodeName }) => suspects.includes(nodeName));
      const repairs = findRepairs({ clique: { ...clique, daemons }, pods: live, doubts, now });
      const step = suspectNodes(repairs).length > 0 && repairClique(clique, repairs, domainName);
      return step ? [{ step, repairs }] : [];
    });
  };
  const inquiry = { nodeName: nodes.length === 1 ? nodes[0] : undefined, confirm };
  return { doubts, recheckAt, inquiry, annotations: [] };
}

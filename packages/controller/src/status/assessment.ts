import { whyPreClique } from '@compute-domains/api/children';
import { claimedNodesOf, countPendingPods } from '@compute-domains/api/claim';
import type { ComputeDomain } from '@compute-domains/api/domain';
import { findHindrance } from '@compute-domains/api/hindrance';
import { FINALIZER } from '@compute-domains/api/names';
import type { DaemonPod } from '@compute-domains/api/pod';
import { describeHold, describeUnknownClaims, teardownHold } from '@compute-domains/api/protection';
import type { DeletionReason, PeerReason } from '@compute-domains/api/reasons';
import type { PodRefusal } from '@compute-domains/api/refusal';
import type { ResidentDaemonSet } from '@compute-domains/api/resident';
import { buildRoster, type Finding, type RosterNode } from '@compute-domains/api/roster';
import { firstFew, oneLine } from '@compute-domains/api/text';
import {
  countNodes,
  judgeAdvice,
  judgeNodes,
  judgePeerLinks,
  type NodeCounts,
  type Verdict,
} from '@compute-domains/api/verdict';
import { describeRef } from '@compute-domains/kube/client/resource';
import { type DomainView, daemonSetsOf, type MetadataOnly, namesOf, usableHintsOf } from '../cache/view.ts';
import type { SetUpState } from '../children/reconciler.ts';
import type { ControllerSettings } from '../flags.ts';
import { type HintWrites, planGrants } from './grants.ts';
import { type Memory, recall } from './memory.ts';
import { nextWaits, overdueNodes, refusedNodes, withFirstPodWaits } from './waits.ts';

export interface Circumstances extends SetUpState {
  /** On the monotonic clock. */
  readonly now: number;
  /** Of the previous pass. Undefined in a leader's first. */
  readonly memory?: Memory | undefined;
  /** The latest refusal of a pod that the domain's DaemonSet has recorded. */
  readonly refusal?: PodRefusal | undefined;
  readonly residentDaemonSet?: ResidentDaemonSet | undefined;
  /** When the last finished read of the domain's cliques from the server began. */
  readonly cliquesReadAt?: number | undefined;
  readonly hintWrites?: HintWrites | undefined;
}

/** Messages quote names and errors that others wrote, which can be of any length and hold any character. */
const MAX_MESSAGE_LENGTH = 2048;

/** All that the controller has to say about a domain. */
export interface Assessment {
  readonly verdict: Verdict;
  readonly roster: readonly RosterNode[];
  /** The nodes that have been not ready for too long to be starting. */
  readonly overdue: ReadonlySet<string>;
  readonly counts: NodeCounts;
  readonly warmNodes: number;
  readonly pendingPods: number;
  readonly peerLinks: Finding<PeerReason> | undefined;
  /** What the teardown of a deleted domain waits for. */
  readonly deletionWait: Finding<DeletionReason> | undefined;
  /** What IMEX has logged on nodes that are Ready. */
  readonly advice: string | undefined;
  /** The DaemonSets whose daemons in this domain have other settings than this controller's. */
  readonly outdated: readonly MetadataOnly[];
  /** Other programs write `status.nodes`, so it is left as it is. */
  readonly keepsRows: boolean;
  /** A node's Ready is held back until the cliques have been read from the server. */
  readonly awaitsCliqueRead: boolean;
  /** For the next pass. */
  readonly memory: Memory;
}

export function assessDomain(
  view: DomainView,
  domain: ComputeDomain,
  circumstances: Circumstances,
  settings: ControllerSettings,
): Assessment {
  const { now, refusal, missing, residentDaemonSet, cliquesReadAt = -Infinity } = circumstances;
  const hostManaged = settings.imexMode === 'hostManaged';
  const daemonSets = daemonSetsOf(view);
  const preClique = whyPreClique(daemonSets);
  const obstacle = preClique ? ({ reason: 'UnsupportedDaemons', message: preClique } as const) : circumstances.obstacle;
  const keepsRows = preClique !== undefined || domain.unsupported !== undefined;
  const memory = recall(circumstances.memory, view, domain, refusal, now, circumstances.hintWrites);
  const [labelledNodes, hints] = [namesOf(view.nodes), usableHintsOf(view)];
  const members =
    hostManaged || keepsRows
      ? []
      : buildRoster({
          cliques: view.cliques,
          pods: view.pods,
          labelledNodes,
          hints,
          claimedNodes: claimedNodesOf(view.claims),
          residentOn: view.isAdopted ? undefined : view.residentOn,
          refusal: refusal && {
            message: refusal.message,
            nodes: refusedNodes(memory.waits, [...labelledNodes, ...hints.keys()], memory.refusal, now),
          },
          maxNodes: daemonSets[0]?.maxNodes ?? settings.maxNodes,
        });
  const { roster, awaitsCliqueRead } = planGrants(domain, members, memory.readsDue, cliquesReadAt);
  const isBehind = ({ resident, templateHash }: DaemonPod): boolean =>
    resident === true && templateHash !== residentDaemonSet?.templateHash;
  const outdated = [
    ...daemonSets.filter(({ hasPods }) => hasPods),
    ...(residentDaemonSet && view.pods.some(isBehind) ? [residentDaemonSet] : []),
  ];
  const waits = circumstances.memory ? memory.waits : withFirstPodWaits(memory.waits, domain, roster);
  const overdue = overdueNodes(waits, roster, now);
  const numNodes = domain.spec?.numNodes ?? 0;
  const deletionWait = deletionWaitOf(view, domain, circumstances.claimsFault, settings);
  const hindrance = findHindrance(domain, {
    heldBy: deletionWait?.message ?? foreignHolders(view, domain),
    obstacle,
    missing: missing.map(describeRef),
  });
  let verdict: Verdict;
  if (hindrance) verdict = { ready: false, ...hindrance };
  else if (hostManaged) verdict = { ready: true, reason: 'HostManaged', message: 'the hosts run IMEX themselves' };
  else verdict = judgeNodes(roster, numNodes, overdue);
  const [peerLinks, advice] = [judgePeerLinks(roster), judgeAdvice(roster)];
  return {
    verdict: withSafeMessage(verdict),
    roster,
    overdue,
    counts: countNodes(roster, numNodes),
    warmNodes: roster.filter(({ warm }) => warm).length,
    pendingPods: countPendingPods(view.claims),
    peerLinks: peerLinks && withSafeMessage(peerLinks),
    deletionWait: deletionWait && withSafeMessage(deletionWait),
    advice: advice && oneLine(advice, MAX_MESSAGE_LENGTH),
    outdated,
    keepsRows,
    awaitsCliqueRead,
    memory: { ...memory, waits: nextWaits(waits, roster, now) },
  };
}

function deletionWaitOf(
  { claims, unplacedPods }: DomainView,
  domain: ComputeDomain,
  claimsFault: string | undefined,
  { protectDomains }: ControllerSettings,
): Finding<DeletionReason> | undefined {
  if (claimsFault !== undefined)
    return { reason: 'ClaimsUnknown', message: describeUnknownClaims(oneLine(claimsFault)) };
  const hold = teardownHold(domain, claims, protectDomains, unplacedPods);
  return hold && { reason: 'InUse', message: describeHold(hold) };
}

function withSafeMessage<T extends { readonly message: string }>(finding: T): T {
  return { ...finding, message: oneLine(finding.message, MAX_MESSAGE_LENGTH) };
}

function foreignHolders({ children }: DomainView, domain: ComputeDomain): string | undefined {
  const finalizers = new Set([...children, domain].flatMap(({ metadata }) => metadata.finalizers ?? []));
  const foreign = [...finalizers].filter((finalizer) => finalizer !== FINALIZER).sort();
  return foreign.length > 0 ? `it or its children are held by ${firstFew(foreign)}` : undefined;
}

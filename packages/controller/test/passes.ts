/** Feeds one view after another through the status reconciler's pure parts, as a leader would. */
import type { ChannelClaim } from '@compute-domains/api/claim';
import type { DomainStatus } from '@compute-domains/api/domain';
import type { PodRefusal } from '@compute-domains/api/refusal';
import { clique, DOMAIN_UID, entry, frozen, resident } from '../../api/test/fixtures.ts';
import type { DomainView, LabelledNode } from '../src/cache/view.ts';
import { restartOf } from '../src/restarts/plan.ts';
import { assessDomain } from '../src/status/assessment.ts';
import { ClaimTimer, type ClaimTimes } from '../src/status/claim-timer.ts';
import { type EventLedger, openLedger, planEvents } from '../src/status/events.ts';
import type { HintWrites } from '../src/status/grants.ts';
import type { Memory } from '../src/status/memory.ts';
import { desiredStatus } from '../src/status/plan.ts';
import { domain, settings, view } from './fixtures.ts';

export const CLAIMED_AT = '2030-01-01T10:00:00Z';
const WALL_CLOCK = '2030-01-01T10:00:05Z';

/** The claim of a workload pod on node n, or of one that is not placed. */
export function claim(n: number | undefined, podName = `worker-${n}`): ChannelClaim {
  const name = `${podName}-channel`;
  return frozen({
    metadata: { name, namespace: 'team', uid: name, resourceVersion: '1', creationTimestamp: CLAIMED_AT },
    domainUID: DOMAIN_UID,
    nodeName: n === undefined ? undefined : `node-${n}`,
    pods: n === undefined ? [] : [{ name: podName, uid: podName }],
  });
}

export function node(n: number, labels: Partial<LabelledNode> = { domainUID: DOMAIN_UID }): LabelledNode {
  const metadata = { name: `node-${n}`, uid: `node-${n}`, resourceVersion: '1' };
  return frozen({ metadata, domainUID: undefined, hintUID: undefined, ...labels });
}

/** A node with the hint of a domain that uses it, or else is kept warm. */
export function hinted(n: number, inUse = false): LabelledNode {
  const hint = { domainUID: DOMAIN_UID, domain: 'team/training', inUse, keepWarmMs: inUse ? 0 : 60_000 };
  return node(n, { hintUID: DOMAIN_UID, hint });
}

/** Nodes with a claim, a label, a hint and a Ready daemon each. */
export function running(...nodes: number[]): Pick<DomainView, 'claims' | 'nodes' | 'hintedNodes' | 'pods' | 'cliques'> {
  return {
    hintedNodes: nodes.map((n) => hinted(n, true)),
    claims: nodes.map((n) => claim(n)),
    nodes: nodes.map((n) => node(n)),
    pods: nodes.map((n) => resident(n)),
    cliques: [clique(nodes.map((n) => entry(n)))],
  };
}

export class Leader {
  /** Milliseconds. */
  now = 0;
  hintWrites: HintWrites | undefined;
  /** By default its view of the cliques is always as fresh as a read from the server. */
  cliquesReadAt = Number.MAX_VALUE;
  status: DomainStatus | undefined;
  times: ClaimTimes | undefined;
  readonly warnings: string[] = [];
  readonly #numNodes: number;
  readonly #timer = new ClaimTimer();
  #memory: Memory | undefined;
  #ledger: EventLedger | undefined;

  constructor(numNodes = 0, status?: DomainStatus) {
    this.#numNodes = numNodes;
    this.status = status;
  }

  successor(): Leader {
    return new Leader(this.#numNodes, this.status);
  }

  /** Returns the reason of the Ready condition. */
  pass(changes: Partial<DomainView>, refusal?: PodRefusal): string {
    const { metadata, spec } = domain();
    const stored = { metadata, spec: spec && { ...spec, numNodes: this.#numNodes }, status: this.status };
    const seen = view({ domain: stored, ...changes });
    const circumstances = {
      missing: [],
      now: this.now,
      memory: this.#memory,
      refusal,
      cliquesReadAt: this.cliquesReadAt,
      hintWrites: this.hintWrites,
    };
    const assessment = assessDomain(seen, stored, circumstances, settings());
    this.#memory = assessment.memory;
    const restarts = seen.pods
      .flatMap((pod) => restartOf(pod, undefined) ?? [])
      .map(({ time, node, cause }) => ({ time, node, cause }));
    this.times = this.#timer.observe(seen, assessment.roster, this.now);
    const { notices, ledger } = planEvents(
      this.#ledger ?? openLedger(stored, assessment, this.now),
      assessment,
      this.now,
    );
    this.#ledger = ledger;
    this.warnings.push(...notices.filter(({ type }) => type === 'Warning').map(({ reason }) => reason));
    this.status = desiredStatus(stored, assessment, 'extended', WALL_CLOCK, { restarts }).status;
    return assessment.verdict.reason;
  }
}

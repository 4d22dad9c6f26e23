import { claimedNodesOf } from '@compute-domains/api/claim';
import type { ComputeDomain } from '@compute-domains/api/domain';
import { keepWarmOf } from '@compute-domains/api/keep-warm';
import { DOMAINS, HINT_LABEL } from '@compute-domains/api/names';
import { isInUse } from '@compute-domains/api/protection';
import { isAbsent } from '@compute-domains/kube/client/api-error';
import { NODES } from '@compute-domains/kube/client/resource';
import type { Reconciler, Request } from '@compute-domains/kube/runtime/controller';
import type { EventRecorder } from '@compute-domains/kube/runtime/event-recorder';
import type { Source } from '@compute-domains/kube/runtime/source';
import type { Result } from '@compute-domains/kube/runtime/work-queue';
import { cooldownMsOf } from '../cache/view.ts';
import { isKeptRunning } from '../children/set-up.ts';
import { unlabelNode } from '../children/steps.ts';
import type { Context } from '../context.ts';
import { Executor, gravest, type Step } from '../executor.ts';
import { type ForeignHint, type HintChange, type NodeRecords, planHints } from './hint-plan.ts';

interface DomainState {
  records?: NodeRecords;
  reportedProblem?: string | undefined;
  /** The claims whose Node has been deleted. They stay allocated until Kubernetes has collected their pods. */
  withoutNode: ReadonlySet<string>;
}

/** A pass removes only as many hints as go out side by side, so that the hint of a new pod waits for one round at most. */
const REMOVALS_PER_PASS = 8;
const AWAIT_CLAIMS_MS = 250;

/** Starts a node's daemon as soon as a claim is allocated there, and keeps it warm after the pod has gone. */
export class HintReconciler implements Reconciler {
  readonly name = 'hints';
  /** Every job's start waits for a hint, so a domain should never have to wait for a worker. */
  readonly workers = 64;
  readonly watches: readonly Source[];
  readonly #context: Context;
  readonly #events: EventRecorder;
  readonly #executor: Executor;
  readonly #states = new Map<string, DomainState>();

  constructor(context: Context, events: EventRecorder) {
    const { domains, claims, hints, nodes, children } = context.cache;
    this.#context = context;
    this.#events = events;
    this.#executor = new Executor(context);
    this.watches = [domains, claims, hints, nodes, ...children];
  }

  async reconcile(request: Request): Promise<Result> {
    const { cache, clock, settings } = this.#context;
    const view = cache.view(request.key);
    // The hints of a domain that is torn down, or dead, go with all else that it leaves.
    if (!view.domain || !isKeptRunning(view, settings.protectDomains)) {
      this.#states.delete(view.uid);
      return {};
    }
    const state = this.#states.get(view.uid) ?? { withoutNode: new Set() };
    this.#states.set(view.uid, state);
    const { add, evict, remove, records, nextAt } = planHints({
      view,
      now: clock.now(),
      records: state.records,
      isHostManaged: settings.imexMode === 'hostManaged',
      earlyStart: settings.earlyStart,
      keepWarmMs: this.#keepWarmMs(view.domain, state, request),
      foreignHintOn: this.#hintFinder(),
    });
    state.records = records;

    const isFutile = ({ occasion }: HintChange): boolean => state.withoutNode.has(occasion);
    // While the claims cannot be seen, a node that looks idle may have a pod that is starting on its warm daemon.
    const mustKeepHints = remove.length > 0 && !cache.claims.informerIn().isWatching;
    const steps = [
      ...add.filter((change) => !isFutile(change)).map(addHint),
      ...[...evict, ...remove.slice(0, mustKeepHints ? 0 : REMOVALS_PER_PASS)].map(removeHint),
    ];
    const { done, failed, heldForMs } = await this.#executor.runAll(steps, request);
    const absent = failed.filter(({ error }) => isAbsent(error));
    state.withoutNode = new Set([
      ...add.filter(isFutile).map(({ occasion }) => occasion),
      ...absent.map(({ step }) => String(step.content)),
    ]);
    const againInMs = Math.min(heldForMs, nextAt - clock.now(), mustKeepHints ? AWAIT_CLAIMS_MS : Infinity);
    return {
      // A write that admission has undone changes nothing, so no watch would bring the next pass.
      requeueAfterMs: done.length + absent.length > 0 ? 0 : againInMs,
      cooldownMs: cooldownMsOf(view),
      error: gravest(failed.map(({ error }) => error).filter((error) => !isAbsent(error))),
    };
  }

  #keepWarmMs(domain: ComputeDomain, state: DomainState, { log }: Request): number {
    const { ms, problem } = keepWarmOf(domain, this.#context.settings);
    if (problem !== undefined && problem !== state.reportedProblem) {
      log.warn(problem);
      this.#events.record(DOMAINS, domain, { type: 'Warning', reason: 'InvalidKeepWarm', message: problem });
    }
    state.reportedProblem = problem;
    return ms;
  }

  /** For one pass. A large domain can take thousands of nodes from one other, whose claims are then read only once. */
  #hintFinder(): (nodeName: string) => ForeignHint | undefined {
    const { cache } = this.#context;
    const usedNodes = new Map<string, ReadonlySet<string>>();
    return (nodeName) => {
      const domainUID = cache.hints.informerIn().get({ name: nodeName })?.hintUID;
      if (domainUID === undefined) return undefined;
      const used = usedNodes.get(domainUID) ?? new Set(claimedNodesOf(cache.view(domainUID).claims.filter(isInUse)));
      usedNodes.set(domainUID, used);
      return { domainUID, isInUse: used.has(nodeName) };
    };
  }
}

/**
 * It has no guard, so that no conflict can delay it. If it lands late and replaces a hint that another domain needs, that
 * domain puts its own back.
 */
function addHint({ nodeName, domainUID, occasion }: HintChange): Step {
  const subject = { resource: NODES, name: nodeName };
  const body = { metadata: { labels: { [HINT_LABEL]: domainUID } } };
  return {
    action: `add ${HINT_LABEL} to`,
    content: occasion,
    subject,
    write: { verb: 'merge', target: subject, body },
  };
}

function removeHint({ nodeName, domainUID, occasion }: HintChange): Step {
  return { ...unlabelNode(nodeName, HINT_LABEL, domainUID), content: occasion };
}

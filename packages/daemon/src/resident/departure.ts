import { retryUntilAborted } from '@compute-domains/kube/runtime/retry';
import type { Dependencies } from '@compute-domains/service/dependencies';
import type { Wakeup } from '@compute-domains/service/wakeup';
import type { Service } from '../service.ts';
import type { OwnNode } from './own-node.ts';
import { planService, type ServicePlan } from './plan.ts';

export interface DepartureOptions extends Dependencies {
  readonly service: Service;
  readonly domainUID: string;
  /** Undefined while the Node does not exist. */
  readonly node: () => OwnNode | undefined;
  /** Whether it has moved to another clique since this daemon's pod started. */
  readonly hasMoved: (node: OwnNode) => boolean;
  readonly refreshNode: (signal: AbortSignal) => Promise<void>;
  /** Reads whether the domain's status may call the node Ready. */
  readonly mayBeListedReady: (signal: AbortSignal) => Promise<boolean>;
  /** It rings when the Node has changed. */
  readonly nodeChanged: Wakeup;
  /** Calls back at each change of the Node, until the function that it returns is called. */
  readonly onNodeChange: (listener: () => void) => () => void;
}

/** The kubelet plugin reads the domain's status from a cache, which needs a moment to lose a Ready. */
export const SETTLE_MS = 1000;
/** The pauses between reads of a status that still lists the node. They grow, since many nodes may wait on one large domain. */
const [FIRST_PAUSE_MS, LONGEST_PAUSE_MS] = [500, 8000];

/**
 * Resolves when IMEX may stop, or on abort.
 *
 * The kubelet plugin labels the node first and looks for Ready second. So the daemon withdraws Ready first and reads its Node
 * second: any pod that was released on the old Ready has left its label by then, and the daemon stays for it. The status
 * must have dropped the node too. A hint that is no longer in use says so, since the controller keeps it in use until then.
 * Without one, as after a rollback, the daemon reads the status itself.
 */
export async function untilFreeToLeave(options: DepartureOptions, signal: AbortSignal): Promise<void> {
  const { service, domainUID, clock, nodeChanged } = options;
  let unneededSince: number | undefined;
  let isHintedUnlisted = false;
  const plan = (): ServicePlan => {
    const node = options.node();
    // A Node that is missing says nothing about the job, which may well be running.
    const next: ServicePlan = node
      ? planService({ ...node, hasMoved: options.hasMoved(node) }, domainUID, unneededSince ?? clock.now(), clock.now())
      : { kind: 'needed' };
    unneededSince = next.kind === 'needed' ? undefined : (unneededSince ?? clock.now());
    if (next.kind === 'needed') isHintedUnlisted = false;
    else if (node?.hint?.domainUID === domainUID) isHintedUnlisted = !node.hint.inUse;
    return next;
  };

  while (!signal.aborted) {
    const current = plan();
    if (current.kind === 'needed' || current.kind === 'warm') {
      await nodeChanged.wait(current.kind === 'warm' ? current.until - clock.now() : Infinity, signal);
      continue;
    }
    let mayStop = false;
    try {
      mayStop = await withdrawAndLookAgain(options, plan, () => isHintedUnlisted, signal);
    } finally {
      // Also after an exception, or a job that comes back would wait for ever.
      if (!mayStop) service.restoreReady();
    }
    if (mayStop) return;
  }
}

/** Returns true if IMEX may stop now, and false as soon as the node needs it again. */
async function withdrawAndLookAgain(
  options: DepartureOptions,
  plan: () => ServicePlan,
  isHintedUnlisted: () => boolean,
  signal: AbortSignal,
): Promise<boolean> {
  const { service, clock, log, nodeChanged } = options;
  const isToGo = (): boolean => ['leave', 'handOver'].includes(plan().kind);
  const going = new AbortController();
  const stay = (): void => going.abort();
  const stopListening = options.onNodeChange(() => isToGo() || stay());
  signal.addEventListener('abort', stay);
  try {
    await service.withdrawReady(going.signal);
    let settledAt = clock.now() + SETTLE_MS;
    let [isReadUnlisted, pauseMs] = [false, FIRST_PAUSE_MS];
    const isUnlisted = (): boolean => isReadUnlisted || isHintedUnlisted();
    const readStatus = async (): Promise<void> => {
      isReadUnlisted = !(await options.mayBeListedReady(going.signal));
      if (!isReadUnlisted) {
        if (pauseMs === FIRST_PAUSE_MS) log.info("waiting for a controller to drop this node from the domain's status");
        if (mustWait()) await nodeChanged.wait(pauseMs, going.signal);
        pauseMs = Math.min(2 * pauseMs, LONGEST_PAUSE_MS);
      }
      settledAt = clock.now() + SETTLE_MS;
    };
    // A node has one channel, so while another domain needs it, no pod of this one can be released there.
    const mustWait = (): boolean =>
      !going.signal.aborted && plan().kind === 'leave' && (!isUnlisted() || clock.now() < settledAt);
    // The other domain's pod can go while the Node is being read, and then the wait is needed after all.
    do {
      while (mustWait()) await (isUnlisted() ? nodeChanged.wait(settledAt - clock.now(), going.signal) : readStatus());
      await retryUntilAborted({ ...options, signal: going.signal, task: 'read the node' }, () =>
        options.refreshNode(going.signal),
      );
    } while (mustWait());
    return signal.aborted || (!going.signal.aborted && isToGo());
  } finally {
    stopListening();
    signal.removeEventListener('abort', stay);
  }
}

import type { Write } from '@compute-domains/kube/client/write';
import { retryUntilAborted } from '@compute-domains/kube/runtime/retry';
import { sleep } from '@compute-domains/service/clock';
import type { MembershipContext } from './context.ts';
import { type LeaveStage, planLeave } from './plan.ts';

/** How long a leaving daemon allows each peer behind it in the list. */
const TURN_MS = 15;

/** Turns the entry NotReady, or removes it. It returns whether that is known to be done. */
export async function leave(context: MembershipContext, stage: LeaveStage, signal: AbortSignal): Promise<boolean> {
  const { self, clock, watch } = context;
  const plan = (step: LeaveStage): Write | undefined => planLeave(self, watch.clique, step, clock.date());
  const send = async (step: LeaveStage): Promise<void> => {
    const write = plan(step);
    if (write) await watch.write(write, { signal, urgent: true });
  };
  const done = await retryUntilAborted({ ...context, signal, task: 'leave the clique' }, async (isRetry) => {
    if (stage === 'remove') await sleep(clock, peersLeavingBehind(context) * TURN_MS, signal);
    // A write that the shutdown cut off may have landed, so the cache cannot show that there is nothing to do.
    if (isRetry || !plan(stage)) await watch.refresh(signal);
    // Unless the entry says that the daemon is leaving, a late removal could pass its guard under the next job.
    if (stage === 'remove') await send('withdraw');
    await send(stage);
    return true;
  });
  return done ?? false;
}

/** Removing an entry shifts those after it, which fails their guards. So when a whole clique leaves, the last goes first. */
function peersLeavingBehind({ self, watch }: MembershipContext): number {
  const entries = watch.clique?.daemons ?? [];
  const position = entries.findIndex(({ nodeName }) => nodeName === self.nodeName);
  return entries.slice(position + 1).filter(({ status }) => status !== 'Ready').length;
}

/** A job's start waits for nothing but the write of its hint, or of the annotation that wakes its pod. */
import { CLIQUES, DOMAIN_LABEL, DOMAINS, HINT_LABEL } from '@compute-domains/api/names';
import { DAEMON_SETS } from '@compute-domains/kube/client/resource';
import { adoptedDomainsIn, domainWith, ownedIn } from './fixtures.ts';
import type { Workload, WorkloadPod } from './workload.ts';
import type { World } from './world.ts';

const BOUND_MS = 500;
/** A controller needs a moment to catch up after a fault has ended. */
const CATCH_UP_MS = 200;
/** A controller that sees a claim later than this cannot know that the plugin has given up. */
const LATEST_SIGHT_MS = 14_000;

/** Fails the run when a node's hint, or the waking of its pod, is later than the faults in force explain. */
export function watchPromptness(world: World, workload: Workload): void {
  const { server, time } = world;
  const { nodeName } = workload;
  const wasCalmSince = ({ domainUID }: WorkloadPod, since: number): boolean => {
    const domain = domainWith(server, domainUID);
    const excusedUntil = world.controllersExcusedUntil();
    return domain !== undefined && !domain.metadata.deletionTimestamp && excusedUntil < since - CATCH_UP_MS;
  };

  workload.onPlaced = (pod: WorkloadPod): void => {
    const isUnlabelled = (): boolean => workload.labels[DOMAIN_LABEL] === undefined;
    const hint = workload.labels[HINT_LABEL];
    if (!isUnlabelled()) return;
    if (hint !== undefined && hint !== pod.domainUID) world.reach('warm daemon yielded');
    else if (hint !== undefined && workload.isNodeReady(hint)) world.reach('pod found a warm daemon');
    // A domain that has its own DaemonSet gets no hints.
    if (ownedIn(server, DAEMON_SETS, pod.domainUID).length > 0 || adoptedDomainsIn(server).includes(pod.domainUID))
      return;
    time.after(BOUND_MS, () => {
      if (workload.placed !== pod || pod.state !== 'preparing' || !isUnlabelled() || !wasCalmSince(pod, pod.placedAt))
        return;
      // Another domain's hint stays until that domain's status has dropped the node.
      const awaitsStatus = hint !== undefined && world.statusHeldUntil >= pod.placedAt - CATCH_UP_MS;
      if (workload.labels[HINT_LABEL] === pod.domainUID) world.reach('started early');
      else if (!awaitsStatus) world.fail(`${nodeName} did not get the hint for ${pod.domainUID} within ${BOUND_MS} ms`);
    });
  };

  let wasReady = false;
  const noticeReady = (): void => {
    const pod = workload.placed;
    if (!pod || pod.state === 'running') return;
    const hasTurnedReady = !wasReady && workload.isStoredReady(pod.domainUID);
    wasReady = workload.isStoredReady(pod.domainUID);
    if (!hasTurnedReady || pod.state !== 'stranded') return;
    time.after(BOUND_MS, () => {
      if (
        pod.state === 'stranded' &&
        workload.isStoredReady(pod.domainUID) &&
        wasCalmSince(pod, pod.placedAt + LATEST_SIGHT_MS)
      ) {
        world.fail(`the pod on ${nodeName} was not woken within ${BOUND_MS} ms`);
      }
    });
  };
  for (const { plural } of [CLIQUES, DOMAINS]) server.subscribe(plural, noticeReady);
}

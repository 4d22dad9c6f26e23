/** A job's start waits for nothing but the write of its hint, or of the annotation that wakes its pod. */
import { CLIQUES, DOMAIN_LABEL, DOMAINS, HINT_LABEL } from '@compute-domains/api/names';
import { DAEMON_SET, DOMAIN, DOMAIN_UID } from './fixtures.ts';
import { fitsNode } from './placement.ts';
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
  const isLive = (): boolean => server.get(DOMAIN) !== undefined && !server.get(DOMAIN)?.metadata.deletionTimestamp;
  const wasCalmSince = (since: number): boolean => isLive() && world.controllersExcusedUntil() < since - CATCH_UP_MS;
  const followsHints = (): boolean =>
    fitsNode(server.get(DAEMON_SET)?.spec?.template?.spec ?? {}, { [HINT_LABEL]: DOMAIN_UID });

  workload.onPlaced = (pod: WorkloadPod): void => {
    const isUnlabelled = (): boolean => workload.labels[DOMAIN_LABEL] === undefined;
    const hint = workload.labels[HINT_LABEL];
    if (pod.domainUID !== DOMAIN_UID) {
      if (hint === DOMAIN_UID) world.reach('warm daemon yielded');
    } else if (hint === DOMAIN_UID && isUnlabelled() && workload.isNodeReady) world.reach('pod found a warm daemon');
    if (!isUnlabelled() || (pod.domainUID === DOMAIN_UID && !followsHints())) return;
    time.after(BOUND_MS, () => {
      if (workload.placed !== pod || pod.state !== 'preparing' || !isUnlabelled() || !wasCalmSince(pod.placedAt))
        return;
      if (workload.labels[HINT_LABEL] === pod.domainUID) world.reach('started early');
      else world.fail(`${nodeName} did not get the hint for ${pod.domainUID} within ${BOUND_MS} ms`);
    });
  };

  let wasReady = false;
  const noticeReady = (): void => {
    const pod = workload.placed;
    if (pod?.domainUID !== DOMAIN_UID || pod.state === 'running') return;
    const hasTurnedReady = !wasReady && workload.isNodeReady;
    wasReady = workload.isNodeReady;
    if (!hasTurnedReady || pod.state !== 'stranded') return;
    time.after(BOUND_MS, () => {
      if (pod.state === 'stranded' && workload.isNodeReady && wasCalmSince(pod.placedAt + LATEST_SIGHT_MS)) {
        world.fail(`the pod on ${nodeName} was not woken within ${BOUND_MS} ms`);
      }
    });
  };
  for (const { plural } of [CLIQUES, DOMAINS]) server.subscribe(plural, noticeReady);
}

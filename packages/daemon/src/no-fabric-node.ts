import { retryUntilAborted } from '@compute-domains/kube/runtime/retry';
import { untilAborted } from '@compute-domains/service/clock';
import type { Dependencies } from '@compute-domains/service/dependencies';
import type { AnnouncePod, PodStanding } from './membership/own-pod.ts';
import type { Service } from './service.ts';

/** No clique and no IMEX. The controller lists the node from its pod, by the empty clique label. */
export function noFabricNode(options: Dependencies & { readonly announcePod: AnnouncePod }): Service {
  let whyNotReady: string | undefined = 'labelling the pod';
  return {
    mayHaveExports: false,
    whyNotReady: () => whyNotReady,
    async run(signal: AbortSignal): Promise<PodStanding> {
      const retrying = { ...options, signal, task: 'label the pod' };
      const standing = await retryUntilAborted(retrying, () => options.announcePod({ signal }));
      if (standing !== 'live') return standing ?? 'live';
      options.log.info('this node has no NVLink fabric, so it runs no IMEX');
      whyNotReady = undefined;
      await untilAborted(signal);
      return standing;
    },
    withdrawReady: () => Promise.resolve(),
    restoreReady() {},
  };
}

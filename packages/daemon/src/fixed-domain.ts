/** The daemon in a pod of one domain's own DaemonSet, as NVIDIA's controller makes them. */
import { isTerminating, metaSchema } from '@compute-domains/api/meta';
import { podRestartsOf } from '@compute-domains/api/restarts';
import { isAbsent, isReplaced } from '@compute-domains/kube/client/api-error';
import type { CallOptions, Client } from '@compute-domains/kube/client/client';
import * as v from 'valibot';
import type { PodIdentity } from './membership/identity.ts';
import type { PodStanding } from './membership/own-pod.ts';
import { labelPod } from './membership/writes.ts';
import { RestartRecord } from './restart-record.ts';
import { type ServeOptions, serveDomain } from './serve-domain.ts';
import type { Daemon } from './service.ts';

const replySchema = v.object({ metadata: metaSchema });

/** Labels the pod, and reads from the reply how it stands and how many restarts its containers have recorded. */
export async function labelOwnPod(
  client: Client,
  self: PodIdentity,
  call: CallOptions,
): Promise<{ standing: PodStanding; restarts?: number }> {
  try {
    const reply = v.parse(replySchema, await client.write(labelPod(self), call));
    const restarts = podRestartsOf(reply.metadata.annotations)?.count ?? 0;
    return { standing: isTerminating(reply) ? 'terminating' : 'live', restarts };
  } catch (error) {
    if (isAbsent(error) || isReplaced(error)) return { standing: 'gone' };
    throw error;
  }
}

export function fixedDomainDaemon(options: Omit<ServeOptions, 'announcePod' | 'onImexEnd'>): Daemon {
  let earlierRestarts = 0;
  const announcePod = async (call: CallOptions): Promise<PodStanding> => {
    const { standing, restarts = earlierRestarts } = await labelOwnPod(options.client, options.self, call);
    earlierRestarts = restarts;
    return standing;
  };
  // IMEX starts only after the pod has been labelled, so a reply has given the count before any restart needs it.
  const restarts = new RestartRecord({ ...options, earlierCount: () => earlierRestarts });
  const service = serveDomain({ ...options, announcePod, onImexEnd: (cause) => restarts.noteEnd(cause) });
  return {
    service,
    whyNotReady: () => service.whyNotReady(),
    run: (shutdown) => restarts.during(shutdown, () => service.run(shutdown)),
  };
}

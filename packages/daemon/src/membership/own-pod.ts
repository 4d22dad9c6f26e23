import { metaSchema } from '@compute-domains/api/meta';
import { isAbsent, isConflict, isReplaced } from '@compute-domains/kube/client/api-error';
import type { CallOptions, KubeClient } from '@compute-domains/kube/client/client';
import * as v from 'valibot';
import type { PodIdentity } from './identity.ts';
import { labelPod } from './writes.ts';

export type PodStanding = 'live' | 'terminating' | 'gone';

const replySchema = v.object({ metadata: metaSchema });

/** Labels the daemon's pod with its clique, and learns from the reply whether the daemon should still be running. */
export async function announcePod(client: KubeClient, pod: PodIdentity, call: CallOptions): Promise<PodStanding> {
  try {
    const { metadata } = v.parse(replySchema, await client.write(labelPod(pod), call));
    return metadata.deletionTimestamp ? 'terminating' : 'live';
  } catch (error) {
    if (isAbsent(error) || isReplaced(error) || (isConflict(error) && /UID/.test(String(error)))) return 'gone';
    throw error;
  }
}

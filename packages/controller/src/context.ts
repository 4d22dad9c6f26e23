import type { CallOptions, KubeClient } from '@compute-domains/kube/client/client';
import type { Clock } from '@compute-domains/service/clock';
import type { Logger } from '@compute-domains/service/log';
import type { Cluster } from './cache/cluster-cache.ts';
import type { Installation } from './children/set-up.ts';

/** What the work on one domain needs, during one term of leadership. */
export interface DomainContext extends Installation {
  readonly uid: string;
  readonly client: KubeClient;
  readonly cluster: Cluster;
  readonly clock: Clock;
  readonly log: Logger;
  /** For every request: it ends them with the term. */
  readonly call: CallOptions;
}

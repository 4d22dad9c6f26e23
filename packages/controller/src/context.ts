import type { Client } from '@compute-domains/kube/client/client';
import type { Dependencies } from '@compute-domains/service/dependencies';
import type { ClusterCache } from './cache/cluster-cache.ts';
import type { ControllerSettings } from './flags.ts';

/** What every reconciler is given. Their keys are the UIDs of domains, alive or dead. */
export interface Context extends Dependencies {
  readonly client: Client;
  readonly cache: ClusterCache;
  readonly settings: ControllerSettings;
}

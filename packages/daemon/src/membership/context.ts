import type { Client } from '@compute-domains/kube/client/client';
import type { Dependencies } from '@compute-domains/service/dependencies';
import type { CliqueWatch } from './clique-watch.ts';
import type { Identity } from './identity.ts';
import type { OwnPod } from './own-pod.ts';
import type { MembershipPlan } from './plan.ts';

/** What joining, reporting and leaving share. */
export interface MembershipContext extends Dependencies {
  readonly self: Identity;
  readonly client: Client;
  readonly watch: CliqueWatch;
  readonly pod: OwnPod;
  /** Undefined until the clique has been read. */
  readonly plan: () => MembershipPlan | undefined;
  /** Hears how long each write took. */
  readonly onWrite: (ms: number) => void;
}

import type { HealthChecks } from '@compute-domains/daemon/health/monitor';
import type { ApiError } from '@compute-domains/kube/client/api-error';
import type { Write } from '@compute-domains/kube/client/write';
import type { Random } from '@compute-domains/service/random';
import type { Milestone } from './fixtures.ts';
import type { ModelImex } from './imex.ts';
import type { ModelStore, Stored } from './model-store.ts';
import type { Sabotage } from './sabotage.ts';
import type { VirtualTime } from './virtual-time.ts';

/** Who sent a write, and what was true for it then. */
export type Author =
  | { readonly kind: 'controller'; readonly identity: string; readonly sentAt: number; readonly frozenUntil: number }
  | {
      readonly kind: 'daemon';
      readonly nodeName: string;
      /** Its IMEX, if that was ready. */
      readonly ready: ModelImex | undefined;
    };

/** A request as a fault sees it. */
export interface RequestInfo {
  readonly verb: string;
  readonly plural: string;
  readonly namespace: string | undefined;
  readonly lane: string;
}

/** For a while, the matching requests wait, fail or are forbidden. */
export interface RequestFault {
  readonly matches: (request: RequestInfo) => boolean;
  readonly effect: 'hold' | 'fail' | 'forbid';
  readonly until: number;
}

/** Hears what each IMEX process does. */
export interface ImexJudge {
  onStart(imex: ModelImex): void;
  /** It may read its files now. */
  onRead(imex: ModelImex): void;
  /** Its daemon has told it to stop. */
  onStop(imex: ModelImex): void;
}

/** What the simulated programs and nodes share. */
export interface Environment {
  readonly time: VirtualTime;
  readonly random: Random;
  readonly server: ModelStore;
  readonly imexJudge: ImexJudge;
  readonly sabotage: Sabotage | undefined;
  /** Faults of the server, which meet the requests of every program. */
  readonly requestFaults: RequestFault[];
  /** Only when one schedule is replayed. */
  readonly trace: ((who: string, what: string, detail?: unknown) => void) | undefined;
  /** Without it, no daemon checks its node. */
  healthChecks?(nodeName: string): HealthChecks;
  reach(milestone: Milestone): void;
  /** Records a violation. Throwing one instead would only be caught, and retried, by the code under test. */
  fail(message: string): void;
  /** Carries a program's write out at the server, and checks what it did. */
  land(author: Author, write: Write): Stored | ApiError;
  /** Says that something has changed outside the server, such as an IMEX that has died. */
  touch(): void;
}

/** An environment for programs that are watched from outside: it injects no fault, and judges no IMEX. */
import type { ApiError } from '@compute-domains/kube/client/api-error';
import type { Write } from '@compute-domains/kube/client/write';
import type { Random } from '@compute-domains/service/random';
import type { Author, Environment, ImexJudge, RequestFault } from './environment.ts';
import { ModelStore, type Stored } from './model-store.ts';
import { VirtualTime } from './virtual-time.ts';

export abstract class BareEnvironment implements Environment {
  readonly time = new VirtualTime();
  readonly server = new ModelStore('extended');
  readonly random: Random;
  readonly sabotage = undefined;
  readonly trace = undefined;
  readonly requestFaults: RequestFault[] = [];
  readonly imexJudge: ImexJudge = { onStart() {}, onRead() {}, onStop() {} };
  #violation: string | undefined;

  constructor(random: Random) {
    this.random = random;
  }

  abstract land(author: Author, write: Write): Stored | ApiError;

  advance(ms: number): Promise<void> {
    return this.time.advance(ms, () => {
      if (this.#violation) throw new Error(`at ${Math.round(this.time.now)} ms: ${this.#violation}`);
    });
  }

  fail(message: string): void {
    this.#violation ??= message;
  }

  reach(): void {}

  touch(): void {}
}

import { setMaxListeners } from 'node:events';
import type { Fields, Logger } from '@compute-domains/service/log';
import type { Author, Environment } from './environment.ts';
import { INJECTED, type Milestone } from './fixtures.ts';
import { ModelClient } from './model-client.ts';
import { ProcessClock } from './virtual-time.ts';

const MILESTONE_LINES: readonly (readonly [start: string, milestone: Milestone])[] = [
  ['pruned an entry', 'entry pruned'],
  ['deleting this pod', 'daemon renewed its pod'],
  ['IMEX on', 'restart recorded'],
  ['turned NotReady', 'entry withdrawn'],
  ['the clique is full', 'clique full'],
  ['another daemon pod', 'daemon yielded'],
  ['the request to', 'write backed off'],
  ['unexpected error', 'daemon survived an exception'],
];
/** Besides injected errors, a frozen program meets its own deadlines, and a restore can take away a lease or a claim. */
const EXPECTED_ERROR = new RegExp(
  `${INJECTED}|^no answer within|^no longer the leader|^a claim made from|-controller not found$`,
);

/** One run of a controller or a daemon: what it is given in place of the operating system and the network. */
export class Program {
  readonly name: string;
  readonly clock: ProcessClock;
  readonly client: ModelClient;
  readonly log: Logger;
  readonly sigterm = new AbortController();
  hasExited = false;
  /** Until then, a fault explains why it has not withdrawn a Ready. */
  excusedUntil: number;
  onLine: (message: string, fields: Fields | undefined) => void = () => {};
  readonly #environment: Environment;
  #isTerminated = false;

  constructor(name: string, environment: Environment, author: () => Author) {
    const { time, sabotage } = environment;
    this.name = name;
    this.#environment = environment;
    this.excusedUntil = time.now;
    this.clock = new ProcessClock(time, sabotage === 'monotonic-clock');
    this.client = new ModelClient(environment, this.clock, author);
    setMaxListeners(0, this.sigterm.signal);
    const hear = (message: string, fields?: Fields): void => this.#hear(message, fields);
    this.log = { debug() {}, info: hear, warn: hear, error: hear, child: () => this.log };
  }

  /** Follows the program's main function. `onExit` is called when it has ended by itself. */
  follow(main: Promise<unknown>, onExit: () => void = () => {}): void {
    const check = (error: unknown): void => {
      if (!String(error).includes(INJECTED))
        this.#environment.fail(`${this.name} crashed: ${error instanceof Error && error.stack}`);
    };
    void main.catch(check).then(() => {
      this.kill();
      onExit();
    });
  }

  excuseFor(ms: number): void {
    this.excusedUntil = Math.max(this.excusedUntil, this.#environment.time.now + ms);
  }

  /** The program notices a cut only once it is awake and its requests pass again, and then backs off before it lists. */
  excuseAfterCut(backoffMs: number): void {
    this.excusedUntil = Math.max(this.excusedUntil, this.#environment.time.now) + backoffMs;
  }

  /** A frozen program gets the signal when it wakes. */
  terminate(): void {
    if (this.#isTerminated) return;
    this.#isTerminated = true;
    this.clock.after(0, () => this.sigterm.abort(new Error(INJECTED)));
  }

  /** Its timers and replies never come, so its code simply stops where it is. */
  kill(): void {
    this.hasExited = true;
    this.clock.isKilled = true;
    this.client.cutConnections(true);
  }

  #hear(message: string, fields: Fields | undefined): void {
    this.#environment.trace?.(this.name, message, fields);
    const error = fields?.error;
    if (error !== undefined && !EXPECTED_ERROR.test(String(error))) {
      this.#environment.fail(`${this.name} logged an error that no fault explains: ${message}: ${error}`);
    }
    const milestone = MILESTONE_LINES.find(([start]) => message.startsWith(start))?.[1];
    if (milestone) this.#environment.reach(milestone);
    this.onLine(message, fields);
  }
}

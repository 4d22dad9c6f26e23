import { ApiError } from '@compute-domains/kube/client/api-error';

/** Anything that takes turns: a program, a watch, a kubelet. */
export interface Agent {
  readonly name: string;
  /** Takes one step, or returns false when it has nothing to do. */
  step(): boolean;
}

/** Happens at the server, some time after it was sent. */
export type Request = () => unknown;

/** A program as a coroutine. Each `yield` is one of the product's awaits: a request, or a wait for news. */
export type Routine<T = void> = Generator<Request | 'wait', T, unknown>;

const NO_ANSWER = new ApiError(504, 'Timeout', 'no answer');

export function* request<T>(atServer: () => T): Routine<T | ApiError> {
  return (yield atServer) as T | ApiError;
}

type State =
  | { readonly kind: 'running' | 'waiting' | 'ended' }
  | { readonly kind: 'sent'; readonly request: Request }
  | { readonly kind: 'answered'; readonly reply: unknown };

/** Sending a request, its effect and its reply are three steps, and anything may happen between them. */
export class Process implements Agent {
  readonly name: string;
  readonly #strays: Request[];
  #routine: Routine;
  #state: State = { kind: 'running' };
  #hasNews = false;

  /** Requests that are given up on go to `strays`, from where they may still land. */
  constructor(name: string, routine: Routine, strays: Request[]) {
    this.name = name;
    this.#routine = routine;
    this.#strays = strays;
  }

  get ended(): boolean {
    return this.#state.kind === 'ended';
  }

  wake(): void {
    this.#hasNews = true;
  }

  step(): boolean {
    const state = this.#state;
    if (state.kind === 'ended' || (state.kind === 'waiting' && !this.#hasNews)) return false;
    if (state.kind === 'sent') {
      this.#state = { kind: 'answered', reply: state.request() };
      return true;
    }
    if (state.kind === 'waiting') this.#hasNews = false;
    const { done, value } = this.#routine.next(state.kind === 'answered' ? state.reply : undefined);
    if (done) this.#state = { kind: 'ended' };
    else this.#state = value === 'wait' ? { kind: 'waiting' } : { kind: 'sent', request: value };
    return true;
  }

  /** Ends the request under way without an answer, and returns which half of it was cut off. */
  timeOut(): 'request' | 'reply' | undefined {
    const state = this.#state;
    if (state.kind !== 'sent' && state.kind !== 'answered') return undefined;
    if (state.kind === 'sent') this.#strays.push(state.request);
    this.#state = { kind: 'answered', reply: NO_ANSWER };
    return state.kind === 'sent' ? 'request' : 'reply';
  }

  /** Drops what it was doing, and carries on with another routine or ends. */
  interrupt(next?: Routine): void {
    this.timeOut();
    this.#routine = next ?? this.#routine;
    this.#state = { kind: next ? 'running' : 'ended' };
  }
}

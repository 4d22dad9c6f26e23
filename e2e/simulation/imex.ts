import type { ImexProcess } from '@compute-domains/daemon/imex/process';
import type { Environment } from './environment.ts';

type Addresses = ReadonlyMap<number, string>;

export interface ImexHooks {
  readonly address: string;
  readonly readHosts: () => Addresses;
  readonly onLine: (line: string) => void;
  readonly onStop: (imex: ModelImex) => void;
}

const DEAF_MS = 5000;

/** An IMEX process: it fixes its node ID at start, looks names up on a signal, and then ignores signals for 5 s. */
export class ModelImex implements ImexProcess {
  readonly pid = 1;
  readonly ended: Promise<string>;
  readonly nodeID: number | undefined;
  state: 'starting' | 'ready' | 'stopping' | 'ended' = 'starting';
  /** As it last looked them up. */
  addresses: Addresses;
  readonly #environment: Environment;
  readonly #hooks: ImexHooks;
  #resolve: (exit: string) => void = () => {};
  #signalledAt = -Infinity;

  constructor(environment: Environment, hooks: ImexHooks) {
    this.#environment = environment;
    this.#hooks = hooks;
    this.addresses = hooks.readHosts();
    this.nodeID = [...this.addresses].sort(([a], [b]) => a - b).find(([, address]) => address === hooks.address)?.[0];
    this.ended = new Promise((resolve) => {
      this.#resolve = resolve;
    });
    if (this.nodeID === undefined) environment.fail(`IMEX was started without ${hooks.address} in the hosts file`);
    environment.time.after(environment.random() * 200, () => {
      if (this.state !== 'starting') return;
      this.state = 'ready';
      environment.touch();
      hooks.onLine('up');
    });
  }

  refreshPeers(): void {
    const { now } = this.#environment.time;
    if (this.state === 'starting') this.#environment.fail('IMEX was signalled before it was up');
    if (now - this.#signalledAt < DEAF_MS) return;
    this.#signalledAt = now;
    this.addresses = this.#hooks.readHosts();
  }

  stop(): void {
    if (this.state === 'ended') return;
    this.state = 'stopping';
    this.#hooks.onStop(this);
    this.#environment.touch();
    this.#environment.time.after(this.#environment.random() * 100, () => this.end());
  }

  end(): void {
    this.state = 'ended';
    this.#resolve('it ended');
    this.#environment.touch();
  }
}

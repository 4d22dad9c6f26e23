import type { ImexProcess } from '@compute-domains/daemon/imex/process';
import type { Identity } from '@compute-domains/daemon/membership/identity';
import type { DaemonPod } from './daemon-pod.ts';
import type { Environment } from './environment.ts';
import type { Addresses } from './workspace.ts';

export interface ImexOptions {
  readonly self: Identity;
  /** The position in the journal at which its daemon began to serve the domain. */
  readonly servedSince: number;
  readonly pod: DaemonPod;
  readonly onLine: (line: string) => void;
  /** It must call `tell` when the daemon can hear of the end. */
  readonly onEnd: (tell: () => void) => void;
}

const DEAF_MS = 5000;

/** An IMEX process: it fixes its node ID at start, looks names up on a signal, and then ignores signals for 5 s. */
export class ModelImex implements ImexProcess {
  readonly pid = 1;
  readonly ended: Promise<string>;
  readonly nodeID: number | undefined;
  readonly self: Identity;
  readonly pod: DaemonPod;
  readonly servedSince: number;
  state: 'starting' | 'ready' | 'stopping' | 'ended' = 'starting';
  /** As it last looked them up. */
  addresses: Addresses;
  readonly #environment: Environment;
  readonly #options: ImexOptions;
  #resolve: (exit: string) => void = () => {};
  #signalledAt = -Infinity;

  constructor(environment: Environment, options: ImexOptions) {
    const { self, pod } = options;
    this.#environment = environment;
    this.#options = options;
    this.self = self;
    this.pod = pod;
    this.servedSince = options.servedSince;
    this.addresses = pod.workspace.hosts;
    this.nodeID = [...this.addresses].sort(([a], [b]) => a - b).find(([, address]) => address === self.podIP)?.[0];
    this.ended = new Promise((resolve) => {
      this.#resolve = resolve;
    });
    if (this.nodeID === undefined) environment.fail(`IMEX was started without ${self.podIP} in the hosts file`);
    this.checkFiles();
    pod.workspace.files.set('state', self);
    environment.imexJudge.onStart(this);
    environment.time.after(environment.random() * 200, () => {
      if (this.state !== 'starting') return;
      this.state = 'ready';
      environment.touch();
      options.onLine('up');
    });
  }

  get isRunning(): boolean {
    return this.state === 'starting' || this.state === 'ready';
  }

  /** It can read its files at any time, so call this after each write. */
  checkFiles(): void {
    if (this.state !== 'ended') this.#environment.imexJudge.onRead(this);
  }

  refreshPeers(): void {
    const { now } = this.#environment.time;
    if (this.state === 'starting') this.#environment.fail('IMEX was signalled before it was up');
    if (now - this.#signalledAt < DEAF_MS) return;
    this.#signalledAt = now;
    this.addresses = this.pod.workspace.hosts;
  }

  stop(): void {
    if (this.state === 'ended') return;
    this.#environment.imexJudge.onStop(this);
    this.state = 'stopping';
    this.#environment.touch();
    this.#environment.time.after(this.#environment.random() * 100, () => this.end());
  }

  end(): void {
    this.state = 'ended';
    this.#options.onEnd(() => this.#resolve('it ended'));
    this.#environment.touch();
  }
}

import { fixedDomainDaemon } from '@compute-domains/daemon/fixed-domain';
import type { Imex } from '@compute-domains/daemon/imex/imex';
import { cliqueRef, type Identity } from '@compute-domains/daemon/membership/identity';
import { Resident } from '@compute-domains/daemon/resident/resident';
import type { Daemon as ShippedDaemon } from '@compute-domains/daemon/service';
import type { DaemonPod } from './daemon-pod.ts';
import type { Environment } from './environment.ts';
import { INJECTED } from './fixtures.ts';
import { ModelImex } from './imex.ts';
import type { Stored } from './model-store.ts';
import { Program } from './program.ts';

const NO_METRICS = { countRestart() {}, countSignal() {}, timeReconcile() {}, forgetDomain() {} };

/** One run of the daemon's container: the daemon that ships, over a model of IMEX and of its files. */
export class Daemon extends Program {
  readonly pod: DaemonPod;
  readonly shipped: ShippedDaemon;
  /** The latest process. */
  imex: ModelImex | undefined;
  /** The next line that it logs throws instead, in whichever of its loops that is. */
  throwsNext = false;
  readonly #environment: Environment;
  /** Its latest service, and the position in the journal at which that began. */
  #latest: { readonly self: Identity; readonly position: number } | undefined;

  constructor(pod: DaemonPod, environment: Environment, onChange: () => void) {
    const { self, workspace, fixedDomainUID } = pod;
    super(self.podName, environment, () => ({
      kind: 'daemon',
      nodeName: self.nodeName,
      ready: this.imex?.state === 'ready' ? this.imex : undefined,
    }));
    this.pod = pod;
    this.#environment = environment;
    this.clock.onTimer = onChange;
    this.onLine = (message, fields) => {
      if (!this.throwsNext || fields?.source === 'imex' || fields?.part || !this.isWorking) return;
      this.throwsNext = false;
      throw new Error(`${INJECTED} in "${message}"`);
    };
    workspace.onService = (identity) => {
      this.#latest = { self: identity, position: environment.server.journal.length };
    };
    workspace.onWrite = () => this.imex?.checkFiles();
    const { client, clock, log } = this;
    const { random } = environment;
    const imex = this.#imexPrograms();
    const parts = { client, clock, log, random, imex, metrics: NO_METRICS, peerCheckIntervalMs: 3_600_000 };
    this.shipped =
      fixedDomainUID === undefined
        ? new Resident({ ...parts, self, workspace, healthChecks: environment.healthChecks?.(self.nodeName) })
        : fixedDomainDaemon({
            ...parts,
            self: { ...self, domainUID: fixedDomainUID, domainLabel: '' },
            filesFor: (identity) => workspace.filesFor(identity),
          });
    const main = this.shipped.run(this.sigterm.signal).then((standing) => {
      environment.reach(standing === 'gone' ? 'daemon outlived its pod' : 'daemon left cleanly');
    });
    this.follow(main, onChange);
  }

  /** Who it is in the domain that it serves. */
  get serving(): Identity | undefined {
    return this.shipped.service && this.#latest?.self;
  }

  get isWorking(): boolean {
    const { shipped } = this;
    return !this.hasExited && ![shipped.whyNotReady(), shipped.service?.whyNotReady()].includes('shutting down');
  }

  get clique(): Stored | undefined {
    return this.serving && this.#environment.server.get(cliqueRef(this.serving));
  }

  /** The node ID of its IMEX, if that is ready and belongs to the domain. */
  readyIndexIn(domainUID: string | undefined): number | undefined {
    return this.imex?.state === 'ready' && this.imex.self.domainUID === domainUID ? this.imex.nodeID : undefined;
  }

  /** A frozen daemon hears of it only when it wakes. */
  crashImex(): void {
    const { imex } = this;
    this.clock.after(0, () => imex?.end());
  }

  override kill(): void {
    super.kill();
    if (this.imex) this.imex.state = 'ended';
    this.#environment.touch();
  }

  #imexPrograms(): Imex {
    return {
      start: (onLine) => {
        if (this.imex && this.imex.state !== 'ended') this.#environment.fail(`${this.name} started a second IMEX`);
        if (!this.#latest) throw new Error('IMEX was started without its files');
        this.imex = new ModelImex(this.#environment, {
          self: this.#latest.self,
          servedSince: this.#latest.position,
          pod: this.pod,
          onLine: (line) => void this.clock.after(0, () => onLine(line)),
          onEnd: (tell) => void this.clock.after(0, tell),
        });
        return this.imex;
      },
      probe: () => {
        const answer =
          this.imex?.state === 'ready'
            ? ({ kind: 'ready' } as const)
            : ({ kind: 'failed', message: 'no answer' } as const);
        return new Promise((resolve) => this.clock.after(5, () => resolve(answer)));
      },
      queryLinks: async () => ({ kind: 'failed', message: 'links are not modelled' }),
    };
  }
}

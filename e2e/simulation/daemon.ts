import { FabricNode } from '@compute-domains/daemon/fabric-node';
import type { ImexFiles } from '@compute-domains/daemon/files';
import type { Imex } from '@compute-domains/daemon/imex/imex';
import { cliqueRef, type Identity } from '@compute-domains/daemon/membership/identity';
import { PODS } from '@compute-domains/kube/client/resource';
import type { Environment } from './environment.ts';
import { INJECTED } from './fixtures.ts';
import { ModelImex } from './imex.ts';
import type { Stored } from './model-store.ts';
import { Program } from './program.ts';

/** One run of the daemon's container: the daemon that ships, over a model of IMEX and of the hosts file. */
export class Daemon extends Program {
  readonly self: Identity;
  readonly node: FabricNode;
  /** The latest process. */
  imex: ModelImex | undefined;
  hosts: ReadonlyMap<number, string> = new Map();
  filesFailUntil = 0;
  /** The next line that it logs throws instead, in whichever of its loops that is. */
  throwsNext = false;
  readonly #environment: Environment;
  readonly #startedAt: number;

  constructor(self: Identity, environment: Environment, onChange: () => void) {
    super(self.podName, environment, () => ({ kind: 'daemon', nodeName: self.nodeName, readyIndex: this.readyIndex }));
    this.self = self;
    this.#environment = environment;
    this.#startedAt = environment.server.journal.length;
    this.onLine = (message, fields) => {
      onChange();
      if (!this.throwsNext || fields?.source === 'imex' || fields?.part || !this.isWorking) return;
      this.throwsNext = false;
      throw new Error(`${INJECTED} in "${message}"`);
    };
    const { client, clock, log } = this;
    this.node = new FabricNode({
      self,
      client,
      clock,
      log,
      random: environment.random,
      imex: this.#imexPrograms(),
      files: this.#files(),
      metrics: { countRestart() {}, countSignal() {}, timeReconcile() {} },
      peerCheckIntervalMs: 3_600_000,
    });
    const main = this.node.run(this.sigterm.signal).then((standing) => {
      environment.reach(standing === 'gone' ? 'daemon outlived its pod' : 'daemon left cleanly');
    });
    this.follow(main, onChange);
  }

  get readyIndex(): number | undefined {
    return this.imex?.state === 'ready' ? this.imex.nodeID : undefined;
  }

  get isWorking(): boolean {
    return !this.hasExited && this.node.whyNotReady() !== 'shutting down';
  }

  get pod(): Stored | undefined {
    return this.#environment.server.get({ resource: PODS, name: this.self.podName });
  }

  get clique(): Stored | undefined {
    return this.#environment.server.get(cliqueRef(this.self));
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
        const onStop = (imex: ModelImex): void => this.#judgeStop(imex);
        const hear = (line: string): void => void this.clock.after(0, () => onLine(line));
        this.imex = new ModelImex(this.#environment, {
          address: this.self.podIP,
          readHosts: () => this.hosts,
          onLine: hear,
          onStop,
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

  #files(): ImexFiles {
    return {
      syncConfig: () => false,
      syncNodes: () => false,
      syncHosts: (addresses) => {
        if (this.#environment.time.now < this.filesFailUntil) throw new Error(INJECTED);
        const isSame =
          addresses.size === this.hosts.size && [...addresses].every(([slot, ip]) => this.hosts.get(slot) === ip);
        this.hosts = addresses;
        return !isSame;
      },
    };
  }

  /** Only a shutdown, or the loss of its index to someone else, excuses stopping IMEX. */
  #judgeStop({ nodeID }: ModelImex): void {
    const { nodeName, podIP } = this.self;
    const isPodEnding = !this.pod || this.pod.metadata.deletionTimestamp !== undefined;
    if (this.sigterm.signal.aborted || isPodEnding) return;
    const { name } = cliqueRef(this.self);
    const { journal } = this.#environment.server;
    const versions = journal.flatMap(({ after }, position) =>
      after?.metadata.name === name ? { position, entries: after.daemons ?? [] } : [],
    );
    const since = Math.max(
      0,
      versions.findLastIndex(({ position }) => position < this.#startedAt),
    );
    const entries = versions.slice(since).map((version) => version.entries);
    const joined = entries.findIndex((all) =>
      all.some(({ ipAddress, index }) => ipAddress === podIP && index === nodeID),
    );
    const wasDisplaced = entries
      .slice(joined)
      .flat()
      .some((entry) =>
        entry.nodeName === nodeName ? entry.ipAddress !== podIP || entry.index !== nodeID : entry.index === nodeID,
      );
    if (wasDisplaced) this.#environment.reach('index lost');
    else this.#environment.fail(`${nodeName} stopped IMEX although no one had taken index ${nodeID}`);
  }
}

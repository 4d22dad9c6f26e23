import type { ImexFiles } from '@compute-domains/daemon/files';
import type { Identity } from '@compute-domains/daemon/membership/identity';
import type { JobMark, Workspace } from '@compute-domains/daemon/resident/workspace';
import type { Environment } from './environment.ts';
import { INJECTED } from './fixtures.ts';

export type Addresses = ReadonlyMap<number, string>;

/** The kubelet plugin's directory, which outlasts the pods of its node. */
export interface NodeDirectory {
  jobMark?: JobMark | undefined;
}

/** The files of one daemon pod, which outlast its containers. Of most, the model keeps only whom they were written for. */
export class ModelWorkspace implements Workspace {
  /** `state` is IMEX's own record of its peers. No daemon overwrites it, so only a wipe removes it. */
  readonly files = new Map<'config' | 'nodes' | 'hosts' | 'state', Identity>();
  hosts: Addresses = new Map();
  failsUntil = 0;
  /** Called when the daemon prepares to serve a domain, and after each write. */
  onService: (self: Identity) => void = () => {};
  onWrite: () => void = () => {};
  readonly #environment: Environment;
  readonly #directory: NodeDirectory;

  constructor(environment: Environment, directory: NodeDirectory) {
    this.#environment = environment;
    this.#directory = directory;
  }

  filesFor(self: Identity): ImexFiles {
    this.onService(self);
    const write = (file: 'config' | 'nodes' | 'hosts'): boolean => {
      const hasChanged = this.files.get(file) !== self;
      this.files.set(file, self);
      this.onWrite();
      return hasChanged;
    };
    return {
      syncConfig: () => write('config'),
      syncNodes: () => write('nodes'),
      syncHosts: (addresses) => {
        this.#failIfBroken();
        const isSame =
          addresses.size === this.hosts.size && [...addresses].every(([slot, ip]) => this.hosts.get(slot) === ip);
        this.hosts = addresses;
        return write('hosts') || !isSame;
      },
    };
  }

  wipe(): void {
    if (this.#environment.sabotage === 'wipe') return;
    this.#failIfBroken();
    this.files.clear();
    this.hosts = new Map();
  }

  readJobMark(): JobMark | undefined {
    return this.#directory.jobMark;
  }

  writeJobMark(mark: JobMark | undefined): void {
    this.#directory.jobMark = mark;
  }

  #failIfBroken(): void {
    if (this.#environment.time.now < this.failsUntil) throw new Error(INJECTED);
  }
}

import { type Clique, type Entry, parseClique } from '@compute-domains/api/clique';
import type { CallOptions, Client } from '@compute-domains/kube/client/client';
import { fieldEquals } from '@compute-domains/kube/client/resource';
import type { Write } from '@compute-domains/kube/client/write';
import { Informer } from '@compute-domains/kube/informer/informer';
import type { Dependencies } from '@compute-domains/service/dependencies';
import { Absentees } from './absentees.ts';
import { cliqueRef, type Identity } from './identity.ts';

export interface CliqueWatchOptions extends Dependencies {
  readonly self: Identity;
  readonly client: Client;
  readonly onChange: () => void;
}

/** While a clique forms, every member receives every version. Parsing them all would cost the cube of its size. */
const COALESCE_MS = 500;

/** What this daemon knows of its clique. */
export class CliqueWatch {
  readonly #options: CliqueWatchOptions;
  readonly #informer: Informer<Clique>;
  readonly #absentees: Absentees;

  constructor(options: CliqueWatchOptions) {
    const { self, clock, onChange } = options;
    const { resource, namespace, name } = cliqueRef(self);
    this.#options = options;
    this.#absentees = new Absentees(self.nodeName, clock, onChange);
    this.#informer = new Informer({
      ...options,
      selection: { resource, namespace, fieldSelector: fieldEquals('metadata.name', name) },
      parse: parseClique,
      coalesceMs: COALESCE_MS,
      indexBy: () => name,
      onChange: (_name, before, after) => {
        this.#absentees.follow(before, after);
        onChange();
      },
      onSync: onChange,
    });
  }

  get synced(): boolean {
    return this.#informer.synced;
  }

  get clique(): Clique | undefined {
    return this.#informer.get(cliqueRef(this.#options.self));
  }

  /** The peers that lost their entries when the clique was deleted, and are probably on their way back. */
  get absentees(): readonly Entry[] {
    return this.#absentees.entries;
  }

  run(signal: AbortSignal): Promise<void> {
    return this.#informer.run(signal);
  }

  refresh(signal: AbortSignal): Promise<void> {
    return this.#informer.refresh(cliqueRef(this.#options.self), { signal });
  }

  /** Sends a write to the clique, and returns the clique as it was stored. */
  async write(write: Write, call: CallOptions): Promise<Clique> {
    return this.#informer.absorb(await this.#options.client.write(write, call));
  }
}

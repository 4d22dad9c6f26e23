import { compareText } from '@compute-domains/api/text';
import { hasCode } from '@compute-domains/kube/client/api-error';
import type { Client, List, Selection } from '@compute-domains/kube/client/client';
import { fieldEquals, type KubeObject, type ObjectRef } from '@compute-domains/kube/client/resource';
import { Informer } from '@compute-domains/kube/informer/informer';
import { systemClock as clock } from '@compute-domains/service/clock';
import { silentLogger } from '@compute-domains/service/log';
import { Wakeup } from '@compute-domains/service/wakeup';
import { keyOf } from '../state/controllers.ts';
import { parseMeta } from '../state/metadata.ts';
import { listIfAllowed, type Reader } from './access.ts';

interface Watch {
  readonly informer: Informer<KubeObject & { readonly raw: unknown }>;
  readonly stop: AbortController;
  readonly firstAnswer: Promise<void>;
  fault: unknown;
  isUsed: boolean;
}

/** Lists each selection once and then watches it, so that asking the same question again costs no request. */
export class WatchingReader implements Reader {
  readonly changed: Wakeup = new Wakeup(clock);
  readonly #client: Client;
  readonly #watches = new Map<string, Watch>();
  readonly #served = new Map<string, boolean>();

  constructor(client: Client) {
    this.#client = client;
  }

  async list<T>(selection: Selection, parse: (raw: unknown) => T | undefined): Promise<List<T>> {
    const key = JSON.stringify(selection);
    const watch = this.#watches.get(key) ?? this.#start(selection);
    this.#watches.set(key, watch);
    watch.isUsed = true;
    await watch.firstAnswer;
    if (watch.fault) throw watch.fault;
    const objects = watch.informer.byIndex('').sort((a, b) => compareText(keyOf(a.metadata), keyOf(b.metadata)));
    return {
      items: objects.flatMap(({ raw }) => [parse(raw)]).filter((item) => item !== undefined),
      resourceVersion: '',
    };
  }

  /** A user may be allowed to get an object and not to list it. It is then read each time. */
  async get(ref: ObjectRef): Promise<unknown> {
    const selection = {
      resource: ref.resource,
      namespace: ref.namespace,
      fieldSelector: fieldEquals('metadata.name', ref.name),
    };
    const found = await listIfAllowed(this, selection, (raw) => raw);
    return found ? found[0] : this.#client.get(ref);
  }

  async serves(apiVersion: string): Promise<boolean> {
    const isServed = this.#served.get(apiVersion) ?? (await this.#client.serves(apiVersion));
    this.#served.set(apiVersion, isServed);
    return isServed;
  }

  /** Ends the watches that nothing has read since the last call. */
  sweep(): void {
    for (const [key, watch] of this.#watches) {
      if (!watch.isUsed && this.#watches.delete(key)) watch.stop.abort();
      watch.isUsed = false;
    }
  }

  close(): void {
    for (const { stop } of this.#watches.values()) stop.abort();
  }

  #start(selection: Selection): Watch {
    let answered = (): void => {};
    let refusals = 0;
    const onSync = (fault: unknown): void => {
      // A user who may list and not watch is refused once after each list. The informer then lists every few seconds.
      refusals = hasCode(fault, 403, 404) ? refusals + 1 : 0;
      const isRefused = refusals > (watch.informer.synced ? 1 : 0);
      watch.fault = refusals === 0 || isRefused ? fault : undefined;
      if (isRefused && !watch.informer.synced) watch.stop.abort();
      answered();
      this.changed.ring();
    };
    const watch: Watch = {
      informer: new Informer({
        ...{ client: this.#client, clock, random: Math.random, log: silentLogger, selection, onSync },
        parse: (raw) => ({ metadata: parseMeta(raw), raw }),
        indexBy: () => '',
        onChange: this.changed.ring,
      }),
      stop: new AbortController(),
      firstAnswer: new Promise((resolve) => {
        answered = resolve;
      }),
      fault: undefined,
      isUsed: true,
    };
    void watch.informer.run(watch.stop.signal);
    return watch;
  }
}

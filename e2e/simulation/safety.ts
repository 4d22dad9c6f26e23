import type { StatusNode } from '@compute-domains/api/domain';
import { CLIQUES, DOMAIN_LABEL, DOMAINS } from '@compute-domains/api/names';
import { LEASES } from '@compute-domains/kube/client/resource';
import type { Daemon } from './daemon.ts';
import type { Author, Environment } from './environment.ts';
import { MAX_NODES } from './fixtures.ts';
import type { Change, ModelStore } from './model-store.ts';
import { podBacks } from './readiness.ts';

/** A leader has withdrawn this row, and its pod has not been Ready since. */
interface Withdrawal {
  readonly domainUID: string;
  readonly row: StatusNode;
  readonly by: string;
  readonly at: number;
}

/** Judges each change that a program makes, against what is true at that moment and not what the program believed. */
export class Safety {
  readonly #environment: Environment;
  readonly #server: ModelStore;
  readonly #hasLeader: boolean;
  /** `domain node address index` of every IMEX whose daemon has reported it ready. */
  readonly #onceReady = new Set<string>();
  #withdrawals: Withdrawal[] = [];

  constructor(environment: Environment, hasLeader: boolean) {
    this.#environment = environment;
    this.#server = environment.server;
    this.#hasLeader = hasLeader;
  }

  /** Call it after anything has changed. */
  update(): void {
    this.#withdrawals = this.#withdrawals.filter(({ domainUID, row }) => !podBacks(this.#server, domainUID, row));
  }

  forgetWithdrawals(): void {
    this.#withdrawals = [];
  }

  #require(holds: boolean | undefined, message: string): void {
    if (!holds) this.#environment.fail(message);
  }

  check(author: Author, change: Change, daemons: readonly Daemon[]): void {
    const { plural, after } = change;
    if (plural === CLIQUES.plural && after) this.#checkClique(author, change, daemons);
    if (plural === DOMAINS.plural && after && author.kind === 'controller') this.#checkStatus(author, change);
  }

  #checkClique(author: Author, { before, after }: Change, daemons: readonly Daemon[]): void {
    const uid = after?.metadata.labels?.[DOMAIN_LABEL];
    const [old, entries] = [before?.daemons ?? [], after?.daemons ?? []];
    this.#require(new Set(entries.map(({ index }) => index)).size === entries.length, 'two entries share an index');
    this.#require(new Set(entries.map(({ nodeName }) => nodeName)).size === entries.length, 'a node has two entries');
    for (const entry of entries) {
      const { nodeName, ipAddress, index = -1, status } = entry;
      this.#require(index >= 0 && index < MAX_NODES, `${nodeName} has index ${index}`);
      const was = old.find((other) => other.nodeName === nodeName);
      if (was?.ipAddress === ipAddress && was.index === index && was.status === status) continue;
      if (author.kind === 'controller') {
        this.#require(
          was?.ipAddress === ipAddress && was.index === index,
          `the controller wrote an entry for ${nodeName}`,
        );
        this.#require(status !== 'Ready', `the controller made ${nodeName} Ready`);
        continue;
      }
      this.#require(author.nodeName === nodeName, `${author.nodeName} changed the entry of ${nodeName}`);
      const isBacked = author.ready?.nodeID === index && author.ready.self.domainUID === uid;
      this.#require(status !== 'Ready' || isBacked, `${nodeName} is Ready without a ready IMEX`);
      if (status === 'Ready') this.#onceReady.add(`${uid} ${nodeName} ${ipAddress} ${index}`);
    }
    for (const { nodeName, ipAddress, status, reason } of old.filter(
      (was) => !entries.some((e) => e.nodeName === was.nodeName),
    )) {
      if (author.kind === 'daemon') {
        this.#require(author.nodeName === nodeName, `${author.nodeName} changed the entry of ${nodeName}: it is gone`);
        // A removal can land late, when the daemon serves the domain again.
        const runsImex = (daemon: Daemon): boolean =>
          daemon.pod.self.podIP === ipAddress && daemon.readyIndexIn(uid) !== undefined;
        this.#require(status !== 'Ready', `${nodeName} removed its entry while that was Ready`);
        this.#require(!reason || !daemons.some(runsImex), `${nodeName} removed its entry under a ready IMEX`);
        continue;
      }
      const isAuthor = ({ pod: { self, domainUID } }: Daemon): boolean =>
        domainUID === uid &&
        self.podIP === ipAddress &&
        Boolean(before?.metadata.ownerReferences?.some((o) => o.uid === self.podUID));
      this.#require(!daemons.some(isAuthor), `the entry of the live daemon on ${nodeName} was pruned`);
    }
  }

  #checkStatus({ identity, sentAt }: Author & { kind: 'controller' }, { before, after }: Change): void {
    const domainUID = after?.metadata.uid ?? '';
    const rows = after?.status?.nodes ?? [];
    this.#require(new Set(rows.map(({ name }) => name)).size === rows.length, 'the status lists a node twice');
    for (const { name, ipAddress, index, status } of rows) {
      if (status === 'Ready')
        this.#require(this.#onceReady.has(`${domainUID} ${name} ${ipAddress} ${index}`), `${name} was never ready`);
      else this.#require(after?.status?.status !== 'Ready', `the domain is Ready while ${name} is not`);
    }

    const readyIn = (all: readonly StatusNode[] = []): string[] =>
      all.filter(({ status }) => status === 'Ready').map(({ ipAddress }) => ipAddress);
    const [were, are] = [readyIn(before?.status?.nodes), readyIn(rows)];
    for (const { row, by, at } of this.#withdrawals.filter((each) => each.domainUID === domainUID)) {
      const isGrantedAgain =
        are.includes(row.ipAddress) && !were.includes(row.ipAddress) && by !== identity && sentAt > at;
      this.#require(!isGrantedAgain, `a new leader made ${row.name} Ready again from a stale cache`);
    }
    if (!this.#hasLeader || this.#server.list(LEASES)[0]?.spec?.holderIdentity !== identity) return;
    for (const row of before?.status?.nodes ?? []) {
      if (row.status === 'Ready' && !are.includes(row.ipAddress))
        this.#withdrawals.push({ domainUID, row, by: identity, at: this.#environment.time.now });
    }
  }
}

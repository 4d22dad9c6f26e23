import assert from 'node:assert';
import { CLIQUES, DOMAIN_LABEL, DOMAINS } from '@compute-domains/api/names';
import { DAEMON_SETS, NODES } from '@compute-domains/kube/client/resource';
import type { Daemon } from './daemon.ts';
import type { Change, ModelStore } from './model-store.ts';
import { type Author, DOMAIN, DOMAIN_UID, MAX_NODES, TEMPLATES } from './stage.ts';

/** Judges each change that a program makes, against what is true at that moment and not what the program believed. */
export class Safety {
  readonly #server: ModelStore;
  /** `node address index` of every IMEX whose daemon has reported it ready. */
  readonly #onceReady = new Set<string>();

  constructor(server: ModelStore) {
    this.#server = server;
  }

  check(author: Author, change: Change, daemons: readonly Daemon[]): void {
    const { plural, before, after } = change;
    const isDomainLive =
      this.#server.get(DOMAIN) !== undefined && !this.#server.get(DOMAIN)?.metadata.deletionTimestamp;
    if (plural === CLIQUES.plural && after) this.#checkClique(author, change, daemons);
    if (plural === DOMAINS.plural && after) this.#checkStatus(change);
    if (plural === NODES.plural) {
      assert(before?.metadata.labels?.[DOMAIN_LABEL] === DOMAIN_UID, "another domain's node label was removed");
      assert(!isDomainLive, 'a node of a live domain was unlabelled');
    }
    const isDeletion = before && !before.metadata.deletionTimestamp && (!after || after.metadata.deletionTimestamp);
    if (isDeletion && [CLIQUES, DAEMON_SETS, TEMPLATES].some((resource) => resource.plural === plural)) {
      assert(!isDomainLive, `${plural} of a live domain were deleted`);
    }
  }

  #checkClique(author: Author, { before, after }: Change, daemons: readonly Daemon[]): void {
    const [old, entries] = [before?.daemons ?? [], after?.daemons ?? []];
    assert(new Set(entries.map(({ index }) => index)).size === entries.length, 'two entries share an index');
    assert(new Set(entries.map(({ nodeName }) => nodeName)).size === entries.length, 'a node has two entries');
    for (const entry of entries) {
      const { nodeName, ipAddress, index = -1, status } = entry;
      assert(index >= 0 && index < MAX_NODES, `${nodeName} has index ${index}`);
      const was = old.find((other) => other.nodeName === nodeName);
      if (was?.ipAddress === ipAddress && was.index === index && was.status === status) continue;
      if (author.kind === 'controller') {
        assert(was?.ipAddress === ipAddress && was.index === index, `the controller wrote an entry for ${nodeName}`);
        assert(status !== 'Ready', `the controller made ${nodeName} Ready`);
        continue;
      }
      assert(author.nodeName === nodeName, `${author.nodeName} changed the entry of ${nodeName}`);
      assert(status !== 'Ready' || author.readyIndex === index, `${nodeName} is Ready without a ready IMEX`);
      if (status === 'Ready') this.#onceReady.add(`${nodeName} ${ipAddress} ${index}`);
    }
    for (const { nodeName, ipAddress } of old.filter((was) => !entries.some((e) => e.nodeName === was.nodeName))) {
      if (author.kind === 'daemon') {
        assert(author.nodeName === nodeName, `${author.nodeName} changed the entry of ${nodeName}: it is gone`);
        continue;
      }
      const isAuthor = ({ self, hasPod }: Daemon): boolean =>
        hasPod &&
        self.podIP === ipAddress &&
        Boolean(before?.metadata.ownerReferences?.some((o) => o.uid === self.podUID));
      assert(!daemons.some(isAuthor), `the entry of the live daemon on ${nodeName} was pruned`);
    }
    for (const daemon of daemons) daemon.displaced ||= daemon.isDisplacedIn(after);
  }

  #checkStatus({ after }: Change): void {
    const rows = after?.status?.nodes ?? [];
    assert(new Set(rows.map(({ name }) => name)).size === rows.length, 'the status lists a node twice');
    for (const { name, ipAddress, index, status } of rows) {
      if (status === 'Ready') assert(this.#onceReady.has(`${name} ${ipAddress} ${index}`), `${name} was never ready`);
      else assert(after?.status?.status !== 'Ready', `the domain is Ready while ${name} is not`);
    }
  }
}

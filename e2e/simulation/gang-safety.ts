import assert from 'node:assert';
import { isDeepStrictEqual } from 'node:util';
import { hasFinalizer } from '@compute-domains/api/children';
import { AUTOMATIC_LABEL, DOMAIN_LABEL, DOMAINS, HINT_LABEL } from '@compute-domains/api/names';
import type { Author } from './environment.ts';
import { CHILDREN, GANG_NAMESPACE, TEMPLATES } from './fixtures.ts';
import { type GangPod, refOf } from './gang.ts';
import { type Change, isDeletion, type Stored } from './model-store.ts';
import type { World } from './world.ts';

/** A pod that is created while the reply to the last look at the pods is on its way cannot be known of. */
const REPLY_MS = 50;

/** Judges what the controllers do to the domains of labelled pods. */
export class GangSafety {
  readonly #world: World;
  /** Every domain that a gang has had, by UID, and when it was last deleted. */
  readonly #deletedAt = new Map<string, number>();

  constructor(world: World) {
    const { server, time } = world;
    this.#world = world;
    server.subscribe(DOMAINS.plural, () => {
      const change = server.history.at(-1);
      const metadata = (change?.after ?? change?.before)?.metadata;
      if (!change || metadata?.namespace !== GANG_NAMESPACE) return;
      if (!change.before) this.#deletedAt.set(metadata.uid, Infinity);
      else if (isDeletion(change)) this.#deletedAt.set(metadata.uid, time.now);
    });
  }

  /** Whether a change is to a gang's domain, or to one of that domain's children. */
  concerns({ before, after }: Change): boolean {
    const metadata = (before ?? after)?.metadata;
    return this.#deletedAt.has(metadata?.labels?.[DOMAIN_LABEL] ?? metadata?.uid ?? '');
  }

  check(author: Author, change: Change): void {
    const { plural, before, after } = change;
    if (author.kind !== 'controller' || !before) return;
    if (plural !== DOMAINS.plural) {
      if (isDeletion(change)) this.#checkTeardown(before);
    } else if (this.#isUsers(before)) {
      const [was, is] = [before, after].map((domain) => {
        const { labels, annotations, ownerReferences, deletionTimestamp } = domain?.metadata ?? {};
        return [labels, annotations, ownerReferences, deletionTimestamp];
      });
      if (!isDeepStrictEqual(was, is)) this.#world.fail("a user's domain was adopted or deleted");
    } else if (isDeletion(change)) {
      this.#world.reach('automatic domain deleted');
      const pod = this.#pods.find(({ domainName }) => domainName === before.metadata.name);
      // A controller that was frozen since the pod's creation may have looked at the pods before that.
      const isTooLate =
        pod?.waitedInVain && (author.frozenUntil >= pod.createdAt || pod.createdAt >= author.sentAt - REPLY_MS);
      if (pod && !isTooLate) this.#world.fail(`the domain of ${pod.name} was deleted`);
    }
  }

  /** For a world that has come to rest. */
  checkConvergence(): void {
    const { server, gangs } = this.#world;
    for (const { name, domainName, domainUID } of this.#pods) {
      const domain = server.get(refOf(DOMAINS, domainName));
      const templateUID = server.get(refOf(TEMPLATES, domainName))?.metadata.labels?.[DOMAIN_LABEL];
      assert(domain, `${name} has no domain`);
      if (domain.metadata.deletionTimestamp) this.#world.reach('queued pod held its domain');
      assert(templateUID === domain.metadata.uid, `${name} has no claim template`);
      assert(domainUID === domain.metadata.uid, `the claim of ${name} names a domain that is gone`);
      this.#world.reach(this.#isUsers(domain) ? "user's domain had the name" : 'labelled pod has its domain');
    }
    const domains = server.list(DOMAINS).filter(({ metadata }) => metadata.namespace === GANG_NAMESPACE);
    for (const domain of domains.filter((each) => !this.#isUsers(each))) {
      const { name, labels } = domain.metadata;
      assert(labels?.[AUTOMATIC_LABEL] === name, `${name} is not marked as automatic`);
      assert(
        this.#pods.some(({ domainName }) => domainName === name),
        `${name} outlived its pods`,
      );
    }
    const isDead = (uid = ''): boolean =>
      this.#deletedAt.has(uid) && !domains.some(({ metadata }) => metadata.uid === uid);
    for (const kind of CHILDREN.keys()) {
      const isLeft = server.list(kind).some(({ metadata }) => isDead(metadata.labels?.[DOMAIN_LABEL]));
      assert(!isLeft, `${kind.plural} outlived an automatic domain`);
    }
    for (const { node } of gangs)
      assert(!server.get(node)?.metadata.labels?.[HINT_LABEL], `${node.name} kept its hint`);
  }

  get #pods(): GangPod[] {
    return this.#world.gangs.flatMap(({ pod }) => pod ?? []);
  }

  #isUsers({ metadata }: Stored): boolean {
    return this.#world.gangs.some(({ usersDomains }) => usersDomains.has(metadata.uid));
  }

  /** A pod that is placed after the deletion may come just too late to hold it. */
  #checkTeardown(child: Stored): void {
    const uid = child.metadata.labels?.[DOMAIN_LABEL] ?? '';
    const domain = this.#world.server.list(DOMAINS).find(({ metadata }) => metadata.uid === uid);
    if (!domain || !hasFinalizer(domain)) return;
    const deletedAt = domain.metadata.deletionTimestamp ? (this.#deletedAt.get(uid) ?? Infinity) : Infinity;
    const isUsed = this.#pods.some(({ domainUID, placedAt }) => domainUID === uid && placedAt < deletedAt);
    if (isUsed) this.#world.fail(`${child.metadata.name} was deleted under a labelled pod`);
  }
}

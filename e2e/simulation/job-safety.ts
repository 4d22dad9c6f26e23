import { isDeepStrictEqual } from 'node:util';
import { hasFinalizer } from '@compute-domains/api/children';
import { CLIQUES, DOMAIN_LABEL, DOMAINS, HINT_LABEL, RESIDENT_LABEL, TARGET_LABEL } from '@compute-domains/api/names';
import { DAEMON_SETS, NODES, PODS } from '@compute-domains/kube/client/resource';
import type { Author } from './environment.ts';
import { CHILDREN, DOMAIN, DOMAIN_UID } from './fixtures.ts';
import { type Change, isDeletion } from './model-store.ts';
import { isProtected } from './shape.ts';
import type { World } from './world.ts';

/** Judges each change that a controller makes to what running jobs rest on: nodes, children and the jobs' own pods. */
export class JobSafety {
  readonly #world: World;
  #deletedAt = Infinity;

  constructor(world: World) {
    this.#world = world;
    world.server.subscribe(DOMAINS.plural, (change) => {
      const isOurs = change.before?.metadata.uid === DOMAIN_UID;
      if (isOurs && isDeletion(change)) this.#deletedAt = world.time.now;
    });
  }

  check(author: Author, change: Change): void {
    if (author.kind !== 'controller') return;
    const { plural, before } = change;
    if (plural === NODES.plural) this.#checkNode(change);
    if (plural === DAEMON_SETS.plural) this.#checkDaemonSet(change);
    if (plural === PODS.plural) this.#require(before?.status?.phase !== 'Running', 'a running pod was changed');
    if (isDeletion(change)) this.#checkDeletion(change);
  }

  /** Whether a pod that was placed before the domain's deletion holds it. One that is placed later may come just too late. */
  get isHeld(): boolean {
    const { server, shape, workloads } = this.#world;
    const domain = server.get(DOMAIN);
    const isUsed = workloads.some(
      ({ placed }) => placed?.domainUID === DOMAIN_UID && placed.placedAt < this.#deletedAt,
    );
    return isUsed && isProtected(shape) && domain !== undefined && hasFinalizer(domain);
  }

  /** What the loss of an adopted domain's DaemonSet, or of a daemon's pod, does to a job is judged where its IMEX is. */
  #checkDeletion({ plural, before }: Change): void {
    const labels = before?.metadata.labels ?? {};
    if (labels[RESIDENT_LABEL]) {
      this.#require(plural === PODS.plural, `the resident daemons' ${plural} were deleted`);
      if (!labels[DOMAIN_LABEL]) this.#world.reach('idle daemon replaced');
    } else if (plural === DAEMON_SETS.plural || labels[TARGET_LABEL] === 'Daemon') {
      if (!this.#world.server.get(DOMAIN)?.metadata.deletionTimestamp) this.#world.reach('adopted DaemonSet retired');
    } else if ([CLIQUES, ...CHILDREN].some((resource) => resource.plural === plural)) {
      this.#require(labels[DOMAIN_LABEL] === DOMAIN_UID, `another domain's ${plural} were deleted`);
      this.#checkTeardown(`${plural} were deleted`);
    }
  }

  #require(holds: boolean, message: string): void {
    if (!holds) this.#world.fail(message);
  }

  #checkNode({ before, after }: Change): void {
    const { server } = this.#world;
    const [was = {}, is = {}] = [before?.metadata.labels, after?.metadata.labels];
    if (was[HINT_LABEL] === DOMAIN_UID && !is[HINT_LABEL] && !server.get(DOMAIN)) this.#world.reach('dead hint swept');
    if (was[DOMAIN_LABEL] === is[DOMAIN_LABEL]) return;
    this.#require(is[DOMAIN_LABEL] === undefined, "the controller set the plugin's label");
    this.#require(was[DOMAIN_LABEL] === DOMAIN_UID, "another domain's node label was removed");
    this.#checkTeardown('a node was unlabelled');
  }

  #checkTeardown(what: string): void {
    const domain = this.#world.server.get(DOMAIN);
    if (!domain) return;
    this.#require(domain.metadata.deletionTimestamp !== undefined, `${what} while the domain was live`);
    this.#require(!this.isHeld, `${what} while a pod holds the protected domain`);
  }

  #checkDaemonSet({ before, after }: Change): void {
    if (!before || !after || isDeepStrictEqual(before.spec, after.spec)) return;
    this.#require(!after.metadata.labels?.[DOMAIN_LABEL], "an adopted domain's DaemonSet was changed");
    this.#require(after.spec?.updateStrategy?.type === 'OnDelete', 'a DaemonSet was rolled');
    if (this.#world.daemons.some(({ serving }) => serving)) this.#world.reach('busy DaemonSet updated');
  }
}

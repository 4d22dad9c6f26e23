/** Follows the scouts that have no node yet, and sends them on through their node labels. `pin.ts` says what a scout is. */
import { SCOUT_LABEL_PREFIX } from '@compute-domains/api/names';
import type { MemberPod } from '../automatic/member-pod.ts';
import { type CachedNode, rackOf } from '../cache/all-nodes.ts';
import type { Context } from '../context.ts';
import type { Step } from '../executor.ts';
import type { Gang, GangPod } from './blocks.ts';
import type { Fleet } from './fleet.ts';
import { BARRED, WELCOME } from './pin.ts';
import type { Decision } from './plan.ts';
import type { ClusterPod } from './pod.ts';
import { labelForScout } from './writes.ts';

/** The scheduler may have refused a pod only because its own cache was a moment behind. */
const FIRST_TRY_MS = 5000;
/** After a move the pod still shows its earlier refusal, and the scheduler can take 10 s to try it again. */
const LATER_TRY_MS = 15_000;
/** A pod that every rack has refused may never run, and each move rewrites the labels of two racks. */
const REPEATED_TRY_MS = 60_000;

interface Attempt {
  readonly rack: string;
  readonly endsAt: number;
}

export class Scouts {
  /** Whether the last call of `tidy` has seen any. */
  hasLabels = false;
  readonly #context: Context;
  readonly #labelsOf = new WeakMap<CachedNode, readonly string[]>();
  /** By a scout's UID, while the scheduler refuses it. */
  #attempts = new Map<string, Attempt>();
  /** By a gang's key. A new leader starts afresh from the rack that the labels name. */
  #refusals = new Map<string, Map<string, string>>();

  constructor(context: Context) {
    this.#context = context;
  }

  /** When the first attempt runs out. */
  get dueAt(): number {
    return [...this.#attempts.values()].reduce((first, { endsAt }) => Math.min(first, endsAt), Infinity);
  }

  /** Gives each scout the rack that it may take now, and each gang the racks that have refused its scouts. */
  review<G extends Gang>(gangs: readonly G[], fleet: Fleet): G[] {
    const [attempts, refusals] = [this.#attempts, this.#refusals];
    [this.#attempts, this.#refusals] = [new Map(), new Map()];
    const labelled = this.#labelledNodes();
    return gangs.map((gang) => {
      if (!gang.pods.some(({ state }) => state === 'scouting')) return gang;
      const refused = refusals.get(gang.key) ?? new Map<string, string>();
      this.#refusals.set(gang.key, refused);
      const pods = gang.pods.map((pod) => {
        if (pod.state !== 'scouting') return pod;
        const { uid } = pod.metadata;
        const rack = currentRack(pod, labelled.get(uid) ?? []);
        // The scheduler is right to refuse a pod while the job's former pods are still leaving its nodes.
        const isLeaving = rack && [...fleet.hostsIn(rack, pod.need, gang.domainUID)].some(({ room }) => room.isHeld);
        if (rack && !isLeaving) this.#judge(pod, rack, attempts.get(uid), refused);
        return { ...pod, rack };
      });
      return { ...gang, pods, refusals: refused };
    });
  }

  #judge(pod: GangPod, rack: string, earlier: Attempt | undefined, refused: Map<string, string>): void {
    if (pod.refusal === undefined) return;
    const now = this.#context.clock.now();
    const isOver = earlier?.rack === rack && earlier.endsAt <= now;
    if (isOver) {
      refused.delete(rack);
      refused.set(rack, pod.refusal);
    }
    const isFirst = rack === pod.firstRack && refused.size === 0;
    const endsAt = now + (refused.has(rack) ? REPEATED_TRY_MS : isFirst ? FIRST_TRY_MS : LATER_TRY_MS);
    this.#attempts.set(pod.metadata.uid, earlier?.rack === rack && !isOver ? earlier : { rack, endsAt });
  }

  /** The writes that move scouts, in two rounds: a scout must have lost its old rack before it gets a new one. */
  moves(decisions: readonly Decision[]): [closing: Step[], opening: Step[]] {
    const { allNodes } = this.#context.cache;
    const scouts = decisions.flatMap((decision) => decision.scouts);
    const labelled = scouts.length > 0 ? this.#labelledNodes() : undefined;
    const [closing, opening]: [Step[], Step[]] = [[], []];
    for (const { pod, rack } of scouts) {
      const { uid } = pod.metadata;
      const racks = [pod.firstRack, rack].flatMap((each) => (each ? allNodes.inRack(each) : []));
      for (const node of new Set([...(labelled?.get(uid) ?? []), ...racks])) {
        const [isFirst, isOpen] = [rackOf(node) === pod.firstRack, rackOf(node) === rack];
        const value = isFirst === isOpen ? undefined : isOpen ? WELCOME : BARRED;
        if (node.labels[SCOUT_LABEL_PREFIX + uid] !== value)
          (isOpen ? opening : closing).push(labelForScout(node, uid, value));
      }
    }
    return [closing, opening];
  }

  /**
   * The writes that remove the labels of the scouts that no longer wait. The kubelet checks a pod's node affinity again whenever it
   * restarts, so a scout that runs outside its first rack keeps its welcome on its own node.
   */
  tidy(labelledPods: () => readonly MemberPod[], members: ReadonlyMap<string, ClusterPod>): Step[] {
    const labelled = this.#labelledNodes();
    this.hasLabels = labelled.size > 0;
    const live =
      labelled.size > 0 ? labelledPods().filter(({ state }) => state !== 'failed' && state !== 'succeeded') : [];
    const byUID = new Map(live.map((pod) => [pod.metadata.uid, pod]));
    const removals = [...labelled].flatMap(([uid, nodes]) => {
      // Either watch of the pods may be behind the other.
      const pods = [byUID.get(uid), members.get(uid)].flatMap((pod) => pod ?? []);
      const isNeeded = ({ name, labels }: CachedNode): boolean =>
        pods.some(({ nodeName }) => !nodeName || (nodeName === name && labels[SCOUT_LABEL_PREFIX + uid] === WELCOME));
      return nodes.flatMap((node) => (isNeeded(node) ? [] : labelForScout(node, uid, undefined)));
    });
    // The scheduler may have bound a scout just as it was sent on.
    const repairs = [...members].flatMap(([uid, { nodeName = '', member }]) => {
      const node = member?.pin?.kind === 'scout' ? this.#context.cache.allNodes.get(nodeName) : undefined;
      const isUnwelcome = node && rackOf(node) !== member?.pin?.rack && !(SCOUT_LABEL_PREFIX + uid in node.labels);
      return isUnwelcome ? labelForScout(node, uid, WELCOME) : [];
    });
    return [...removals, ...repairs];
  }

  /** By a scout's UID. */
  #labelledNodes(): Map<string, CachedNode[]> {
    const byScout = new Map<string, CachedNode[]>();
    for (const node of this.#context.cache.allNodes.all) {
      const keys =
        this.#labelsOf.get(node) ?? Object.keys(node.labels).filter((key) => key.startsWith(SCOUT_LABEL_PREFIX));
      this.#labelsOf.set(node, keys);
      for (const uid of keys.map((key) => key.slice(SCOUT_LABEL_PREFIX.length))) {
        if (!byScout.get(uid)?.push(node)) byScout.set(uid, [node]);
      }
    }
    return byScout;
  }
}

function currentRack({ metadata, firstRack }: GangPod, labelled: readonly CachedNode[]): string | undefined {
  const welcoming = labelled.find(({ labels }) => labels[SCOUT_LABEL_PREFIX + metadata.uid] === WELCOME);
  return welcoming ? rackOf(welcoming) : labelled.length === 0 ? firstRack : undefined;
}

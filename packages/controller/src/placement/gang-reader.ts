import { DOMAINS } from '@compute-domains/api/names';
import { rackChoicesOf } from '@compute-domains/api/rack-choice';
import { hasCode } from '@compute-domains/kube/client/api-error';
import type { CallOptions } from '@compute-domains/kube/client/client';
import { withDeadline } from '@compute-domains/service/clock';
import { messageOf } from '@compute-domains/service/errors';
import * as v from 'valibot';
import type { Lookups } from '../automatic/lookups.ts';
import { getIfPresent } from '../automatic/owners.ts';
import { rackOf } from '../cache/all-nodes.ts';
import type { CachedDomain } from '../cache/projections.ts';
import type { Context } from '../context.ts';
import type { Gang, GangPod } from './blocks.ts';
import { needOf, readSurroundings, type Surroundings } from './needs.ts';
import { byPriorityAndAge, isUnderWay, type Turn } from './plan.ts';
import { heldRackOf, type Member } from './pod.ts';
import { rankInGang } from './ranks.ts';
import { fixedSize, type GangSize, gangSizeOf } from './size.ts';
import type { UsageWatch } from './usage-watch.ts';

export interface StoredGang extends Gang {
  readonly domain: CachedDomain;
  readonly part: string;
}

/** What only the API server can say of a gang. */
interface Reading extends Surroundings {
  readonly size: GangSize | undefined;
}

interface Memory {
  reading?: Reading;
  readAt: number;
  isReading?: boolean;
  hasFailed?: boolean;
  podCount: number;
  grewAt: number;
  /** How many pods it had released, and when that or the number of its pods last changed. */
  releasedCount: number;
  changedAt: number;
  readonly seenAt: number;
}

/** A workload can be scaled, and the pods that an affinity selects can move. A gang that has long been waiting is read less often. */
const READ_AGAIN_MS = { first: 5000, most: 60_000 };
/**
 * A size is only the workload's word, and a quota can refuse its other pods for ever. So nodes are kept for missing pods only for
 * a while. A gang that requires its rack gets time for a leader to pull its image, since its workers can go nowhere else.
 */
const STALLS_AFTER_MS = { required: 1_800_000, preferred: 30_000 };
/** Where nothing says how many pods there will be, the gang counts as whole once none has come or gone for this long. */
const QUIET_MS = 1000;
/** While a gang's owner is read and its domain created, it keeps its turn for this long. */
const KEEPS_TURN_MS = 1000;
/** A job that restarts, and only prefers a rack, waits this long for its former pods to leave: a usual grace period and a half. */
const AWAITS_FORMER_PODS_MS = 45_000;
const READ_LIMIT_MS = 20_000;

const ownerSchema = v.looseObject({ metadata: v.object({ uid: v.string() }) });

/** Puts gangs together from the watched pods. It reads their owners in the background, so that a slow read delays one gang only. */
export class GangReader {
  /** When the last call of `gangs` should be repeated, even if nothing changes. */
  dueAt = Infinity;
  readonly #context: Context;
  readonly #lookups: Pick<Lookups, 'gang'>;
  readonly #onRead: () => void;
  #memories = new Map<string, Memory>();

  constructor(context: Context, lookups: Pick<Lookups, 'gang'>, onRead: () => void) {
    this.#context = context;
    this.#lookups = lookups;
    this.#onRead = onRead;
  }

  /** It leaves out the gangs that need no node, and those of which too little is known so far. */
  gangs(usage: UsageWatch): StoredGang[] {
    const { cache, clock } = this.#context;
    const byKey = new Map<string, [Member, ...Member[]]>();
    for (const pod of usage.members.values() as Iterable<Member>) {
      const key = `${pod.metadata.namespace}/${pod.member.domainName}/${pod.member.part}`;
      if (!byKey.get(key)?.push(pod)) byKey.set(key, [pod]);
    }
    const [earlier, now] = [this.#memories, clock.now()];
    this.#memories = new Map();
    this.dueAt = Infinity;
    const ahead: Turn[] = [];
    const gangs = [...byKey].flatMap(([key, pods]): StoredGang | [] => {
      // The annotations of a pod that waits are newer than those of one that runs. Where they differ, the stricter holds.
      const waiting = pods.filter(({ member }) => member.gates === 'ours');
      const first = waiting.find(({ member }) => member.isRequired) ?? waiting[0] ?? pods[0];
      const { domainName: name, part, isRequired, segment } = first.member;
      const domain = cache.domains.informerIn().get({ namespace: first.metadata.namespace, name });
      const choice = domain && rackChoicesOf(domain.metadata).get(part);
      const isSettled = pods.every((pod) => usage.nodeOf(pod)) && pods.length >= (choice?.size ?? 0);
      if (isSettled ? !choice?.obstacle && !choice?.kept : pods.every(({ member }) => member.gates === 'others'))
        return [];

      const memory = earlier.get(key) ?? {
        readAt: -Infinity,
        podCount: 0,
        grewAt: now,
        releasedCount: 0,
        changedAt: now,
        seenAt: now,
      };
      this.#memories.set(key, memory);
      if (pods.length > memory.podCount) memory.grewAt = now;
      const releasedCount = pods.filter(({ member }) => member.gates === 'none').length;
      if (pods.length !== memory.podCount || releasedCount !== memory.releasedCount) memory.changedAt = now;
      Object.assign(memory, { podCount: pods.length, releasedCount });
      const quietMs = now - memory.changedAt;
      const readAgainMs = Math.min(READ_AGAIN_MS.most, Math.max(READ_AGAIN_MS.first, quietMs / 4));
      const { reading } = memory;
      const hasNews = reading && !memory.hasFailed && pods.some((pod) => !pod.nodeName && !needOf(pod, reading));
      if (!memory.isReading && (hasNews || now - memory.readAt >= readAgainMs)) void this.#refresh(memory, first, pods);
      this.dueAt = Math.min(this.dueAt, now + readAgainMs);
      const priority = pods.reduce((most, pod) => Math.max(most, pod.priority), -Infinity);
      const turn = { key, priority, createdAt: pods.map(({ member }) => member.createdAt).sort()[0] ?? '' };
      const isStarted = releasedCount > 0;
      // A new leader must keep a gang's nodes for it before it has read the owner.
      const size = memory.reading ? memory.reading.size : choice && fixedSize(choice.size);
      if (!domain || (!memory.reading && !isStarted)) {
        if (now < memory.seenAt + KEEPS_TURN_MS) {
          ahead.push(turn);
          this.dueAt = Math.min(this.dueAt, memory.seenAt + KEEPS_TURN_MS);
        }
        return [];
      }
      if (!isStarted && !size && now < memory.changedAt + QUIET_MS) {
        this.dueAt = Math.min(this.dueAt, memory.changedAt + QUIET_MS);
        return [];
      }
      return {
        ...turn,
        domain,
        part,
        domainUID: isRequired || now < memory.grewAt + AWAITS_FORMER_PODS_MS ? domain.metadata.uid : '',
        isRequired,
        sendsScouts: isRequired && pods.every(({ member }) => member.gates === 'none' || member.canScout),
        segment,
        size,
        isStalled:
          pods.some((pod) => usage.nodeOf(pod)) && quietMs >= STALLS_AFTER_MS[isRequired ? 'required' : 'preferred'],
        pods: pods.map((pod) => this.#gangPodOf(pod, usage, memory.reading)).sort(byName),
        formerRacks: choice?.racks ?? {},
      };
    });
    const [next] = ahead.sort(byPriorityAndAge);
    return gangs.filter((gang) => !next || isUnderWay(gang) || byPriorityAndAge(gang, next) < 0);
  }

  #gangPodOf(pod: Member, usage: UsageWatch, reading: Reading | undefined): GangPod {
    const { metadata, member, shape } = pod;
    const nodeName = usage.nodeOf(pod);
    const node = nodeName === undefined ? undefined : this.#context.cache.allNodes.get(nodeName);
    const read = reading && needOf(pod, reading);
    const { gates, pin, refusal, preferences } = member;
    const unbound =
      gates !== 'none'
        ? gates === 'ours' && read
          ? 'gated'
          : 'queued'
        : pin?.kind === 'scout'
          ? 'scouting'
          : 'released';
    return {
      ...{ metadata, need: shape, refusal, preferences, ...read },
      state: nodeName ? 'bound' : unbound,
      // A pod can outlast its Node. Where a scout went is then no longer known.
      rack: (node && rackOf(node)) || (nodeName && pin?.kind === 'scout' ? undefined : heldRackOf(member)),
      firstRack: pin?.rack,
      rank: member.rank && rankInGang(member.rank, reading?.size?.podSets ?? new Map()),
    };
  }

  async #refresh(memory: Memory, first: Member, pods: readonly Member[]): Promise<void> {
    const { clock, log } = this.#context;
    memory.isReading = true;
    try {
      memory.reading = await withDeadline(clock, READ_LIMIT_MS, async (signal) => {
        const call = { signal, lane: `placement/${first.metadata.namespace}` };
        const [size, surroundings] = await Promise.all([
          this.#readSize(first, call),
          readSurroundings(this.#context, pods, memory.reading, call),
        ]);
        return { size, ...surroundings };
      });
      memory.hasFailed = false;
    } catch (error) {
      memory.hasFailed = true;
      const domain = `${first.metadata.namespace}/${first.member.domainName}`;
      log.warn(`cannot read the job of a ${DOMAINS.kind}, so its pods wait for a rack`, {
        domain,
        error: messageOf(error),
      });
    }
    memory.isReading = false;
    memory.readAt = clock.now();
    this.#onRead();
  }

  async #readSize({ metadata, member }: Member, call: CallOptions): Promise<GangSize | undefined> {
    const { namespace = '' } = metadata;
    const { facts, statedSize, part } = member;
    if (statedSize !== undefined) return fixedSize(statedSize);
    const owner = facts.job ? facts.owner : (await this.#lookups.gang(namespace, facts)).owner;
    if (!owner) return undefined;
    const resource = { ...owner, plural: `${owner.kind.toLowerCase()}s` };
    const raw = await getIfPresent(this.#context.client, { resource, namespace, name: owner.name }, call).catch(
      (error: unknown) => {
        // The chart lets the controller read only the kinds whose size it can tell, and an owner's kind may not exist at all.
        if (!hasCode(error, 403, 404)) throw error;
      },
    );
    return v.is(ownerSchema, raw) && raw.metadata.uid === owner.uid
      ? gangSizeOf(owner, raw, facts.group, part)
      : undefined;
  }
}

/** Pods are mostly named after their ranks, so a gang that spans racks keeps neighbours together. */
function byName({ metadata: a }: GangPod, { metadata: b }: GangPod): number {
  return a.name.length - b.name.length || (a.name < b.name ? -1 : 1);
}

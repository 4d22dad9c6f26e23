/** Which of the pods that have been given a rack go now, and how each is held to it. The others go in a later pass. */
import type { Block, Gang, GangPod } from './blocks.ts';
import type { Hosts, Need } from './fleet.ts';
import type { Pin } from './pin.ts';
import { goesBefore } from './promises.ts';

export interface Assignment {
  readonly pod: GangPod;
  readonly rack: string | undefined;
}

export interface Release {
  readonly pod: GangPod;
  /** Undefined for a pod that prefers a rack, when none has a node for it. */
  readonly pin: Pin | undefined;
}

type HostsOf = (rack: string, need: Need) => Hosts;

export function releasesOf(
  gang: Gang,
  blocks: readonly Block[],
  assigned: readonly Assignment[],
  hostsOf: HostsOf,
): Release[] {
  const unproven = gang.sendsScouts ? blocks.filter(({ rack, gated }) => !rack && gated.length > 0) : [];
  if (unproven.length > 0) return scoutsOf(unproven, assigned, hostsOf);
  const released = gang.pods.flatMap((pod) => (pod.state === 'released' ? { pod, rack: pod.rack } : []));
  const gated = assigned.filter(({ pod }) => pod.state === 'gated');
  const ready = withoutRivals(released, gated, hostsOf);
  const kind = gang.isRequired ? 'selector' : 'preference';
  return (gang.isRequired ? ready : whileVacant(released, ready, hostsOf)).map(({ pod, rack }) => ({
    pod,
    pin: rack === undefined ? undefined : { kind, rack },
  }));
}

/** Until the scheduler has shown that it can use each rack, only one pod of a block goes: the one with the fewest nodes. */
function scoutsOf(blocks: readonly Block[], assigned: readonly Assignment[], hostsOf: HostsOf): Release[] {
  const rackOf = new Map(assigned.map(({ pod, rack }) => [pod, rack]));
  return blocks.flatMap(({ gated }): Release | [] => {
    const rack = gated[0] && rackOf.get(gated[0]);
    if (!rack || gated.some(({ state }) => state === 'scouting')) return [];
    const [pod] = gated.toSorted(
      (a, b) =>
        Number(a.awaitsMate ?? false) - Number(b.awaitsMate ?? false) ||
        hostsOf(rack, a.need).size - hostsOf(rack, b.need).size,
    );
    return pod ? { pod, pin: { kind: 'scout', rack } } : [];
  });
}

/** Holds a pod back while it could take one of the few nodes that suit another pod of the gang. */
function withoutRivals(released: readonly Assignment[], gated: readonly Assignment[], hostsOf: HostsOf): Assignment[] {
  const unbound = new Map<string, Set<Hosts>>();
  for (const { pod, rack } of [...released, ...gated]) {
    // A pod that waits for a mate must not hold that mate back.
    if (rack && !pod.awaitsMate)
      unbound.set(rack, (unbound.get(rack) ?? new Set<Hosts>()).add(hostsOf(rack, pod.need)));
  }
  return gated.filter(
    ({ pod, rack }) =>
      !rack || ![...(unbound.get(rack) ?? [])].some((hosts) => goesBefore(hosts, hostsOf(rack, pod.need))),
  );
}

/** A pod that only prefers its rack would go elsewhere at once, if the job's former pods were still leaving its node. */
function whileVacant(released: readonly Assignment[], gated: readonly Assignment[], hostsOf: HostsOf): Assignment[] {
  const going = new Map<string | undefined, number>();
  for (const { rack } of released) going.set(rack, (going.get(rack) ?? 0) + 1);
  return gated.filter(({ pod, rack }) => {
    const hosts = rack ? [...hostsOf(rack, pod.need)] : [];
    const vacant = hosts.filter(({ room }) => !room.isHeld).length;
    const ahead = going.get(rack) ?? 0;
    going.set(rack, ahead + 1);
    return vacant === hosts.length || ahead < vacant;
  });
}

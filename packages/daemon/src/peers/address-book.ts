import { assignSlots, type Entry } from '@compute-domains/api/clique';
import type { Identity } from '../membership/identity.ts';

export interface AddressBook {
  readonly holders: ReadonlyMap<number, Entry>;
  /** What is wrong with each entry that was skipped, by node name. */
  readonly faults: ReadonlyMap<string, string>;
}

export const EMPTY_BOOK: AddressBook = { holders: new Map(), faults: new Map() };

export interface AddressBookInput {
  readonly self: Identity;
  /** The index that this node's IMEX runs under. */
  readonly index: number | undefined;
  readonly entries: readonly Entry[];
  readonly previous: AddressBook;
  /** The clique object is missing or was just lost, so a missing peer is more likely on its way back than gone. */
  readonly reforming: boolean;
}

/** Who is in each slot, for the hosts file. */
export function planAddressBook({ self, index, entries, previous, reforming }: AddressBookInput): AddressBook {
  const { nodeName, podIP, cliqueID, maxNodes } = self;
  const own: Entry[] = index === undefined ? [] : [{ nodeName, ipAddress: podIP, cliqueID, index, status: 'NotReady' }];
  const others = entries.filter((entry) => entry.nodeName !== nodeName);
  // IMEX takes the first name with its own address for its node ID, so a dead pod's entry with that address must go.
  const usable = others.filter(({ ipAddress }) => ipAddress !== podIP);
  const isSitting = (entry: Entry): boolean => previous.holders.get(entry.index ?? -1)?.nodeName === entry.nodeName;
  const slots = assignSlots(
    [...own, ...usable.filter(isSitting), ...usable.filter((entry) => !isSitting(entry))],
    maxNodes,
  );

  const holders = new Map(slots.holders);
  if (reforming) {
    const returned = new Set([nodeName, ...others.map((entry) => entry.nodeName)]);
    for (const [slot, entry] of previous.holders) {
      if (!holders.has(slot) && !returned.has(entry.nodeName)) holders.set(slot, entry);
    }
  }
  const faults = new Map(slots.faults);
  for (const entry of others) if (entry.ipAddress === podIP) faults.set(entry.nodeName, "it has this pod's address");
  return { holders, faults };
}

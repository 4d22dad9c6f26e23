/** Invariant 8, between tenants: no IMEX holds a name, an address or a file of another domain. */
import { dnsNames } from '@compute-domains/api/names';
import type { DaemonRecord, History } from '../history/history.ts';
import { type ImexRun, TICK_MS } from '../nodes/imex-journal.ts';
import { isCliqueOf } from './reading.ts';

/** A resident daemon keeps its address from one domain to the next, so it matters since when it has been in this one. */
function isForeignAddress({ daemons, tampered }: History, daemon: DaemonRecord, address: string, at: number): boolean {
  const holders = daemons.filter(({ ip, startedAt }) => ip === address && startedAt <= at + TICK_MS);
  const isForged = tampered.some(
    ({ after }) => isCliqueOf(daemon, after) && after.daemons.some(({ ipAddress }) => ipAddress === address),
  );
  return holders.length > 0 && !isForged && holders.every(({ domainUID }) => domainUID !== daemon.domainUID);
}

function* foreignHoldings(history: History, daemon: DaemonRecord, imex: ImexRun): Iterable<string> {
  const others = history.daemons.filter(
    ({ node, domainUID }) => node === daemon.node && domainUID !== daemon.domainUID,
  );
  const wroteRecord = ({ pid }: ImexRun): boolean => pid === imex.recoveredFrom;
  const isInherited = imex.recoveredFrom !== undefined && others.some(({ imexRuns }) => imexRuns.some(wroteRecord));
  if (isInherited) yield 'the persist.dat';
  for (const { at, addresses, nameStems } of imex.lookups) {
    for (const stem of nameStems)
      if (others.some(({ domainUID }) => dnsNames(domainUID, 'hashed', 1).includes(`${stem}0000`)))
        yield `the name ${stem}`;
    for (const address of new Set(addresses))
      if (isForeignAddress(history, daemon, address, at)) yield `the address ${address}`;
  }
}

export function* leaksBetweenDomains(history: History): Iterable<string> {
  for (const daemon of history.daemons)
    for (const imex of daemon.imexRuns)
      for (const what of new Set(foreignHoldings(history, daemon, imex)))
        yield `IMEX on ${daemon.node} held ${what} of another domain`;
}

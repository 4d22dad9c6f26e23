import { CONNECTED, type LinkReport } from '@compute-domains/api/health-report';
import { type Clock, sleep } from '@compute-domains/service/clock';
import type { Imex } from '../imex/imex.ts';
import { linkStates } from '../peers/links.ts';
import type { Service } from '../service.ts';

export interface LinkSurveyOptions {
  readonly clock: Clock;
  readonly imex: Imex;
  readonly nodeName: string;
  readonly domainUID: string;
  readonly service: Service;
  readonly onLinks: (links: LinkReport | undefined) => void;
}

/** Looking at the cached clique costs nothing, while each query of IMEX asks every peer. */
const LOOK_EVERY_MS = 500;
const SLOWEST_QUERY_MS = 60_000;

/** Reports the link to each Ready peer until aborted. It asks IMEX often while the clique is new, and seldom once all are up. */
export async function surveyLinks(options: LinkSurveyOptions, signal: AbortSignal): Promise<void> {
  const { clock, imex, domainUID, onLinks } = options;
  let [knownKey, changedAt, dueAt]: [string | undefined, number, number] = [undefined, 0, 0];
  for (; !signal.aborted; await sleep(clock, LOOK_EVERY_MS, signal)) {
    const subject = subjectOf(options);
    if (subject?.key !== knownKey) {
      [knownKey, changedAt, dueAt] = [subject?.key, clock.now(), 0];
      onLinks(undefined);
    }
    if (!subject || clock.now() < dueAt) continue;
    const { index, readyPeers } = subject;
    const peers = readyPeers.size === 0 ? {} : linkStates(await imex.queryLinks(signal), index, readyPeers);
    if (signal.aborted || subjectOf(options)?.key !== knownKey) continue;
    onLinks({ domainUID, peers });
    const isWhole = Object.values(peers).every((state) => state === CONNECTED);
    dueAt = clock.now() + (isWhole ? SLOWEST_QUERY_MS : Math.min(SLOWEST_QUERY_MS, (clock.now() - changedAt) / 16));
  }
}

interface Subject {
  readonly key: string;
  readonly index: number;
  readonly readyPeers: ReadonlyMap<number, string>;
}

/** Undefined unless this node is Ready. */
function subjectOf({ service, nodeName }: LinkSurveyOptions): Subject | undefined {
  const ready = (service.membership?.watch.clique?.daemons ?? []).filter(({ status }) => status === 'Ready');
  const index = ready.find((entry) => entry.nodeName === nodeName)?.index;
  if (index === undefined || service.whyNotReady() !== undefined) return undefined;
  const peers = ready.filter((entry) => entry.nodeName !== nodeName);
  return {
    key: ready
      .map((entry) => `${entry.index} ${entry.nodeName} ${entry.ipAddress}`)
      .sort()
      .join(),
    index,
    readyPeers: new Map(peers.map((entry) => [entry.index ?? 0, entry.nodeName])),
  };
}

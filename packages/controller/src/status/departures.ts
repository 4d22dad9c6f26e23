/**
 * When a pod ends, NVIDIA's plugin removes the node's label first. The claim is released later, and the daemon's pod is
 * deleted later too. In between, the node looks just like one that is about to join, and only its past tells the two apart.
 */
import { podUIDsByNode } from '@compute-domains/api/claim';
import { type DomainView, namesOf, usableHintsOf } from '../cache/view.ts';

/** A claim that is still allocated after this long has a pod that needs the label back. */
export const RELEASE_GRACE_MS = 10_000;

interface Departure {
  /** The workload pods that the node has finished with. */
  readonly pods: readonly string[];
  readonly endsAt: number;
}

export interface Departures {
  /** For each labelled node, the UIDs of the workload pods that it was labelled for. */
  readonly labelled: ReadonlyMap<string, readonly string[]>;
  /** The nodes that have the hint or a claim. */
  readonly wanted: ReadonlySet<string>;
  readonly departed: ReadonlyMap<string, Departure>;
}

export const NO_DEPARTURES: Departures = { labelled: new Map(), wanted: new Set(), departed: new Map() };

export function nextDepartures(earlier: Departures, view: DomainView, now: number): Departures {
  const claimed = podUIDsByNode(view.claims);
  const wanted = new Set([...usableHintsOf(view), ...claimed.keys()]);
  // A replacement pod can get the claim while the label is still its predecessor's, so the first pods are kept.
  const labelled = new Map(
    namesOf(view.nodes).map((name): [string, readonly string[]] => {
      const pods = earlier.labelled.get(name);
      return [name, pods?.length ? pods : (claimed.get(name) ?? [])];
    }),
  );

  const departed = new Map(earlier.departed);
  const endsAt = now + RELEASE_GRACE_MS;
  for (const name of earlier.wanted) if (!wanted.has(name)) departed.set(name, { pods: [], endsAt });
  for (const [name, pods] of earlier.labelled) if (!labelled.has(name)) departed.set(name, { pods, endsAt });

  const withDaemon = new Set(departed.size > 0 ? nodesWithDaemons(view) : []);
  const isOver = (name: string, departure: Departure): boolean => {
    if (labelled.has(name)) return true;
    const pods = claimed.get(name);
    if (!pods) return departure.endsAt <= now && !withDaemon.has(name);
    return departure.endsAt <= now || pods.length === 0 || pods.some((uid) => !departure.pods.includes(uid));
  };
  for (const [name, departure] of departed) if (isOver(name, departure)) departed.delete(name);
  return { labelled, wanted, departed };
}

function nodesWithDaemons({ pods, cliques }: DomainView): string[] {
  return [...pods, ...cliques.flatMap(({ daemons }) => daemons)].map(({ nodeName }) => nodeName);
}

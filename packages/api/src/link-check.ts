/** How a client asks the daemons for the state of their links: for a job's domain, or for a temporary one over a rack. */
import { createHash } from 'node:crypto';
import * as v from 'valibot';
import { readJsonAnnotation } from './annotations.ts';
import type { ComputeDomain } from './domain.ts';
import { isDnsSubdomain, MAX_NODES_LIMIT, PREFIX } from './names.ts';
import { compareText } from './text.ts';

/** On a domain in the driver's namespace, which makes it a rack check. Anywhere else it means nothing. */
export const RACK_CHECK_ANNOTATION = `${PREFIX}/rack-check`;
/** On a domain, `true` has its daemons report their links. */
export const REPORT_LINKS_ANNOTATION = `${PREFIX}/report-links`;
/** On such a domain, the controller's summary of those reports. It is no status field, since NVIDIA's CRD would drop that. */
export const LINKS_ANNOTATION = `${PREFIX}/links`;

export const LONGEST_RACK_CHECK_SECONDS = 900;

const rackCheckSchema = v.object({
  nodes: v.pipe(v.array(v.pipe(v.string(), v.check(isDnsSubdomain))), v.maxLength(MAX_NODES_LIMIT)),
  /** The controller deletes the domain after this long, so that a client that was killed leaves nothing. */
  seconds: v.pipe(v.number(), v.minValue(0), v.maxValue(LONGEST_RACK_CHECK_SECONDS)),
});
export type RackCheck = v.InferOutput<typeof rackCheckSchema>;

type Annotated = Pick<ComputeDomain, 'metadata'>;

export function rackCheckOf({ metadata }: Annotated, driverNamespace: string): RackCheck | undefined {
  if (metadata.namespace !== driverNamespace) return undefined;
  return readJsonAnnotation(metadata.annotations, RACK_CHECK_ANNOTATION, rackCheckSchema);
}

export function asksForLinks({ metadata }: Annotated): boolean {
  return metadata.annotations?.[REPORT_LINKS_ANNOTATION] === 'true';
}

const summarySchema = v.object({
  /** The `membersDigest` of the status that it was made for. */
  members: v.string(),
  /** Empty when every link is connected. Otherwise, one that is not. */
  missing: v.string(),
});
export type LinkSummary = v.InferOutput<typeof summarySchema>;

export function linkSummaryOf({ metadata }: Annotated): LinkSummary | undefined {
  return readJsonAnnotation(metadata.annotations, LINKS_ANNOTATION, summarySchema);
}

/** It changes when a node joins, leaves, or turns Ready or NotReady, and so tells a current summary from an old one. */
export function membersDigest({ status }: ComputeDomain): string {
  const rows = (status?.nodes ?? []).map((row) => `${row.name} ${row.ipAddress} ${row.index} ${row.status}`);
  return createHash('sha256').update(rows.sort(compareText).join('\n')).digest('hex').slice(0, 16);
}

/** Undefined when the IMEX of every node in the status is connected to every other of its rack. */
export function whyNotLinked(domain: ComputeDomain): string | undefined {
  const summary = linkSummaryOf(domain);
  if (summary?.members !== membersDigest(domain)) return 'the daemons have not reported their links yet';
  return summary.missing || undefined;
}

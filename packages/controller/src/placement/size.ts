/** How many pods of a workload ask for a rack together. */
import { isDeepStrictEqual } from 'node:util';
import { jobSizeOf, type PodSet } from '@compute-domains/api/job-size';
import { GROUP_LABEL } from '@compute-domains/api/names';
import { parsePlacement } from '@compute-domains/api/placement';
import { asksForRack } from '@compute-domains/api/rack-choice';
import { requestsOf } from '@compute-domains/api/requests';
import * as v from 'valibot';
import { type Owner, podMetaSchema } from '../automatic/labelled-pod.ts';
import type { Shape } from './pod.ts';

export type Ask = Pick<Shape, 'placement' | 'requests'>;

export interface GangSize {
  /** The most pods that will run at once from now on. */
  readonly now: number;
  /** The same before any had completed. */
  readonly atStart: number;
  /** The pods of each template at the start, by its name in lower case. */
  readonly podSets: ReadonlyMap<string, number>;
  /** Where the templates differ in what they ask of a node: what the one with the most pods asks. */
  readonly main?: Ask | undefined;
}

export function fixedSize(count: number): GangSize {
  return { now: count, atStart: count, podSets: new Map() };
}

const templateSchema = v.object({ metadata: podMetaSchema, spec: v.optional(v.unknown(), {}) });
const raySchema = v.object({
  spec: v.object({
    workerGroupSpecs: v.array(v.object({ groupName: v.string(), numOfHosts: v.optional(v.number(), 1) })),
  }),
});

/** Undefined if the workload does not tell, as when it is of an unknown kind or something else labels its pods. */
export function gangSizeOf(owner: Owner, raw: object, group: string, part: string): GangSize | undefined {
  const rayGroups = v.safeParse(raySchema, raw);
  const multiHost = rayGroups.success ? rayGroups.output.spec.workerGroupSpecs.filter((g) => g.numOfHosts > 1) : [];
  if (multiHost.length > 0) {
    const hosts = multiHost.find(({ groupName }) => part.startsWith(`${groupName}/`))?.numOfHosts;
    return hosts === undefined ? undefined : fixedSize(hosts);
  }
  const isOfGang = ({ template }: PodSet): boolean => {
    const parsed = v.safeParse(templateSchema, template);
    const metadata = parsed.success ? parsed.output.metadata : undefined;
    return metadata?.labels[GROUP_LABEL] === group && asksForRack(metadata.annotations);
  };
  const [now = [], atStart = []] = [raw, { ...raw, status: undefined }].map((each) =>
    jobSizeOf(owner, each)?.podSets.filter(isOfGang),
  );
  if (atStart.length === 0) return undefined;
  const podSets = new Map(atStart.map(({ name, count }) => [name.toLowerCase(), count]));
  return { now: mostAtOnce(now), atStart: mostAtOnce(atStart), podSets, main: mainOf(atStart) };
}

/** A leader often exists before its workers, and can ask more of a node than they do, or less. */
function mainOf(podSets: readonly PodSet[]): Ask | undefined {
  const asks = podSets
    .toSorted((a, b) => a.count - b.count)
    .map(({ template }): Ask => {
      const { spec } = v.parse(templateSchema, template);
      return { placement: parsePlacement(spec), requests: requestsOf(spec) };
    });
  return asks.every((ask) => isDeepStrictEqual(ask, asks[0])) ? undefined : asks.at(-1);
}

/** A set can come only after earlier ones. So when the gang is largest, some set has just begun, and those before it are over. */
function mostAtOnce(podSets: readonly PodSet[]): number {
  const besides = ({ after }: PodSet): PodSet[] =>
    podSets.filter((other) => !after.includes(other.name) && other.after.every((name) => after.includes(name)));
  const sum = (sets: readonly PodSet[]): number => sets.reduce((total, { count }) => total + count, 0);
  return Math.max(0, ...podSets.map((set) => sum(besides(set))));
}

/** NVLink ends at the rack, so a job that is split over racks talks through the slower network. */
import { countOf } from '@compute-domains/api/text';
import type { Rack } from './racks.ts';

export interface JobNode {
  readonly name: string;
  /** Empty on a node without a fabric, and null while it is not known. */
  readonly cliqueID: string | null;
}

export interface Split {
  readonly nodes: number;
  readonly racks: number;
  /** The ID of a rack that could hold the whole job. */
  readonly fitsIn: string;
}

export function racksSpanned(jobNodes: readonly JobNode[]): number {
  return new Set(jobNodes.flatMap(({ cliqueID }) => cliqueID || [])).size;
}

/** A rack has room in its available nodes and in the healthy ones that the job holds. The tightest fit is named. */
export function findSplit(racks: readonly Rack[], jobNodes: readonly JobNode[]): Split | undefined {
  const spanned = racksSpanned(jobNodes);
  if (spanned < 2) return undefined;
  const own = new Set(jobNodes.map(({ name }) => name));
  const [tightest] = racks
    .map(({ id, nodes }) => ({
      id,
      room: nodes.filter(({ name, available, problems }) => available || (own.has(name) && !problems.length)).length,
    }))
    .filter(({ room }) => room >= own.size)
    .sort((a, b) => a.room - b.room);
  return tightest && { nodes: own.size, racks: spanned, fitsIn: tightest.id };
}

export function describeSplit({ nodes, racks, fitsIn }: Split): string {
  const spread = `The job's ${countOf(nodes, 'node')} are split over ${racks} racks, which NVLink does not connect`;
  return `${spread}, although rack ${fitsIn} has room for all of them.`;
}

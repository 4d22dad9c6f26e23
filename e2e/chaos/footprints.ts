import { descendantsOf, footprintOf } from '../harness/proc.ts';

export interface Usage {
  readonly privateMiB: number;
  readonly descriptors: number;
  readonly children: number;
}

export interface Trend {
  readonly name: string;
  readonly start: Usage;
  readonly end: Usage;
  readonly isFlat: boolean;
}

/** Room for a heap that has yet to find its working size. */
const MEMORY_ALLOWANCE = 1.25;

export function usageOf(pid: number): Usage {
  const { privateMiB, descriptors } = footprintOf(pid);
  return { privateMiB, descriptors, children: descendantsOf(pid).length };
}

/** Compares the low-water marks of the first and last samples, as any one may catch a probe or uncollected garbage. */
export function trendOf(name: string, samples: readonly Usage[]): Trend {
  const width = Math.max(1, Math.floor(samples.length / 4));
  const lowest = (part: readonly Usage[]): Usage => ({
    privateMiB: Math.min(...part.map(({ privateMiB }) => privateMiB)),
    descriptors: Math.min(...part.map(({ descriptors }) => descriptors)),
    children: Math.min(...part.map(({ children }) => children)),
  });
  const [start, end] = [lowest(samples.slice(0, width)), lowest(samples.slice(-width))];
  const isFlat =
    end.privateMiB <= start.privateMiB * MEMORY_ALLOWANCE &&
    end.descriptors <= start.descriptors &&
    end.children <= start.children;
  return { name, start, end, isFlat };
}
